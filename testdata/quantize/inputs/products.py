"""products.py KIND FIRST LAST: draws quantised products, and compares irc with its interpreter.

Half of the levels lie at the ends of their range. Scales are powers of two, and sums are short, so
the interpreter's float sums are exact too, and every result must have the same bits."""

import json
import os
import platform
import random
import struct
import subprocess
import sys
from math import prod
from pathlib import Path

DTYPES = {
    "int8": ("I8", "b", -128, 127),
    "uint8": ("U8", "B", 0, 255),
    "int16": ("I16", "h", -32768, 32767),
    "float32": ("F32", "f", -4, 4),
    "float16": ("F16", "e", -4, 4),
}
BYTES = ["int8", "uint8"]
EMULATOR = Path(__file__).resolve().parents[3] / "tests/cross/emulate.py"


class Case:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = lambda *choices: self.random.choice(choices)
        self.inputs, self.weights, self.lines, self.rows = {}, {}, [], None

    def tensor(self, dtype, shape, is_weight, values=None):
        low, high = DTYPES[dtype][2:]
        name = f"t{len(self.inputs) + len(self.weights)}"
        data = [
            self.pick(*values or [low, high, *(self.random.randint(low, high) for _ in "ab")])
            for _ in range(prod(self.rows if side == "n" else side for side in shape))
        ]
        (self.weights if is_weight else self.inputs)[name] = (dtype, shape, data)
        return name

    def zero(self, dtype, shape, is_weight):
        low, high = DTYPES[dtype][2:]
        if self.pick(True, False):
            return f'R.const({self.pick(0, low, high, (low + high + 1) // 2)}, "{dtype}")'
        return self.tensor(dtype, shape, is_weight)

    def scale(self, shape, is_weight):
        if not shape and self.pick(True, False):
            return "R.const(0.5)"
        return self.tensor(self.pick("float32", "float16"), shape, is_weight, [0.25, 0.5, -0.5])

    def centered(self, shape, zero_shape, is_weight):
        dtype = self.pick(*BYTES)
        levels = self.tensor(dtype, shape, is_weight)
        zero = self.zero(dtype, self.pick((), zero_shape), is_weight)
        return self.pick(levels, f'(R.astype({levels}, "int16") - R.astype({zero}, "int16"))')

    def dequantized(self, shape, axis, is_weight):
        dtype = self.pick(*BYTES)
        along = (shape[axis],) if axis is not None and self.pick(True, False) else ()
        parts = self.scale(along, is_weight), self.zero(dtype, along, is_weight)
        levels = self.tensor(dtype, shape, is_weight)
        return f"R.dequantize({levels}, {parts[0]}, {parts[1]}, axis={axis or 0})"

    def in_blocks(self, rows, depth, size, is_weight):
        blocks = (rows, depth // size)
        if is_weight and self.pick(True, False):
            signed = self.pick(True, False)
            levels = f"R.unpack_bits({self.tensor('uint8', (rows, depth // 2), True)}, 4, {signed})"
            zero = self.pick('R.const(3, "uint8")', self.tensor("uint8", blocks, True, range(16)))
        else:
            dtype = self.pick(*BYTES)
            levels, zero = (
                self.tensor(dtype, (rows, depth), is_weight),
                self.zero(dtype, blocks, is_weight),
            )
        return f"R.dequantize_blocks({levels}, {self.scale(blocks, is_weight)}, {zero}, {size})"

    def some_rows(self):
        self.rows = self.pick(1, 2, 5, 13, 29)
        return self.pick("n", self.rows)

    def matmul(self):
        rows, depth, columns = self.some_rows(), self.pick(3, 8, 30, 61), self.pick(5, 16, 40, 83)
        is_weight, batch = self.pick((True, ()), (True, ()), (False, ()), (False, (2,)))
        left, right = (*batch, rows, depth), (*batch, depth, columns)
        form = self.pick("integers", "integers", "words", "reals", "reals")
        if form == "reals":
            operands = self.dequantized(left, -2, False), self.dequantized(right, -1, is_weight)
            return "R.matmul({}, {})".format(*operands)
        if form == "words":
            operands = self.tensor("int16", left, False), self.tensor("int16", right, is_weight)
        else:
            operands = (
                self.centered(left, (rows, 1), False),
                self.centered(right, (columns,), is_weight),
            )
        return 'R.matmul({}, {}, out_dtype="int32")'.format(*operands)

    def groups(self):
        rows, columns = self.some_rows(), self.pick(7, 16, 50)
        size, depth = self.pick((8, 24), (16, 48), (32, 64), (32, 32))
        left = self.pick(
            lambda: self.in_blocks(rows, depth, size, False),
            lambda: self.in_blocks(rows, depth, size, False),
            lambda: self.dequantized((rows, depth), 0, False),
            lambda: self.tensor("float32", (rows, depth), False),
        )()
        return f"R.matmul({left}, R.permute_dims({self.in_blocks(columns, depth, size, True)}))"

    def convolution(self):
        groups, channels, filters = self.pick(
            (1, 1, 8), (1, 3, 20), (1, 6, 16), (2, 5, 18), (19, 1, 1)
        )
        window, sides = self.pick(1, 2, 3), self.pick((9,), (5, 7), (6, 8))
        image = (self.pick(1, 2), groups * channels, *sides)
        weight = (groups * filters, channels, *[window] * len(sides))
        options = f"strides={self.pick(1, 2)}, padding={self.pick(0, 1)}, groups={groups}"
        return self.convolve(image, weight, options)

    def winograd(self):
        channels, filters = self.pick((27, 48), (28, 64))
        image = (self.pick(1, 2), channels, *self.pick((10, 12), (9, 11)))
        return self.convolve(image, (filters, channels, 3, 3), "padding=1")

    def convolve(self, image, weight, options):
        if self.pick(True, False):
            operands = self.dequantized(image, None, False), self.dequantized(weight, 0, True)
        else:
            each_filter = (weight[0], *[1] * (len(weight) - 1))
            operands = self.centered(image, (), False), self.centered(weight, each_filter, True)
            options += ', out_dtype="int32"'
        return f"R.nn.conv{len(image) - 2}d({operands[0]}, {operands[1]}, {options})"

    def write(self, formula):
        tensors = self.inputs | self.weights
        parameters = (f'{name}: R.Tensor({t[1]}, "{t[0]}")' for name, t in tensors.items())
        Path("case.ir").write_text(
            f"@R.function\ndef main({', '.join(parameters)}):\n"
            f'    R.func_attr({{"num_input": {len(self.inputs)}}})\n    return {formula}\n'
        )
        header, body = {}, b""
        for name, (dtype, shape, data) in tensors.items():
            start = len(body)
            body += struct.pack(f"<{len(data)}{DTYPES[dtype][1]}", *data)
            shape = [self.rows if side == "n" else side for side in shape]
            header[name] = {
                "dtype": DTYPES[dtype][0],
                "shape": shape,
                "data_offsets": [start, len(body)],
            }
        text = json.dumps(header).encode()
        Path("case.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + body)


def result(target, *options):
    is_foreign = "aarch64" in target and platform.machine() != "aarch64"
    program = EMULATOR if is_foreign else "irc"
    files = ["case.ir", "-i", "case.safetensors", "-o", "out.safetensors"]
    subprocess.run([program, "run", *files, "-t", target, *options], check=True)
    data = Path("out.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    return list(memoryview(data[start:]).cast("f" if b'"F32"' in data[:start] else "i"))


def targets():
    """Each of this machine's dot products, by taking the better ones away."""
    if "IRC_TEST_TARGETS" in os.environ:
        return os.environ["IRC_TEST_TARGETS"].split(";")
    if platform.machine() != "x86_64":
        return ["llvm", "llvm -mcpu=generic"]
    removed = ["-avx512f", "-avx512f,-avxvnni", "-avx512vnni,-avxvnni"]
    return ["llvm", "llvm -mcpu=x86-64", *(f"llvm -mattr={features}" for features in removed)]


for seed in range(int(sys.argv[2]), int(sys.argv[3])):
    case = Case(seed)
    case.write(getattr(case, sys.argv[1])())
    target = targets()[seed % len(targets())]
    is_same = result("interp") == result(target, "--check-bounds")
    assert is_same, f"seed {seed}, {target}:\n{Path('case.ir').read_text()}"
