"""Writes a PyTorch module as an ONNX file, with PyTorch's own exporter."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from irc_compiler.command import CompileError

# Compiled code would draw the same numbers at every call.
RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")


def write_onnx(
    module: torch.nn.Module,
    inputs: Mapping[str, Any],
    dynamic_shapes: dict[str, Any] | None,
    folder: Path,
    metadata: Mapping[str, str] | None = None,
) -> Path:
    """Raises CompileError for a module that would not do in ONNX what it does in PyTorch."""
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (),
                kwargs=dict(inputs),
                dynamic_shapes=dynamic_shapes,
                optimize=False,
                verbose=False,
            )
    except Exception as error:  # The exporter raises many kinds.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        cause = cause.partition("(args = ")[0]
        raise CompileError(f"PyTorch cannot export the model to ONNX: {cause}") from error
    assert program and program.exported_program
    for output in program.exported_program.graph_signature.output_specs:
        if "MUTATION" in output.kind.name:
            raise CompileError(f"the model changes '{output.target}' in place")
    for node in program.model.graph.all_nodes():
        if node.op_type.startswith(RANDOM_OPERATORS):
            raise CompileError("the model draws random numbers; make them an input")
    program.model.metadata_props.update(metadata or {})
    program.save(folder / "model.onnx", external_data=True)
    return folder / "model.onnx"


def export_module(
    module: torch.nn.Module,
    example_inputs: Sequence[Any] | Mapping[str, Any],
    dynamic_axes: Mapping[str, Mapping[int, str]],
    folder: Path,
) -> Path:
    if isinstance(example_inputs, torch.Tensor):
        example_inputs = [example_inputs]
    if isinstance(example_inputs, Mapping):
        inputs = dict(example_inputs)
    else:
        inputs = inspect.signature(module.forward).bind(*example_inputs).arguments
    for name, axes in dynamic_axes.items():
        if name not in inputs:
            raise TypeError(f"dynamic_axes has '{name}', but the inputs are {list(inputs)}")
        if any(inputs[name].shape[axis] < 2 for axis in axes):
            raise ValueError(f"PyTorch would fix an axis of size 0 or 1; give a larger '{name}'")
    shapes = {name: dynamic_axes.get(name) for name in inputs} if dynamic_axes else None
    return write_onnx(module, inputs, shapes, folder)
