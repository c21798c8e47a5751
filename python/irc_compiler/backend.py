"""The backend of `torch.compile(model, backend="irc")`.

PyTorch hands over a graph whose arguments are sizes, tensors and the model's parameters. It reuses
that graph for other parameters, so they are weights that the library prepares when it meets them.
"""

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from irc_compiler.command import CompileError, CompileWarning
from irc_compiler.compiler import compile
from irc_compiler.export import write_onnx
from irc_compiler.fast_paths import replace_fast_paths
from irc_compiler.model import Model

SAMPLES_PER_WEIGHT = 8


def traced_value(node: Any) -> Any:
    """What a node of the graph gave while it was traced. Its sizes may be symbolic."""
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def check_support(graph: torch.fx.GraphModule, traced: Sequence[Any]) -> None:
    """`traced` has the graph's arguments and results."""
    tensors = [x for x in traced if isinstance(x, torch.Tensor)]
    if not all(isinstance(x, torch.Tensor | torch.SymInt) for x in traced):
        raise CompileError("it takes or gives something other than tensors and sizes")
    if any(x.device.type != "cpu" or x.layout != torch.strided or x.is_complex() for x in tensors):
        raise CompileError("it takes or gives tensors that are complex, sparse or not on the CPU")
    if any(
        "as_strided" in str(node.target) for node in graph.graph.nodes if node.op != "placeholder"
    ):
        raise CompileError("it uses as_strided, whose result depends on the layout in memory")
    if any(x.requires_grad and not x.is_leaf for x in tensors):
        raise CompileError("it needs gradients; call the model under torch.no_grad()")
    if torch.is_autocast_enabled("cpu"):
        raise CompileError("it runs under autocast")


def is_weight(example: Any) -> bool:
    """Whether it is a parameter or a buffer of floats."""
    is_held = isinstance(example, torch.nn.Parameter) or hasattr(
        example, "_dynamo_static_input_type"
    )
    return is_held and example.is_floating_point() and example.numel() > 0


class OverTensors(torch.nn.Module):
    """The graph as a function of its tensors alone, which is what the exporter takes."""

    def __init__(self, graph: torch.fx.GraphModule, arguments: Sequence[Any], order: Sequence[int]):
        super().__init__()
        self.graph, self.order = graph, order
        self.axes: dict[str, list[tuple[int, int]]] = {}  # Where each symbolic size occurs.
        for place in order:
            for axis, size in enumerate(arguments[place].shape):
                if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                    self.axes.setdefault(str(size), []).append((place, axis))
        # Taking the value of any other integer makes PyTorch compile again if it changes.
        self.sizes = {
            place: str(size) if str(size) in self.axes else int(size)
            for place, size in enumerate(arguments)
            if isinstance(size, torch.SymInt)
        }

    def dynamic_shapes(self) -> list[dict[int, Any]]:
        shapes: dict[int, dict[int, Any]] = {place: {} for place in self.order}
        for places in self.axes.values():
            for place, axis in places:
                shapes[place][axis] = torch.export.Dim.AUTO
        return list(shapes.values())

    def forward(self, tensors: Sequence[torch.Tensor]) -> Any:
        given: dict[int, Any] = dict(zip(self.order, tensors, strict=True))
        sizes: dict[str | int, int] = {}
        for name, places in self.axes.items():
            for place, axis in places:
                size = given[place].shape[axis]
                torch._check(sizes.setdefault(name, size) == size)
        given |= {place: sizes.get(size, size) for place, size in self.sizes.items()}
        return self.graph(*(given[place] for place in sorted(given)))


class PreparedWeights:
    """A model for one set of weights, which can tell whether they have changed since."""

    def __init__(self, model: Model, weights: Sequence[torch.Tensor]) -> None:
        # A write through `.data` leaves a tensor's version as it is, so some elements are watched.
        self.samples = [self.sample(weight.detach()) for weight in weights]
        self.state = self.state_of(weights)
        self.model = model.prepare(*weights)

    @staticmethod
    def sample(weight: torch.Tensor) -> Any:
        span = 1 + sum(
            (n - 1) * step for n, step in zip(weight.shape, weight.stride(), strict=True)
        )
        count = min(span, SAMPLES_PER_WEIGHT)
        bits = getattr(torch, f"int{8 * weight.element_size()}")
        return weight.as_strided([count], [span // count]).view(bits).numpy()

    def state_of(self, weights: Sequence[torch.Tensor]) -> list[Any]:
        return [
            (weight.data_ptr(), weight.is_inference() or weight._version, sample.tobytes())
            for weight, sample in zip(weights, self.samples, strict=True)
        ]


class CompiledGraph:
    """It compiles at the first call, since PyTorch cannot export while it is still tracing."""

    def __init__(
        self, graph: torch.fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        self.graph, self.options = graph, options
        self.arguments = [traced_value(node) for node in graph.graph.find_nodes(op="placeholder")]
        returned: Any = graph.graph.output_node().args[0]
        self.results = [traced_value(node) for node in returned]
        tensors = [i for i, example in enumerate(examples) if isinstance(example, torch.Tensor)]
        self.inputs = [i for i in tensors if not is_weight(examples[i])]
        self.weights = [i for i in tensors if is_weight(examples[i])]
        self.module = OverTensors(graph, self.arguments, self.inputs + self.weights).eval()
        self.prepared = WeakIdKeyDictionary()  # By the first weight.
        self.run: Callable[..., Any] = self.run_first

    def __call__(self, *arguments: Any) -> Any:
        return self.run(*arguments)

    def run_first(self, *arguments: Any) -> Any:
        try:
            check_support(self.graph, self.arguments + self.results)
            replace_fast_paths(self.graph)
            self.model = self.compile_for(arguments)
            self.run = self.run_compiled
        except CompileError as error:
            warnings.warn(f"irc leaves a graph to PyTorch: {error}", CompileWarning, stacklevel=2)
            self.run = self.graph.forward
        return self.run(*arguments)

    def compile_for(self, arguments: Sequence[Any]) -> Model:
        # Copies keep the exporter from taking two arguments that share memory for one.
        tensors = [arguments[i].detach().clone() for i in self.inputs]
        tensors += [arguments[i].detach() for i in self.weights]
        shapes = self.module.dynamic_shapes()
        metadata = {"irc.num_input": str(len(self.inputs))}
        with tempfile.TemporaryDirectory() as folder:
            path = write_onnx(
                self.module, {"tensors": tensors}, {"tensors": shapes}, Path(folder), metadata
            )
            return compile(path, **self.options)

    def model_for(self, weights: Sequence[torch.Tensor]) -> Model:
        if not weights:
            return self.model
        prepared = self.prepared.get(weights[0])
        if not prepared or prepared.state_of(weights) != prepared.state:
            prepared = self.prepared[weights[0]] = PreparedWeights(self.model, weights)
        return prepared.model

    def run_compiled(self, *arguments: Any) -> list[Any]:
        model = self.model_for([arguments[i] for i in self.weights])
        results = model(*[arguments[i] for i in self.inputs])
        results = results if isinstance(results, tuple) else (results,)
        return [
            result.item() if isinstance(traced, torch.SymInt) else torch.as_tensor(result)
            for result, traced in zip(results, self.results, strict=True)
        ]


def backend(
    graph: torch.fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are arguments for `irc_compiler.compile`."""
    if not any(isinstance(example, torch.Tensor) for example in examples):
        return graph.forward  # It only makes tensors from sizes, and has nothing to gain.
    return CompiledGraph(graph, examples, options or {})
