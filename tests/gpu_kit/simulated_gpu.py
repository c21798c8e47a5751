"""Makes PyTorch's "cuda" device the simulator's GPU, as far as the kit uses it.

A tensor on that GPU is a CPU tensor over an allocation of the stand-in driver. PyTorch's own
operators run on the CPU, after the work of the current stream. Work in any other stream stays
undone, so a launch in the wrong one gives a wrong result.
"""

import contextlib
import ctypes
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

DEVICE_TAG = 1 << 54  # As in codegen/simulator/driver.h.
NON_BLOCKING = 1
GPU = torch.device("cuda", 0)


def names_gpu(argument):
    return isinstance(argument, str | torch.device) and str(argument).startswith("cuda")


def on_cpu(argument):
    return "cpu" if names_gpu(argument) else argument


class SimulatedGpu(TorchFunctionMode):
    """Has the kernels of `source`. `library` is driver_library.c, loaded."""

    def __init__(self, library, source):
        super().__init__()
        assert library.stand_in_start(bytes(source)) & 1
        library.stand_in_function.restype = ctypes.c_void_p
        self.library, self.allocations = library, set()
        self.stream = SimpleNamespace(cuda_stream=0)
        self.call("cuInit", 0)
        self.call("cuCtxPushCurrent_v2", self.create("cuDevicePrimaryCtxRetain", 0))

    def call(self, symbol, *arguments):
        signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * len(arguments))
        status = signature(self.library.stand_in_function(symbol.encode()))(*arguments)
        if status:
            raise RuntimeError(f"{symbol} returned {status}")

    def create(self, symbol, argument):
        handle = ctypes.c_void_p()
        self.call(symbol, ctypes.byref(handle), argument)
        return handle.value

    def upload(self, tensor):
        size = max(tensor.nbytes, tensor.element_size())
        address = self.create("cuMemAlloc_v2", size) & ~DEVICE_TAG
        self.allocations.add(address)
        memory = torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=tensor.dtype)
        return memory[: tensor.numel()].view(tensor.shape).copy_(tensor)

    def holds(self, value):
        is_tensor = isinstance(value, torch.Tensor)
        return is_tensor and value.untyped_storage().data_ptr() in self.allocations

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if function == torch.Tensor.device.__get__ and self.holds(arguments[0]):
            return GPU
        if function == torch.Tensor.data_ptr and self.holds(arguments[0]):
            address = function(*arguments)  # NULL for a tensor with no elements.
            return address and address | DEVICE_TAG
        given = [*arguments, *keywords.values()]
        if any(map(self.holds, given)):
            self.call("cuStreamSynchronize", self.stream.cuda_stream)
        result = function(*map(on_cpu, arguments), **{k: on_cpu(v) for k, v in keywords.items()})
        is_moved = isinstance(result, torch.Tensor) and any(map(names_gpu, given))
        return self.upload(result) if is_moved and not self.holds(result) else result

    @contextlib.contextmanager
    def in_stream(self, stream):
        with mock.patch.object(self, "stream", stream):
            yield

    @contextlib.contextmanager
    def installed(self):
        """PyTorch's graphs hold none of irc's work, so here they do nothing."""
        replacements = {
            "Stream": lambda: SimpleNamespace(
                cuda_stream=self.create("cuStreamCreate", NON_BLOCKING)
            ),
            "stream": self.in_stream,
            "current_stream": lambda: self.stream,
            "synchronize": lambda: self.call("cuCtxSynchronize"),
            "CUDAGraph": lambda: SimpleNamespace(replay=lambda: None),
            "graph": lambda graph: contextlib.nullcontext(),
        }
        with mock.patch.multiple(torch.cuda, **replacements), self:
            yield
