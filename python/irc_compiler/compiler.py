"""`compile`, which turns its arguments into a source file and the command's options."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from irc_compiler import cache
from irc_compiler.command import StrPath
from irc_compiler.model import Model

if TYPE_CHECKING:
    import torch


def compile(
    source: "StrPath | torch.nn.Module",
    example_inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
    params: StrPath | Sequence[StrPath] | None = None,
    quantize: Literal["int8", "int4", "float16", "bfloat16"] | None = None,
    state: Mapping[str, str] | Sequence[str] | str | None = None,
    target: str | None = None,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    entry: str | None = None,
    name: str = "model",
    strict_float: bool = False,
    schedule: StrPath | None = None,
    database: StrPath | None = None,
) -> Model:
    """Compiles a model, or finds it in the cache, and loads it.

    `source` is the path of an ONNX or TVMScript file, TVMScript itself, or a PyTorch module. A
    module needs `example_inputs`, and `dynamic_axes` names the axes whose size may vary, as in
    {"tokens": {1: "length"}}. `state` pairs inputs with results, as {"past.*": "present.*"} or
    "past.*=present.*". The other arguments are the options of `irc compile`.

    Raises CompileError, with irc's message, if the model cannot be compiled.
    """
    values = {"quantize": quantize, "target": target, "threads": threads, "entry": entry}
    options = [f"--name={name}", *["--strict-float"] * strict_float]
    options += [f"--{option}={value}" for option, value in values.items() if value is not None]
    options += [f"--dim={dimension}={size}" for dimension, size in (dims or {}).items()]
    options += [f"--state={pair}" for pair in state_pairs(state or ())]
    named = [
        *(("params", path) for path in weight_paths(params or ())),
        ("schedule", schedule),
        ("database", database),
    ]
    files = [(option, Path(path).absolute()) for option, path in named if path is not None]
    options += [f"--{option}={path}" for option, path in files]
    # irc lists the files of weights itself, and reading them twice would take long.
    inputs = [path for option, path in files if option != "params" or path.is_dir()]
    with tempfile.TemporaryDirectory() as folder:
        path = source_file(source, example_inputs, dynamic_axes, Path(folder))
        return Model(cache.compiled(path, options, inputs))


def weight_paths(params: StrPath | Sequence[StrPath]) -> Sequence[StrPath]:
    if isinstance(params, Mapping):
        raise TypeError("params takes the paths of files; give arrays to Model.prepare")
    return [params] if isinstance(params, str | os.PathLike) else params


def state_pairs(state: Mapping[str, str] | Sequence[str] | str) -> Sequence[str]:
    if isinstance(state, Mapping):
        return [f"{parameter}={result}" for parameter, result in state.items()]
    return [state] if isinstance(state, str) else state


def source_file(
    source: "StrPath | torch.nn.Module",
    example_inputs: Sequence[Any] | Mapping[str, Any] | None,
    dynamic_axes: Mapping[str, Mapping[int, str]] | None,
    folder: Path,
) -> Path:
    """A source that is no file is written into `folder`."""
    if not isinstance(source, str | os.PathLike):
        if example_inputs is None or not callable(source):
            raise TypeError("the source must be a path, TVMScript, or a module with example_inputs")
        from irc_compiler.export import export_module

        return export_module(source, example_inputs, dynamic_axes or {}, folder)
    if example_inputs is not None or dynamic_axes is not None:
        raise TypeError("only a PyTorch module takes example_inputs and dynamic_axes")
    if isinstance(source, str) and "\n" in source:
        (folder / "model.ir").write_text(source, encoding="utf-8")
        return folder / "model.ir"
    return Path(source)
