"""Networks with other kinds of layer: branches, upsampling, gates, groups and large windows."""

import torch
from torch import Tensor, nn

from bench.networks import Network, Residual, classifier, convolution
from bench.transformers import SelfAttention, feed_forward


class Branches(nn.Module):
    """Joins the channels of several results for one input."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], 1)


class Gate(nn.Module):
    """Squeeze and excitation."""

    def __init__(self, channels: int, narrow: int) -> None:
        super().__init__()
        squeeze = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, narrow, 1), nn.SiLU()]
        self.layers = nn.Sequential(*squeeze, nn.Conv2d(narrow, channels, 1), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.layers(x)


class Permute(nn.Module):
    def __init__(self, *axes: int) -> None:
        super().__init__()
        self.axes = axes

    def extra_repr(self) -> str:
        return str(self.axes)

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.axes)


class Argmax(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.argmax(1)


class SumOfSquares(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return (x * x).sum()


def unit(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(convolution(inputs, outputs, size, stride, groups), nn.ReLU())


def squeezenet() -> nn.Module:
    layers, channels = [unit(3, 64, 3, 2)], 64
    for widths in ((16, 16), (32, 32), (48, 48, 64, 64)):
        layers.append(nn.MaxPool2d(3, 2))
        for width in widths:
            expand = Branches(unit(width, 4 * width, 1), unit(width, 4 * width, 3))
            layers += [unit(channels, width, 1), expand]
            channels = 8 * width
    return Network(*layers, unit(channels, 1000, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def unet() -> nn.Module:
    def pair(inputs: int, width: int) -> list[nn.Module]:
        return [unit(inputs, width, 3), unit(width, width, 3)]

    def level(inputs: int, width: int) -> list[nn.Module]:
        if width == 256:
            return pair(inputs, width)
        up = nn.ConvTranspose2d(2 * width, width, 2, 2)
        deeper = nn.Sequential(nn.MaxPool2d(2), *level(width, 2 * width), up)
        return [*pair(inputs, width), Branches(nn.Identity(), deeper), *pair(2 * width, width)]

    return Network(*level(3, 32), nn.Conv2d(32, 2, 1))


def convnext() -> nn.Module:
    def across_channels(width: int, *layers: nn.Module) -> list[nn.Module]:
        return [Permute(0, 2, 3, 1), nn.LayerNorm(width), *layers, Permute(0, 3, 1, 2)]

    layers: list[nn.Module] = [nn.Conv2d(3, 40, 4, 4), *across_channels(40)]
    for width, depth in {40: 2, 80: 2, 160: 4, 320: 2}.items():
        if width > 40:
            layers += [*across_channels(width // 2), nn.Conv2d(width // 2, width, 2, 2)]
        for _ in range(depth):
            window = nn.Conv2d(width, width, 7, 1, 3, groups=width)
            layers.append(Residual([window, *across_channels(width, *feed_forward(width))]))
    return Network(*layers, *classifier(320))


def transformer_layers(width: int, depth: int, is_causal: bool) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for _ in range(depth):
        layers.append(Residual([nn.LayerNorm(width), SelfAttention(width, is_causal)]))
        layers.append(Residual([nn.LayerNorm(width), *feed_forward(width)]))
    return [*layers, nn.LayerNorm(width)]


def vision_transformer() -> nn.Module:
    patches = [nn.Conv2d(3, 192, 16, 16), nn.Flatten(2), Permute(0, 2, 1)]
    return Network(*patches, *transformer_layers(192, 4, is_causal=False))


def efficientnet() -> nn.Module:
    layers: list[nn.Module] = [convolution(3, 32, 3, 2), nn.SiLU()]
    channels = 32
    stages = ((16, 3, 1), (24, 3, 2), (40, 5, 2), (80, 3, 2), (112, 5, 1), (192, 5, 2))
    for width, size, first_stride in stages:
        for stride in (first_stride, 1):
            wide = channels * (1 if width == 16 else 6)
            body = [convolution(channels, wide, 1), nn.SiLU()] if wide != channels else []
            body += [convolution(wide, wide, size, stride, groups=wide), nn.SiLU()]
            body += [Gate(wide, channels // 4), convolution(wide, width, 1)]
            layers += [Residual(body)] if channels == width else body
            channels = width
    return Network(*layers, convolution(channels, 1280, 1), nn.SiLU(), *classifier(1280))


def resnext() -> nn.Module:
    layers, channels = [unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for width in (128, 256, 512, 1024):
        stride = 1 if width == 128 else 2
        for step in (stride, 1):
            body = [unit(channels, width, 1), unit(width, width, 3, step, groups=32)]
            shortcut = convolution(channels, 2 * width, 1, step) if channels != 2 * width else None
            layers += [Residual([*body, convolution(width, 2 * width, 1)], shortcut), nn.ReLU()]
            channels = 2 * width
    return Network(*layers, *classifier(channels))
