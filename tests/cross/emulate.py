#!/usr/bin/env python3
"""Stands in for `irc run`: cross-compiles a module, and calls it on a CPU that qemu emulates.

    emulate.py run FILE -t TARGET [--qemu-cpu NAME] [--entry NAME] [-i TENSORS]... -o OUT

$IRC_BUILD is the build folder, which has irc and tests/cross/caller-ARCHITECTURE.
"""

import argparse
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

BUILD = Path(os.environ.get("IRC_BUILD", "build")).resolve()
DLPACK_CODES = {"I": 0, "U": 1, "F": 2, "BF": 4, "BOOL": 6}


class Tensor(NamedTuple):
    dtype: str  # As safetensors spells it.
    shape: list[int]
    data: bytes


class Parameter(NamedTuple):
    name: str
    type: str  # As the header's comment gives it: float32 (n, 3)
    is_written: bool


class Failure(Exception):
    pass


def call(*command):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Failure(done.stderr.strip() or f"error: {command[0]} exited with {done.returncode}")


def load(path):
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header, body = json.loads(data[8:start]), data[start:]
    header.pop("__metadata__", None)
    return {
        name: Tensor(entry["dtype"], entry["shape"], body[slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def save(path, tensors):
    header, size = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [size, size + len(data)]}
        size += len(data)
    text = json.dumps(header).encode()
    body = b"".join(tensor.data for tensor in tensors.values())
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + body)


def encode(tensor):
    """The form that caller.c reads. None is a result."""
    if tensor is None:
        return struct.pack("<3q", 0, 0, 0)
    kind, bits = re.fullmatch(r"(\D+)(\d*)", tensor.dtype).groups()
    dtype = DLPACK_CODES[kind] | int(bits or 8) << 8 | 1 << 16
    words = [dtype, len(tensor.data), len(tensor.shape), *tensor.shape]
    return struct.pack(f"<{len(words)}q", *words) + tensor.data


def decode(file):
    code, bits, size, rank = struct.unpack("<BB6xqq", file.read(24))
    kind = next(kind for kind in DLPACK_CODES if DLPACK_CODES[kind] == code)
    shape = list(struct.unpack(f"<{rank}q", file.read(8 * rank)))
    return Tensor(kind if kind == "BOOL" else f"{kind}{bits}", shape, file.read(size))


class Library:
    """A module that is compiled for a target, with the functions that its header declares."""

    def __init__(self, module, target, folder, flags=()):
        self.folder, self.path = folder, folder / "model.so"
        self.architecture = "aarch64" if "aarch64" in target else "x86_64"
        call(
            BUILD / "irc", "compile", module, "-t", target, "--name=model", "-o", self.path, *flags
        )
        header = (folder / "model.h").read_text()
        declaration = r"/\* Calls (\S+?)(?:\.|, preparing.*) \*/\nint (\w+)\(((?:\n .*)*)"
        self.functions = {}
        for function, symbol, lines in re.findall(declaration, header):
            found = re.findall(r"(const )?DLTensor .*/\* (.*?): (.*) \*/", lines)
            self.functions[function] = symbol, [Parameter(n, t, not c) for c, n, t in found]

    def run(self, function, inputs, cpu):
        """Returns the tensors that the function writes, as out0, out1..."""
        symbol, parameters = self.functions[function]
        if absent := [p.name for p in parameters if not p.is_written and p.name not in inputs]:
            raise Failure(f"error: no tensors are given for {absent}")
        before, after = self.folder / "before", self.folder / "after"
        before.write_bytes(b"".join(encode(inputs.get(p.name)) for p in parameters))
        root = Path(f"/usr/{self.architecture}-linux-gnu")
        emulator = [f"qemu-{self.architecture}", "-cpu", cpu, "-L", root if root.exists() else "/"]
        caller = BUILD / "tests" / "cross" / f"caller-{self.architecture}"
        call(*emulator, caller, self.path, f"{symbol}__array", before, after)
        with after.open("rb") as file:
            tensors = [decode(file) for _ in parameters]
        written = [t for t, p in zip(tensors, parameters, strict=True) if p.is_written]
        return {f"out{i}": tensor for i, tensor in enumerate(written)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("command", choices=["run"])
    parser.add_argument("file")
    parser.add_argument("-t", "--target", required=True)
    parser.add_argument("--qemu-cpu", default="max")
    parser.add_argument("--entry", default="main")
    parser.add_argument("-i", "--input", action="append", default=[])
    parser.add_argument("-o", "--output", required=True)
    options, flags = parser.parse_known_args()
    inputs = {name: tensor for path in options.input for name, tensor in load(path).items()}
    with tempfile.TemporaryDirectory() as folder:
        try:
            library = Library(options.file, options.target, Path(folder), flags)
            save(options.output, library.run(options.entry, inputs, options.qemu_cpu))
        except Failure as failure:
            sys.exit(str(failure))


if __name__ == "__main__":
    main()
