"""The project's workloads, by group."""

import torch
from torch import nn

from bench import networks
from bench.harness import Groups
from bench.workload import Workload


def image_model(module: nn.Module) -> Workload:
    return Workload(module, {"x": torch.randn(1, 3, 224, 224)})


def language_model(length: int = 128, words: int = 8192) -> Workload:
    tokens = torch.randint(words, (1, length))
    return Workload(networks.MaskedLanguageModel(length, words), {"tokens": tokens})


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


GROUPS: Groups = {
    "models": {
        "resnet18": lambda: image_model(networks.resnet18()),
        "resnet50": lambda: image_model(networks.resnet50()),
        "mobilenet-v2": lambda: image_model(networks.mobilenet_v2()),
        "bert-mini": language_model,
    },
    "kernels": {
        "linear-silu": lambda: layers((96, 1024), nn.Linear(1024, 2048), nn.SiLU()),
        "matrix-vector": lambda: layers((1, 2048), nn.Linear(2048, 5632, bias=False)),
        "pointwise": lambda: layers((1, 512, 28, 28), nn.Conv2d(512, 128, 1), nn.ReLU()),
        "strided": lambda: layers((1, 128, 28, 28), nn.Conv2d(128, 256, 3, 2, 1), nn.ReLU()),
        "depthwise": lambda: layers((1, 144, 56, 56), nn.Conv2d(144, 144, 3, 1, 1, groups=144)),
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
}
