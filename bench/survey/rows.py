"""The rows of the survey: each operator at each scale, with shapes that follow from a seed."""

import functools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from bench.harness import Groups
from bench.workload import Workload

# About this many elements are in an operator's main input.
SCALES = {"tiny": 2_000, "typical": 200_000, "large": 3_000_000}


class Draw(random.Random):
    """What an operator makes its shapes and its inputs from."""

    elements: int

    def shape(self, rank: int, share: float = 1) -> list[int]:
        """Extents of the same order, whose product is about `share` of the elements."""
        weights = [self.uniform(1, 2) for _ in range(rank)]
        return [max(round((self.elements * share) ** (w / sum(weights))), 2) for w in weights]

    def tensor(self, rank: int = 3, share: float = 1) -> torch.Tensor:
        return torch.randn(self.shape(rank, share))

    def channels(self) -> int:
        return 8 * self.randint(1, 2) * math.ceil(self.elements**0.25 / 5)

    def image(self, channels: int, rank: int = 2, share: float = 1) -> torch.Tensor:
        """One image, with about equal sides."""
        side = (self.elements * share / channels) ** (1 / rank)
        sides = [max(round(side * self.uniform(0.8, 1.25)), 6) for _ in range(rank)]
        return torch.randn(1, channels, *sides)


@dataclass
class Call:
    """A function or a module, and its inputs.

    symbolic: the axes of the first input that a symbolic row leaves dynamic.
    """

    function: Callable[..., object]
    inputs: tuple[torch.Tensor, ...]
    symbolic: tuple[int, ...] = (0,)


Operator = Callable[[Draw], Call]


class Traced(nn.Module):
    """Holds a call as a traced graph, which unlike a lambda can be saved for PyTorch's process."""

    def __init__(self, function: Callable[..., object], count: int) -> None:
        super().__init__()
        self.function = function if isinstance(function, nn.Module) else trace(function, count)

    def forward(self, *inputs: torch.Tensor) -> object:
        return self.function(*inputs)


def trace(function: Callable[..., object], count: int) -> nn.Module:
    graph = torch.fx.Graph()
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    inputs = [torch.fx.Proxy(graph.placeholder(f"x{i}"), tracer) for i in range(count)]
    graph.output(tracer.create_arg(function(*inputs)))
    return torch.fx.GraphModule(nn.Module(), graph)


def row(operator: Operator, elements: int, is_symbolic: bool, seed: str) -> Workload:
    draw = Draw(seed)
    draw.elements = elements
    call = operator(draw)
    inputs: dict[str, torch.Tensor | list[torch.Tensor]] = {
        f"x{i}": tensor for i, tensor in enumerate(call.inputs)
    }
    axes = {axis: f"size{axis}" for axis in call.symbolic}
    # Inputs of one shape vary together.
    alike = [f"x{i}" for i, x in enumerate(call.inputs) if x.shape == call.inputs[0].shape]
    symbolic = dict.fromkeys(alike, axes) if is_symbolic else {}
    return Workload(Traced(call.function, len(inputs)), inputs, symbolic, via_onnx=True)


def draw_groups(families: dict[str, dict[str, Operator]], seed: int) -> Groups:
    """The seed also decides which rows have symbolic sizes."""
    groups: dict[str, dict[str, Callable[[], Workload]]] = {family: {} for family in families}
    for family, operators in families.items():
        for name, operator in operators.items():
            for scale, elements in SCALES.items():
                key = f"{name}-{scale}-{seed}"
                is_symbolic = random.Random(f"{key}-sizes").random() < 0.5
                label = f"{name}-{scale}" + "-symbolic" * is_symbolic
                groups[family][label] = functools.partial(row, operator, elements, is_symbolic, key)
    return groups
