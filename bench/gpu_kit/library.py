"""Calls a library that irc compiled, on PyTorch's tensors and in its current stream."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

DEVICE_TYPES = {"cpu": 1, "cuda": 2}
TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}


class CallError(Exception):
    pass


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 2),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def describe(tensor: torch.Tensor) -> Any:
    """A pointer to a view of a compact tensor, which it keeps alive."""
    kind = str(tensor.dtype).removeprefix("torch.").rstrip("0123456789")
    view = DLTensor(
        tensor.data_ptr(),
        (DEVICE_TYPES[tensor.device.type], tensor.device.index or 0),
        tensor.dim(),
        (TYPE_CODES[kind], tensor.element_size() * 8),
        1,
        (ctypes.c_int64 * tensor.dim())(*tensor.shape),
    )
    view.owner = tensor
    return ctypes.byref(view)


class Library:
    """A shared library with the prefix `model`, and beside it its header."""

    def __init__(self, path: Path) -> None:
        self.header = path.with_suffix(".h").read_text()
        self.code = ctypes.CDLL(str(path))
        self.code.model_last_error.restype = ctypes.c_char_p
        self.prepared = ctypes.c_void_p()
        if hasattr(self.code, "model_set_stream"):
            stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
            self.bind("set_stream", [], stream)()

    def parameters(self, function: str) -> dict[str, bool] | None:
        """The tensors of a function by their names in the module, and whether it writes each."""
        declaration = re.search(rf"^int model_{function}\(.*\n((?: +.*\n)*)", self.header, re.M)
        if not declaration:
            return None
        found = re.findall(r"(const )?DLTensor \*\w+\W+ /\* (.+?): ", declaration[1])
        return {name: not const for const, name in found}

    def result_dtypes(self) -> list[torch.dtype]:
        found = dict(re.findall(r"/\* (out\d+): (\w+)", self.header))
        return [getattr(torch, dtype) for dtype in found.values()]

    def bind(self, name: str, tensors: list[torch.Tensor], *first: Any) -> Callable[[], None]:
        function, arguments = self.code[f"model_{name}"], [*first, *map(describe, tensors)]

        def call() -> None:
            if function(*arguments):
                raise CallError(self.code.model_last_error().decode())

        return call

    def bind_prepared(
        self, arguments: dict[str, torch.Tensor], results: list[torch.Tensor]
    ) -> Callable[[], None]:
        """A call of `main`, whose weights are prepared now if it has any."""
        weights = self.parameters("main_prepare")
        first = []
        if weights is not None:
            pointers = [describe(arguments[name]) for name in weights]
            self.bind("main_prepare", [], *pointers, ctypes.byref(self.prepared))()
            first = [self.prepared]
        function = "main_run" if first else "main"
        parameters = self.parameters(function) or {}
        inputs = [arguments[name] for name, is_written in parameters.items() if not is_written]
        return self.bind(function, inputs + results, *first)

    def close(self) -> None:
        if self.prepared:
            self.code.model_free_weights(self.prepared)
        self.code.model_free_workspace()
