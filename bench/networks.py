"""Convolutional networks and perceptrons, written from their papers' descriptions."""

import itertools
from collections.abc import Callable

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


def perceptron(*widths: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return Network(*layers[:-1])


class Product(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


class DotProductAttention(nn.Module):
    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v)
