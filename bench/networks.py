"""The networks, written from their papers' descriptions."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSES = 1000


def convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    """A convolution and its batch norm, with statistics such as training leaves."""
    norm = nn.BatchNorm2d(outputs)
    for name, tensor in norm.state_dict().items():
        if tensor.is_floating_point():
            middle = 1 if name in ("weight", "running_var") else 0
            tensor.uniform_(middle - 0.2, middle + 0.2)
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return nn.Sequential(layer, norm)


def classifier(features: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, CLASSES)]


class Residual(nn.Module):
    def __init__(self, body: list[nn.Module], shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


def two_layers(inputs: int, width: int, stride: int) -> list[nn.Module]:
    return [convolution(inputs, width, 3, stride), nn.ReLU(), convolution(width, width, 3)]


def bottleneck(inputs: int, width: int, stride: int) -> list[nn.Module]:
    narrow = [convolution(inputs, width, 1), nn.ReLU()]
    return [
        *narrow,
        convolution(width, width, 3, stride),
        nn.ReLU(),
        convolution(width, 4 * width, 1),
    ]


class Network(nn.Module):
    """Layers in a row, with an input named x."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


def resnet(
    body: Callable[[int, int, int], list[nn.Module]], growth: int, depths: tuple[int, ...]
) -> nn.Module:
    layers = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for level, depth in enumerate(depths):
        width = 64 << level
        for position in range(depth):
            stride, outputs = 2 if level and not position else 1, width * growth
            shortcut = convolution(channels, outputs, 1, stride) if channels != outputs else None
            layers += [Residual(body(channels, width, stride), shortcut), nn.ReLU()]
            channels = outputs
    return Network(*layers, *classifier(channels))


def resnet18() -> nn.Module:
    return resnet(two_layers, 1, (2, 2, 2, 2))


def resnet50() -> nn.Module:
    return resnet(bottleneck, 4, (3, 4, 6, 3))


def mobilenet_v2() -> nn.Module:
    strides_by_width = {
        16: [1],
        24: [2, 1],
        32: [2, 1, 1],
        64: [2, 1, 1, 1],
        96: [1, 1, 1],
        160: [2, 1, 1],
        320: [1],
    }
    layers = [convolution(3, 32, 3, 2), nn.ReLU6()]
    channels = 32
    for width, strides in strides_by_width.items():
        for stride in strides:
            wide = channels if width == 16 else 6 * channels
            body = [convolution(channels, wide, 1), nn.ReLU6()] if wide != channels else []
            body += [convolution(wide, wide, 3, stride, groups=wide), nn.ReLU6()]
            body += [convolution(wide, width, 1)]
            layers += [Residual(body)] if channels == width else body
            channels = width
    return Network(*layers, convolution(channels, 1280, 1), nn.ReLU6(), *classifier(1280))


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            projection(x).unflatten(-1, (self.heads, -1)).permute(0, 2, 1, 3)
            for projection in self.projections
        )
        mixed = functional.scaled_dot_product_attention(query, key, value)
        return self.output(mixed.permute(0, 2, 1, 3).reshape(x.shape))


class MaskedLanguageModel(nn.Module):
    """BERT-mini (4 layers, 256 wide), with the head that scores each word at each position."""

    def __init__(self, length: int, words: int, width: int = 256, depth: int = 4) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.positions = nn.Parameter(torch.randn(length, width))
        layers: list[nn.Module] = [nn.LayerNorm(width)]
        for _ in range(depth):
            feed_forward = [nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]
            layers += [Residual([SelfAttention(width, width // 64)]), nn.LayerNorm(width)]
            layers += [Residual(feed_forward), nn.LayerNorm(width)]
        head = [nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width), nn.Linear(width, words)]
        self.layers = nn.Sequential(*layers, *head)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.embedding(tokens) + self.positions)


class Product(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


class DotProductAttention(nn.Module):
    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v)
