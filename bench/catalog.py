"""The project's workloads, by group."""

from collections.abc import Callable

import torch
from torch import nn

from bench import more_networks, networks, transformers
from bench.workload import Workload


def image_model(module: nn.Module) -> Workload:
    return Workload(module, {"x": torch.randn(1, 3, 224, 224)})


def bert(length: int, width: int, depth: int, is_symbolic: bool = False) -> Workload:
    words = 8192
    tokens, places = torch.randint(words, (1, length)), torch.arange(length)[None]
    symbolic = {name: {1: "n"} for name in ("tokens", "places") if is_symbolic}
    module = transformers.Bert(words, width, depth)
    return Workload(module, {"tokens": tokens, "places": places}, symbolic)


def llama_step(length: int, words: int = 4000, depth: int = 6) -> Workload:
    angles = torch.rand(32).repeat(2)
    keys, values = ([torch.randn(1, 3, length, 64) for _ in range(depth)] for _ in range(2))
    return Workload(
        transformers.LlamaStep(words, 768, 4, depth),
        {
            "token": torch.randint(words, (1, 1)),
            "turn": torch.stack([angles.cos(), angles.sin()]),
            "keys": keys,
            "values": values,
        },
        {"keys": {2: "n"}, "values": {2: "n"}},
    )


def layers(shape: tuple[int, ...], *modules: nn.Module, flops: float | None = None) -> Workload:
    return Workload(networks.Network(*modules), {"x": torch.randn(shape)}, flops=flops)


def attention(*shape: int) -> Workload:
    return Workload(networks.DotProductAttention(), {name: torch.randn(shape) for name in "qkv"})


def matmul(size: int, is_symbolic: bool = False) -> Workload:
    """Both matrices are inputs, so no packing is done ahead."""
    symbolic = {"a": {0: "m", 1: "k"}, "b": {0: "k", 1: "n"}} if is_symbolic else {}
    module = networks.Product()
    return Workload(
        module, {name: torch.randn(size, size) for name in "ab"}, symbolic, flops=2 * size**3
    )


def padded_convolution(channels: int, size: int) -> Workload:
    """Counts the operations of the direct algorithm, so Winograd can pass the peak."""
    layer = nn.Conv2d(channels, channels, 3, padding=1)
    return layers((1, channels, size, size), layer, flops=2 * 9 * (channels * size) ** 2)


GROUPS: dict[str, dict[str, Callable[[], Workload]]] = {
    "models": {
        "resnet18": lambda: image_model(networks.resnet18()),
        "resnet50": lambda: image_model(networks.resnet50()),
        "mobilenet-v2": lambda: image_model(networks.mobilenet_v2()),
        "perceptron": lambda: layers((48, 640), networks.perceptron(640, 1280, 960, 20)),
        "bert-mini": lambda: bert(128, 256, 4),
        "bert-symbolic": lambda: bert(90, 384, 4, is_symbolic=True),
        "llama-step": lambda: llama_step(250),
    },
    "kernels": {
        "linear": lambda: layers((448, 576), nn.Linear(576, 576, bias=False)),
        "linear-gelu": lambda: layers((96, 1024), nn.Linear(1024, 2048), nn.GELU()),
        "matrix-vector": lambda: layers((1, 2048), nn.Linear(2048, 5632, bias=False)),
        "pointwise": lambda: layers((1, 512, 28, 28), nn.Conv2d(512, 128, 1), nn.ReLU()),
        "conv3x3": lambda: layers((1, 96, 48, 48), nn.Conv2d(96, 96, 3, 1, 1), nn.ReLU()),
        "strided": lambda: layers((1, 128, 28, 28), nn.Conv2d(128, 256, 3, 2, 1), nn.ReLU()),
        "depthwise": lambda: layers((1, 144, 56, 56), nn.Conv2d(144, 144, 3, 1, 1, groups=144)),
        "depthwise-strided": lambda: layers(
            (1, 128, 64, 64), nn.Conv2d(128, 128, 3, 2, 1, groups=128)
        ),
        "softmax": lambda: layers((512, 512), nn.Softmax(-1)),
        "layer-norm": lambda: layers((384, 1024), nn.LayerNorm(1024)),
        "attention": lambda: attention(1, 8, 256, 64),
    },
    "peak": {
        "matmul-1024": lambda: matmul(1024),
        "matmul-1021": lambda: matmul(1021),
        "matmul-1021-symbolic": lambda: matmul(1021, is_symbolic=True),
        "conv3x3-padded": lambda: padded_convolution(128, 28),
    },
    "more-models": {
        "squeezenet": lambda: image_model(more_networks.squeezenet()),
        "unet": lambda: layers((1, 3, 128, 128), more_networks.unet()),
        "convnext": lambda: image_model(more_networks.convnext()),
        "vit": lambda: image_model(more_networks.vision_transformer()),
        "efficientnet": lambda: image_model(more_networks.efficientnet()),
        "resnext": lambda: image_model(more_networks.resnext()),
        "gpt": lambda: layers((1, 512, 256), *more_networks.transformer_layers(256, 2, True)),
    },
    "more-kernels": {
        "long-attention": lambda: attention(1, 2, 2048, 64),
        "max-pool": lambda: layers((1, 64, 112, 112), nn.MaxPool2d(3, 2, 1)),
        "grouped": lambda: layers((1, 128, 56, 56), nn.Conv2d(128, 128, 3, 1, 1, groups=32)),
        "dilated": lambda: layers((1, 128, 32, 32), nn.Conv2d(128, 128, 3, 1, 2, 2)),
        "transposed": lambda: layers((1, 128, 32, 32), nn.ConvTranspose2d(128, 64, 4, 2, 1)),
        "conv1d": lambda: layers((1, 80, 1000), nn.Conv1d(80, 256, 5, 1, 2), nn.ReLU()),
        "group-norm": lambda: layers((1, 256, 32, 32), nn.GroupNorm(32, 256), nn.SiLU()),
        "upsample": lambda: layers((1, 64, 56, 56), nn.Upsample(None, 2, "bilinear")),
        "argmax": lambda: layers((64, 8000), more_networks.Argmax()),
        "sum-of-squares": lambda: layers((1024, 1024), more_networks.SumOfSquares()),
    },
}
