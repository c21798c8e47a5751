"""DLPack's tensor, for calling compiled code on NumPy arrays."""

import ctypes
import math

import numpy as np

CPU = 1
CACHE_LINE = 64
TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}


def aligned(array: np.ndarray) -> np.ndarray:
    """A compact copy that starts on a cache line, as PyTorch's tensors do."""
    memory: np.ndarray = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @classmethod
    def of(cls, array: np.ndarray) -> "DLTensor":
        """A view of a compact array, which it keeps alive."""
        shape = (ctypes.c_int64 * array.ndim)(*array.shape)
        code, bits = TYPE_CODES[array.dtype.kind], array.itemsize * 8
        tensor = cls(array.ctypes.data, CPU, 0, array.ndim, code, bits, 1, shape)
        tensor.owner = array
        return tensor

    def to_array(self) -> np.ndarray:
        kind = next(kind for kind, code in TYPE_CODES.items() if code == self.code)
        dtype, shape = np.dtype(f"{kind}{self.bits // 8}"), self.shape[: self.ndim]
        start = (self.data or 0) + self.byte_offset
        data = ctypes.string_at(start, math.prod(shape) * dtype.itemsize)
        return np.ndarray(shape, dtype, data)
