"""Stores, draws and compares the kit's tensors, with nothing but PyTorch."""

import array
import json
import math
import pickle
import random
import struct
from pathlib import Path
from typing import IO, Any

import torch

DTYPES = {
    "BOOL": "bool", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}  # fmt: skip
TOLERANCES = {torch.bfloat16: 3e-2, torch.float16: 5e-3, torch.float32: 1e-4, torch.float64: 1e-9}
LARGEST_STORED = 4096


def from_bytes(data: bytes | memoryview, dtype: torch.dtype, shape: list[int]) -> torch.Tensor:
    if not data:
        return torch.empty(shape, dtype=dtype)
    return torch.frombuffer(bytearray(data), dtype=dtype).reshape(shape)


def read_safetensors(path: Path) -> dict[str, torch.Tensor]:
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            begin, end = (start + offset for offset in entry["data_offsets"])
            dtype = getattr(torch, DTYPES[entry["dtype"]])
            tensors[name] = from_bytes(data[begin:end], dtype, entry["shape"])
    return tensors


def draw_uniform(seed: int, dtype: str, shape: list[int], low: float, high: float) -> torch.Tensor:
    """What NumPy's RandomState(seed).uniform gives: the same generator, seeded NumPy's way."""
    words = [seed]
    for index in range(1, 624):
        words.append((1812433253 * (words[-1] ^ words[-1] >> 30) + index) % 2**32)
    generator = random.Random()
    generator.setstate((3, (*words, 624), None))
    draws = array.array("d", (generator.random() for _ in range(math.prod(shape))))
    values = from_bytes(memoryview(draws), torch.float64, shape) * (high - low) + low
    return (values if "float" in dtype else values.floor()).to(getattr(torch, dtype))


class Packer(pickle.Pickler):
    """Keeps only the mean and the deviation of a large float tensor, so that the kit is small."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, protocol=4)
        self.numbers: dict[int, int] = {}

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return None
        contents: Any
        if value.is_floating_point() and value.numel() > LARGEST_STORED:
            contents = {"mean": value.float().mean().item(), "std": value.float().std().item()}
        else:
            contents = value.flatten().tolist()
        number = self.numbers.setdefault(id(value), len(self.numbers))
        dtype = str(value.dtype).removeprefix("torch.")
        return number, dtype, list(value.shape), isinstance(value, torch.nn.Parameter), contents


class Unpacker(pickle.Unpickler):
    """Reads what a Packer wrote, onto a device."""

    def __init__(self, file: IO[bytes], device: str) -> None:
        super().__init__(file)
        self.device = device
        self.tensors: dict[int, torch.Tensor] = {}

    def persistent_load(self, description: Any) -> torch.Tensor:
        number, name, shape, is_parameter, contents = description
        dtype = getattr(torch, name)
        if number not in self.tensors:
            if isinstance(contents, dict):
                generator = torch.Generator().manual_seed(number)
                tensor = torch.empty(shape).normal_(**contents, generator=generator)
            else:
                tensor = torch.tensor(contents, dtype=dtype).reshape(shape)
            tensor = tensor.to(self.device, dtype)
            self.tensors[number] = torch.nn.Parameter(tensor, False) if is_parameter else tensor
        return self.tensors[number]


def spoiled(like: torch.Tensor, device: str) -> torch.Tensor:
    """A place for a result, in which an element that is never written shows."""
    data = torch.full((like.numel() * like.element_size(),), 255, dtype=torch.uint8, device=device)
    return data.view(like.dtype).reshape(like.shape)


def wrong_elements(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: float | None
) -> torch.Tensor:
    """Integers must be equal. A float's tolerance is relative to it plus the mean magnitude."""
    actual, expected = actual.to(expected.device).flatten(), expected.flatten()
    if not expected.is_floating_point():
        return actual != expected
    bound = tolerance or TOLERANCES[expected.dtype]
    wide = expected.double()
    scale = wide[wide.isfinite()].abs().mean().nan_to_num().item()
    return ~torch.isclose(actual.double(), wide, bound, bound * scale, equal_nan=True)


def unlike(expected: torch.Tensor, device: str) -> torch.Tensor:
    """As `spoiled`, but with zeros where NaN or an integer of all ones is the right result."""
    result = spoiled(expected, "cpu")
    elements = result.flatten().view(torch.uint8).view(result.numel(), result.element_size())
    elements[~wrong_elements(result, expected, None)] = 0
    return result.to(device)


def difference(actual: torch.Tensor, expected: torch.Tensor, tolerance: float | None) -> str | None:
    wrong = wrong_elements(actual, expected, tolerance)
    if not wrong.any():
        return None
    at = int(wrong.nonzero()[0])
    return (
        f"{int(wrong.sum())} of {wrong.numel()} elements differ; "
        f"element {at} is {actual.flatten()[at].item()}, not {expected.flatten()[at].item()}"
    )
