"""Writes small ONNX files and runs irc on them, with nothing but Python's own library.

A test is a Python script in a .test file:

    # RUN: %onnx %s
    from models import *
    check("Gather", [f32([1, 2, 3]), i64([-1])], [f32([3])], axis=0)
"""

import json
import math
import os
import struct
import subprocess
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

inf, nan = math.inf, math.nan
DOMAINS = ["com.microsoft", "ai.onnx.preview"]

# Each dtype's number in ONNX, its code in safetensors and its format for `struct`.
DTYPES = {
    "float32": (1, "F32", "f"), "uint8": (2, "U8", "B"), "int8": (3, "I8", "b"),
    "uint16": (4, "U16", "H"), "int16": (5, "I16", "h"), "int32": (6, "I32", "i"),
    "int64": (7, "I64", "q"), "bool": (9, "BOOL", "?"), "float16": (10, "F16", "e"),
    "float64": (11, "F64", "d"), "uint32": (12, "U32", "I"), "uint64": (13, "U64", "Q"),
}  # fmt: skip


@dataclass
class Array:
    dtype: str
    shape: list
    values: list
    is_constant: bool = False  # `check` then makes it an initializer.
    declared: list | None = None  # The input's shape in the model, which may have names.

    def raw(self):
        return struct.pack(f"<{len(self.values)}{DTYPES[self.dtype][2]}", *self.values)


def array(dtype, values, shape=None):
    """Takes a number, nested lists, or flat values and a shape."""
    found, flat = [], [values]
    while flat and isinstance(flat[0], list | range):
        found.append(len(flat[0]))
        flat = [item for row in flat for item in row]
    return Array(dtype, found if shape is None else list(shape), flat)


def maker(dtype):
    return lambda values, shape=None: array(dtype, values, shape)


f16, f32, f64, boolean = map(maker, ["float16", "float32", "float64", "bool"])
i8, u8, i32, i64 = map(maker, ["int8", "uint8", "int32", "int64"])


def constant(tensor):
    return replace(tensor, is_constant=True)


def symbolic(tensor, *shape):
    return replace(tensor, declared=list(shape))


# ---- Protocol buffers ----


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """One field of a message. A list is a repeated field, and None an absent one."""
    if value is None or isinstance(value, list):
        return b"".join(field(number, item) for item in value or [])
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def message(*fields):
    return b"".join(field(number, value) for number, value in fields)


class Graph(bytes):
    pass


class Reference(str):
    """An attribute whose value is that of the enclosing function's attribute of this name."""


def tensor(name, data):
    return message((1, data.shape), (2, DTYPES[data.dtype][0]), (8, name), (9, data.raw()))


def attribute(name, value):
    if isinstance(value, Reference):
        return message((1, name), (21, value))
    is_list = isinstance(value, list)
    kind = [float, int, str, Array, Graph].index(
        type(value[0] if is_list and value else 0 if is_list else value)
    )
    kind += 6 if is_list else 1
    return message((1, name), (20, kind), (kind + 1, tensor("", value) if kind == 4 else value))


def node(op, inputs, outputs, name=None, **attributes):
    """The names are a list, or words in one string. A domain goes before the operator."""
    inputs, outputs = (x.split() if isinstance(x, str) else x for x in (inputs, outputs))
    domain, _, op = op.rpartition(".")
    attributes = [attribute(*item) for item in attributes.items()]
    return message((1, inputs), (2, outputs), (3, name), (4, op), (5, attributes), (7, domain))


def value(name, data=None):
    if data is None:
        return message((1, name))
    shape = data.shape if data.declared is None else data.declared
    sizes = [message((2 if isinstance(size, str) else 1, size)) for size in shape]
    return message(
        (1, name), (2, field(1, message((1, DTYPES[data.dtype][0]), (2, field(1, sizes)))))
    )


def graph(nodes, inputs, outputs):
    """`inputs` maps names to arrays, or to None in a subgraph. Constant ones are initializers."""
    weights = [tensor(name, x) for name, x in inputs.items() if x and x.is_constant]
    given = [value(name, x) for name, x in inputs.items() if not (x and x.is_constant)]
    results = [value(name) for name in outputs]
    return Graph(message((1, nodes), (5, weights), (11, given), (12, results)))


