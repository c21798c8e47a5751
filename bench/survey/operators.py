"""The operators of the survey, by family, as PyTorch writes them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from bench.survey.rows import Call, Draw, Operator

Function = Callable[..., Any]
EVERY_AXIS = (0, 1, 2)
AXES = {"first": 0, "middle": 1, "last": 2}


def mapped(function: Function, count: int = 1, prepare: Function = torch.clone) -> Operator:
    """On `count` tensors of one shape. `prepare` brings normal numbers into the domain."""

    def operator(draw: Draw) -> Call:
        shape = draw.shape(3)
        inputs = tuple(prepare(torch.randn(shape)) for _ in range(count))
        return Call(function, inputs, EVERY_AXIS)

    return operator


def along_axes(
    functions: dict[str, Function], prepare: Function = torch.clone
) -> dict[str, Operator]:
    def operator(function: Function, axis: int) -> Operator:
        return lambda draw: Call(lambda x: function(x, axis), (prepare(draw.tensor()),), (0, 1))

    return {
        f"{name}-{place}": operator(function, axis)
        for name, function in functions.items()
        for place, axis in AXES.items()
    }


def on_long_rows(function: Function) -> Operator:
    def operator(draw: Draw) -> Call:
        length = min(draw.randint(20_000, 60_000), draw.elements)
        return Call(function, (torch.randn(draw.elements // length, length),))

    return operator


def on_image(make: Callable[[int], Function], rank: int = 2, share: float = 1) -> Operator:
    """`make` takes the number of channels."""

    def operator(draw: Draw) -> Call:
        channels = draw.channels()
        sides = (0, *range(2, 2 + rank))
        return Call(make(channels), (draw.image(channels, rank, share),), sides)

    return operator


def on_rows(make: Callable[[int], Function], rows: int | None = None) -> Operator:
    """`make` takes the length of a row."""

    def operator(draw: Draw) -> Call:
        width = 32 * round(draw.elements**0.5 / 32 * draw.uniform(0.7, 1.4))
        return Call(make(width), (torch.randn(rows or draw.elements // width // 4, width),))

    return operator


def indexed(function: Function, rank: int) -> Operator:
    """With indices into the first axis of a matrix: a vector of them, or one for each element."""

    def operator(draw: Draw) -> Call:
        x = draw.tensor(2)
        order = torch.rand(x.shape[:rank]).argsort(0)
        return Call(function, (x, order))

    return operator


def product(draw: Draw) -> Call:
    batch, size = draw.randint(2, 12), round(draw.elements**0.5 / 4)
    inner = draw.randint(size // 2, size)
    return Call(
        torch.matmul, (torch.randn(batch, size, inner), torch.randn(batch, inner, size + 3)), (1,)
    )


def attention(features: int, is_causal: bool = False) -> Operator:
    def operator(draw: Draw) -> Call:
        shape = (
            1,
            draw.randint(3, 12),
            round(draw.elements**0.45 * draw.uniform(0.8, 1.2)),
            features,
        )
        return Call(
            lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal),
            tuple(torch.randn(shape) for _ in "qkv"),
            (2,),
        )

    return operator


class FirstResult(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.net(x)[0]


def recurrent(kind: type[nn.Module]) -> Operator:
    def operator(draw: Draw) -> Call:
        width = 4 * draw.channels()
        return Call(FirstResult(kind(width, width)), (torch.randn(draw.randint(20, 60), 1, width),))

    return operator


def sampling(draw: Draw) -> Call:
    image = draw.image(draw.channels(), share=0.5)
    grid = torch.rand(1, *image.shape[2:], 2) * 2 - 1
    return Call(lambda x, at: functional.grid_sample(x, at, align_corners=False), (image, grid), ())


def positive(x: torch.Tensor) -> torch.Tensor:
    return x.abs() + 0.1


def integers(x: torch.Tensor) -> torch.Tensor:
    return (x.abs() * 100).long() + 1


def padding(mode: str) -> Operator:
    return on_image(lambda _: lambda x: functional.pad(x, (2, 2, 2, 2), mode))


def resizing(mode: str, factor: float) -> Operator:
    return on_image(lambda _: nn.Upsample(scale_factor=factor, mode=mode), share=min(1, factor**-2))


def convolution(size: int, stride: int = 1, group: int | None = None) -> Operator:
    return on_image(
        lambda c: nn.Conv2d(c, c, size, stride, size // 2, groups=c // (group or c)), share=0.25
    )


UNARY = "abs neg exp sin cos tan atan erf tanh sigmoid floor round sign relu"
ACTIVATIONS = "gelu silu mish softplus elu hardswish leaky_relu"

FAMILIES: dict[str, dict[str, Operator]] = {
    "maps": {name: mapped(getattr(torch, name)) for name in UNARY.split()}
    | {name: mapped(getattr(functional, name)) for name in ACTIVATIONS.split()}
    | {
        "log": mapped(torch.log, 1, positive),
        "sqrt": mapped(torch.sqrt, 1, positive),
        "asin": mapped(torch.asin, 1, torch.tanh),
        "pow": mapped(torch.pow, 2, positive),
        "add": mapped(torch.add, 2),
        "divide": mapped(torch.div, 2),
        "maximum": mapped(torch.maximum, 2),
        "less": mapped(torch.lt, 2),
        "where": mapped(lambda a, b: torch.where(a > 0, a, b), 2),
        "add-half": mapped(torch.add, 2, torch.Tensor.half),
        "add-int64": mapped(torch.add, 2, integers),
        "remainder-int64": mapped(torch.remainder, 2, integers),
        "to-uint8": mapped(lambda x: x.to(torch.uint8), 1, lambda x: x.sigmoid() * 255),
        "broadcast": mapped(lambda x: x * x[:, :1, :] + x[:, :, :1]),
    },
    "reductions": along_axes(
        {
            "sum": torch.sum,
            "max": torch.amax,
            "argmax": torch.argmax,
            "variance": torch.var,
            "logsumexp": torch.logsumexp,
            "softmax": torch.softmax,
            "log-softmax": torch.log_softmax,
            "cumsum": torch.cumsum,
        }
    )
    | {
        "mean-all": mapped(torch.mean, 1, positive),
        "softmax-long": on_long_rows(lambda x: x.softmax(1)),
        "log-softmax-long": on_long_rows(lambda x: x.log_softmax(1)),
        "argmax-long": on_long_rows(lambda x: x.argmax(1)),
        "cumsum-long": on_long_rows(lambda x: x.abs().cumsum(1)),
    },
    "norms": {
        "layer-norm": on_rows(nn.LayerNorm),
        "rms-norm": on_rows(lambda _: lambda x: x * (x.pow(2).mean(-1, True) + 1e-6).rsqrt()),
        "normalize": on_rows(lambda _: functional.normalize),
        "batch-norm": on_image(nn.BatchNorm2d),
        "group-norm": on_image(lambda channels: nn.GroupNorm(8, channels)),
        "instance-norm": on_image(nn.InstanceNorm2d),
    },
    "searches": along_axes({"sort": lambda x, axis: x.sort(axis)[0]})
    | {
        "sort-long": on_long_rows(lambda x: x.sort(1)[0]),
        "top-2": mapped(lambda x: x.topk(2)[0]),
        "top-40": on_long_rows(lambda x: x.topk(40)[0]),
        "top-1000": on_long_rows(lambda x: x.topk(1000)[0]),
        "nonzero": mapped(lambda x: (x > 1).nonzero()),
        "masked-select": mapped(lambda x: x[x > 0]),
        "unique": mapped(lambda x: x.unique(), 1, integers),
    },
    "copies": along_axes(
        {
            "concat": lambda x, axis: torch.cat([x, x], axis),
            "flip": lambda x, axis: x.flip(axis),
            "roll": lambda x, axis: x.roll(1, axis),
            "repeat": lambda x, axis: x.repeat_interleave(2, axis),
        }
    )
    | {
        "transpose": lambda draw: Call(lambda x: x.t().contiguous(), (draw.tensor(2),), (0, 1)),
        "permute": mapped(lambda x: x.permute(2, 0, 1).contiguous()),
        "stride": mapped(lambda x: x[:, :, ::2].contiguous()),
        "triangle": mapped(torch.tril),
        "pad-zeros": padding("constant"),
        "pad-reflect": padding("reflect"),
        "pad-replicate": padding("replicate"),
        "pixel-shuffle": on_image(lambda _: nn.PixelShuffle(2)),
        "take-rows": indexed(lambda x, order: x[order], 1),
        "gather": indexed(lambda x, order: x.gather(0, order), 2),
        "scatter": indexed(lambda x, order: x.scatter(0, order, x), 2),
    },
    "images": {
        "max-pool": on_image(lambda _: nn.MaxPool2d(3, 2, 1)),
        "average-pool": on_image(lambda _: nn.AvgPool2d(2)),
        "global-pool": on_image(lambda _: nn.AdaptiveAvgPool2d(1)),
        "nearest": resizing("nearest", 2),
        "bilinear": resizing("bilinear", 2),
        "bilinear-down": resizing("bilinear", 0.5),
        "bicubic": resizing("bicubic", 2),
        "grid-sample": sampling,
    },
    "products": {
        "linear": on_rows(lambda width: nn.Linear(width, width)),
        "linear-1-row": on_rows(lambda width: nn.Linear(width, width), 1),
        "linear-3-rows": on_rows(lambda width: nn.Linear(width, width), 3),
        "batched": product,
        "attention": attention(64),
        "attention-small-heads": attention(32),
        "attention-causal": attention(64, is_causal=True),
        "lstm": recurrent(nn.LSTM),
        "gru": recurrent(nn.GRU),
    },
    "convolutions": {
        "pointwise": convolution(1),
        "conv3x3": convolution(3),
        "conv5x5": convolution(5),
        "strided": convolution(3, stride=2),
        "grouped": convolution(3, group=8),
        "depthwise": convolution(3, group=1),
        "depthwise-7x7": convolution(7, group=1),
        "transposed": on_image(lambda c: nn.ConvTranspose2d(c, c, 4, 2, 1), share=0.1),
        "conv1d": on_image(lambda c: nn.Conv1d(c, c, 7, padding=3), 1, 0.25),
        "conv1d-dilated": on_image(lambda c: nn.Conv1d(c, c, 3, padding=4, dilation=4), 1, 0.25),
        "conv3d": on_image(lambda c: nn.Conv3d(c, c, 3, padding=1), 3, 0.1),
    },
}
