"""Cases that fill a large GPU, which the CPU's workloads do not."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from bench import catalog, networks, transformers
from bench.gpu_kit import layers
from bench.workload import Workload

HALF, BRAIN = torch.float16, torch.bfloat16
TOLERANCES = {torch.float32: 1e-3, HALF: 1e-2, BRAIN: 4e-2}


@dataclass
class Case:
    """precision: what both sides multiply in. Checks compare with float32. irc gets an export in
        float32, and ToMixedPrecision if this is narrower.
    formula: the Relax expression of the inputs, to compile in place of the module's export.
    """

    workload: Workload
    precision: torch.dtype = torch.float32
    formula: str | None = None

    def script(self) -> str:
        parameters = ", ".join(
            f'{name}: R.Tensor({tuple(x.shape)}, "{str(x.dtype).removeprefix("torch.")}")'
            for name, x in self.workload.flat_inputs().items()
        )
        body = ["with R.dataflow():", f"    y = {self.formula}", "    R.output(y)", "return y"]
        return f"@R.function\ndef main({parameters}):\n" + "".join(f"    {x}\n" for x in body)


def layer(
    module: torch.nn.Module, formula: str, dtype: torch.dtype, flops: float, **shapes: tuple
) -> Case:
    inputs: dict = {name: torch.randn(shape).to(dtype) for name, shape in shapes.items()}
    return Case(Workload(module, inputs, flops=flops, tolerance=TOLERANCES[dtype]), dtype, formula)


def matmul(rows: int, columns: int, depth: int, dtype: torch.dtype) -> Case:
    shapes = {"a": (rows, depth), "b": (depth, columns)}
    return layer(networks.Product(), "R.matmul(a, b)", dtype, 2 * rows * columns * depth, **shapes)


def convolution(batch: int, side: int, channels: int, dtype: torch.dtype) -> Case:
    formula = 'R.nn.relu(R.nn.conv2d(x, w, padding=1, data_layout="NHWC", kernel_layout="OHWI"))'
    shapes = {"x": (batch, side, side, channels), "w": (channels, 3, 3, channels)}
    return layer(
        layers.Convolution(), formula, dtype, 18 * batch * (side * channels) ** 2, **shapes
    )


def attention(q: tuple, k: tuple, dtype: torch.dtype, is_causal: bool = False) -> Case:
    formula = f"R.nn.attention(q, k, v, causal_mask={'TopLeft' if is_causal else None!r})"
    flops = (2 if is_causal else 4) * q[0] * q[1] * q[2] * q[3] * k[1]
    return layer(layers.Attention(is_causal), formula, dtype, flops, q=q, k=k, v=k)


def resnet50(batch: int) -> Workload:
    return Workload(networks.resnet50(), {"x": torch.randn(batch, 3, 224, 224)})


def bert(batch: int, length: int) -> Workload:
    words = 8192
    tokens, places = torch.randint(words, (batch, length)), torch.arange(length)[None]
    return Workload(transformers.Bert(words, 768, 12), {"tokens": tokens, "places": places})


def mixed(workload: Workload) -> Case:
    """The roundings of many layers add up."""
    return Case(replace(workload, tolerance=3 * TOLERANCES[HALF]), HALF)


LONG = (4, 4096, 16, 128)
LARGE: dict[str, Callable[[], Case]] = {
    "matmul-4096-float16": lambda: matmul(4096, 4096, 4096, HALF),
    "matmul-4096-bfloat16": lambda: matmul(4096, 4096, 4096, BRAIN),
    "matmul-4096": lambda: matmul(4096, 4096, 4096, torch.float32),
    "matmul-odd-float16": lambda: matmul(3001, 2504, 1000, HALF),
    "matmul-few-rows-float16": lambda: matmul(16, 11008, 4096, HALF),
    "conv3x3-float16": lambda: convolution(64, 28, 256, HALF),
    "attention-float16": lambda: attention(LONG, LONG, HALF),
    "attention-causal-bfloat16": lambda: attention(LONG, LONG, BRAIN, is_causal=True),
    "attention-step-float16": lambda: attention((4, 1, 32, 128), (4, 8192, 8, 128), HALF),
    "resnet50-batch-32-float16": lambda: mixed(resnet50(32)),
    "bert-batch-16-float16": lambda: mixed(bert(16, 256)),
    "resnet50-batch-32": lambda: Case(resnet50(32)),
    "bert-batch-16": lambda: Case(bert(16, 256)),
    "llama-step-4096": lambda: Case(catalog.llama_step(4096, words=32000, depth=12)),
}