def opsets(opset):
    return [message((1, ""), (2, opset)), *(message((1, name), (2, 1)) for name in DOMAINS)]


def write(path, body, opset=21, functions=None):
    data = message((1, 10), (7, body), (8, opsets(opset)), (25, functions))
    Path(path).write_bytes(data)
    if folder := os.environ.get("KEEP_MODELS"):  # As seeds for the fuzzer.
        Path(folder, f"{zlib.crc32(data)}.onnx").write_bytes(data)


# ---- Running ----


def save(path, arrays):
    header, data = {}, b""
    for name, x in arrays.items():
        span = [len(data), len(data) + len(x.raw())]
        header[name] = {"dtype": DTYPES[x.dtype][1], "shape": x.shape, "data_offsets": span}
        data += x.raw()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def load(path):
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    arrays = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            dtype = next(key for key, row in DTYPES.items() if row[1] == entry["dtype"])
            layout = f"<{math.prod(entry['shape'])}{DTYPES[dtype][2]}"
            values = struct.unpack_from(layout, data, start + entry["data_offsets"][0])
            arrays[name] = Array(dtype, entry["shape"], list(values))
    return arrays


def irc(*arguments, status=0):
    """Returns all that the command printed."""
    done = subprocess.run(["irc", *arguments], capture_output=True, text=True, errors="replace")
    assert done.returncode == status, f"irc {' '.join(arguments)}: {done.returncode}\n{done.stderr}"
    return done.stdout + done.stderr


def is_close(a, b, tolerance):
    return (
        a == b
        or (a != a and b != b)
        or (isinstance(a, float) and abs(a - b) <= tolerance * (1 + abs(a)) < inf)
    )


def compare(command, expected, tolerance):
    irc("run", *command, "-i", "inputs.safetensors", "-o", "results.safetensors")
    results = list(load("results.safetensors").values())
    for got, wanted in zip(results, expected, strict=True):
        agrees = all(
            is_close(a, b, tolerance) for a, b in zip(got.values, wanted.values, strict=False)
        )
        assert agrees and (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (
            f"irc run {' '.join(command)}\ngot      {got}\nexpected {wanted}"
        )


def prepare(nodes, inputs, outputs, opset, functions=None):
    write("model.onnx", graph(nodes, inputs, outputs), opset, functions)
    save("inputs.safetensors", {name: x for name, x in inputs.items() if not x.is_constant})


def check_graph(nodes, inputs, outputs, opset=21, tolerance=1e-5, functions=None):
    """Runs the model compiled, and its printed text in the interpreter. Returns that text."""
    prepare(nodes, inputs, outputs, opset, functions)
    compare(["model.onnx"], outputs.values(), tolerance)
    irc("opt", "model.onnx", "-o", "model.ir")
    compare(["model.ir", "-i", "model.safetensors", "-t", "interp"], outputs.values(), tolerance)
    return Path("model.ir").read_text()


def one_node(op, inputs, count, attributes):
    names = [f"x{i}" if x else "" for i, x in enumerate(inputs)]
    outputs = [f"y{i}" for i in range(count)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if x}
    return [node(op, names, outputs, **attributes)], given, outputs


def check(op, inputs, expected, opset=21, tolerance=1e-5, **attributes):
    """Checks a model of one node. An input that is left out is None."""
    nodes, given, outputs = one_node(op, inputs, len(expected), attributes)
    return check_graph(nodes, given, dict(zip(outputs, expected, strict=True)), opset, tolerance)


def says(text, *parts):
    for part in parts:
        assert part in text, f"'{part}' is not in:\n{text}"


def refuses(error, op, inputs, opset=21, outputs=1, **attributes):
    """Checks that compiling or running a model of one node fails with that message."""
    prepare(*one_node(op, inputs, outputs, attributes), opset)
    says(irc("run", "model.onnx", "-i", "inputs.safetensors", status=1), error)
