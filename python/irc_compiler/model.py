"""A compiled library as a Python function."""

import copy
import ctypes
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import tvm_ffi

import irc_command
from irc_compiler import cache
from irc_compiler.command import CompileError, StrPath


@dataclass(frozen=True, repr=False)
class Slot:
    """An input, a weight or a result."""

    name: str
    alias: str | None  # Its name in the ONNX file, where that differs.
    kind: str  # "tensor", "shape" or "scalar".
    dtype: str | None
    is_written: bool  # A buffer that a PrimFunc fills.
    description: str

    def __repr__(self) -> str:
        return f"<{self.description}>"


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def compact(slot: Slot, value: Any) -> Any:
    """The value as the library takes it. It is copied only if that is needed."""
    if isinstance(value, numpy.ndarray):
        # DLPack has no read-only arrays in the version that TVM-FFI asks for.
        if slot.is_written or (value.flags.carray and value.dtype.isnative):
            return value
        return numpy.array(value, value.dtype.newbyteorder("="), order="C")
    if is_torch_tensor(value):
        value = value.detach() if value.requires_grad else value
        return value if slot.is_written else value.resolve_neg().contiguous()
    if slot.kind != "tensor" or slot.is_written or hasattr(value, "__dlpack__"):
        return value
    given = numpy.asarray(value)
    # NumPy would make NaN of None, a number of a string and an integer of a fraction.
    kinds = "biuf" if slot.dtype is None or "float" in slot.dtype else "biu"
    if given.size and given.dtype.kind not in kinds:
        raise TypeError(f"'{slot.name}' must be {slot.dtype or 'numbers'}, but has {given.dtype}")
    return numpy.array(value, slot.dtype)


def in_order(slots: Sequence[Slot], given: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    if len(given) > len(slots):
        expected = "1 argument" if len(slots) == 1 else f"{len(slots)} arguments"
        raise TypeError(f"the model takes {expected}, but was given {len(given)}")
    values = dict(enumerate(given))
    for name, value in named.items():
        places = [i for i, slot in enumerate(slots) if name in (slot.name, slot.alias)]
        if not places:
            raise TypeError(f"the model has no input '{name}'; it takes {list(slots)}")
        if places[0] in values:
            raise TypeError(f"the input '{name}' is given twice")
        values[places[0]] = value
    if missing := [slot for i, slot in enumerate(slots) if i not in values]:
        raise TypeError(f"the call lacks {missing}")
    return [values[i] for i in range(len(slots))]


def arguments_for(slots: Sequence[Slot], given: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    if named or len(given) != len(slots):
        given = in_order(slots, given, named)
    return list(map(compact, slots, given))


def load_openmp() -> None:
    """One OpenMP runtime serves the process, so PyTorch's or the system's comes first."""
    try:
        ctypes.CDLL("libgomp.so.1")
    except OSError:
        ctypes.CDLL(str(irc_command.TOOLS / "libgomp.so.1"))


def architecture_of(program: Path) -> bytes:
    """The field e_machine of an ELF file."""
    with program.open("rb") as file:
        return file.read(20)[18:]


def load_library(path: Path) -> tvm_ffi.Module:
    # The loader would say that a library for another architecture does not exist.
    if architecture_of(path) != architecture_of(irc_command.PROGRAM):
        raise CompileError(
            "this machine cannot load code for the target's architecture; "
            "write the library with 'irc compile -t TARGET -o NAME.so'"
        )
    load_openmp()
    return tvm_ffi.load_module(path)


def replace_file(source: Path, target: Path) -> None:
    """Renames, since a program that has the old library loaded would crash if it were rewritten."""
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        os.replace(shutil.copy(source, folder), target)


class Model:
    """Call it with its inputs and then any weights, by position or by name.

    It returns one array, or a tuple of them. They are PyTorch's if an argument is, and otherwise
    NumPy's. A call releases the GIL. Several threads may call at once, unless it has a state.
    """

    def __init__(self, folder: Path) -> None:
        """Loads an entry of the cache. `irc_compiler.compile` calls this."""
        self._folder = folder
        self._signature = json.loads((folder / cache.SIGNATURE).read_bytes())
        self.inputs = tuple(Slot(**slot) for slot in self._signature["inputs"])
        self.weights = tuple(Slot(**slot) for slot in self._signature["weights"])
        self.results = tuple(Slot(**slot) for slot in self._signature["results"])
        self._library = load_library(folder / cache.LIBRARY)
        self._function: Callable[..., Any] = self._export("")
        self.reset()

    def __repr__(self) -> str:
        return f"<Model from {list(self.inputs + self.weights)} to {list(self.results)}>"

    def _export(self, suffix: str) -> tvm_ffi.Function:
        return self._library[self._signature["function"] + suffix]

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        arguments = arguments_for(self.inputs + self.weights, given, named)
        result = self._function(*self._state, *arguments)
        if isinstance(result, tvm_ffi.Tensor):
            return numpy.from_dlpack(result)
        if not isinstance(result, tvm_ffi.Array):
            return result  # TVM-FFI has made a lone tensor PyTorch's, if an argument was.
        view = (sys.modules["torch"] if any(map(is_torch_tensor, arguments)) else numpy).from_dlpack
        return tuple([view(x) if isinstance(x, tvm_ffi.Tensor) else x for x in result])

    def prepare(self, /, *given: Any, **named: Any) -> "Model":
        """Returns a model that holds a prepared copy of the weights, and takes only inputs."""
        if not self.weights:
            raise TypeError("the model has no weights to prepare")
        prepared = self._export("_prepare")(*arguments_for(self.weights, given, named))
        model = self.fresh()
        model.weights, model._function = (), partial(self._export("_run"), prepared)
        return model

    def reset(self) -> None:
        """Empties the state, if the model has one."""
        self._state = [self._library["state_create"]()] if self._signature["has_state"] else []

    def fresh(self) -> "Model":
        """Returns a model with the same code and weights, and an empty state of its own."""
        model = copy.copy(self)
        model.reset()
        return model

    def save(self, path: StrPath) -> None:
        """Writes the shared library to NAME.so, and its C header to NAME.h."""
        library = Path(path)
        if library.suffix != ".so":
            raise ValueError(f"the name of a shared library must end in .so, unlike '{library}'")
        if not library.parent.is_dir():
            raise FileNotFoundError(f"cannot write '{library}': its folder does not exist")
        replace_file(self._folder / cache.LIBRARY, library)
        replace_file(self._folder / cache.HEADER, library.with_suffix(".h"))
