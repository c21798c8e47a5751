"""Runs modules on emulated CPUs, and compares them with the interpreter on this one.

Code for a newer CPU than the emulated one must return an error.

Usage: check.py FILE...
"""

import math
import random
import re
import struct
import sys
import tempfile
from pathlib import Path

from emulate import BUILD, Failure, Library, Tensor, call, load, save

ARM = "llvm -mtriple=aarch64-linux-gnu"
X86 = "llvm -mtriple=x86_64-linux-gnu"
# A target, a CPU of qemu's that runs its code, and one that is too old for it.
# No row is tuned for a CPU with fast gathers, which qemu 7.2 gets wrong.
CPUS = [
    (ARM, "cortex-a53", None),
    (f"{ARM} -mcpu=neoverse-v2", "max", "neoverse-n1"),
    (f"{ARM} -mattr=+sve", "max", "neoverse-n1"),
    (X86, "qemu64,-sse3", None),
    (f"{X86} -mcpu=x86-64-v2", "Nehalem", "qemu64"),
    (f"{X86} -mcpu=sandybridge", "SandyBridge", "Nehalem"),
    (f"{X86} -mcpu=x86-64-v3", "Haswell", "SandyBridge"),
    (f"{X86} -mcpu=x86-64-v4", None, "Haswell"),
    (f"{X86} -mcpu=x86-64-v4 -mattr=-avx", "Haswell,-avx,-avx2", "Haswell,-abm"),
]
SYMBOLIC_SIZE = 13
# For each dtype: its name in safetensors, its letter in `struct`, and the error that is allowed.
DTYPES = {
    "float64": ("F64", "d", 1e-9),
    "float32": ("F32", "f", 1e-4),
    "float16": ("F16", "e", 5e-3),
    "bfloat16": ("BF16", "H", 3e-2),
    "int64": ("I64", "q", 0),
    "int32": ("I32", "i", 0),
    "int8": ("I8", "b", 0),
    "bool": ("BOOL", "?", 0),
}


def random_tensor(description):
    dtype, dimensions = description.split(" ", 1)
    shape = [int(d) if d.isdigit() else SYMBOLIC_SIZE for d in re.findall(r"\w+", dimensions)]
    stored, letter, tolerance = DTYPES[dtype]
    count = math.prod(shape)
    values = [random.uniform(-1, 1) if tolerance else random.randint(-99, 99) for _ in range(count)]
    if stored == "BF16":
        values = [struct.unpack("<2H", struct.pack("<f", value))[1] for value in values]
    return Tensor(stored, shape, struct.pack(f"<{count}{letter}", *values))


def compare(name, actual, expected):
    if actual[:2] != expected[:2]:
        raise Failure(f"{name} is {actual[:2]}, not {expected[:2]}")
    letter, tolerance = next(row[1:] for row in DTYPES.values() if row[0] == expected.dtype)
    got, wanted = ([v for (v,) in struct.iter_unpack(letter, t.data)] for t in (actual, expected))
    if expected.dtype == "BF16":
        got, wanted = ([*struct.unpack(f"<{len(s)}f", widen(s))] for s in (got, wanted))
    floor = tolerance * sum(abs(v) for v in wanted if math.isfinite(v)) / max(len(wanted), 1)
    for i, (a, b) in enumerate(zip(got, wanted, strict=True)):
        if not (math.isclose(a, b, rel_tol=tolerance, abs_tol=floor) or (a != a and b != b)):
            raise Failure(f"{name}[{i}] is {a}, not {b}")


def widen(halves):
    return b"".join(struct.pack("<2H", 0, half) for half in halves)


def interpret(module, function, parameters, folder):
    """Returns random inputs, and the results for them."""
    inputs = {p.name: random_tensor(p.type) for p in parameters if not p.is_written}
    given, results = folder / "in.safetensors", folder / "out.safetensors"
    save(given, inputs)
    command = [BUILD / "irc", "run", module, "-t", "interp", "--entry", function]
    call(*command, "-i", given, "-o", results)
    return inputs, load(results)


def check_runs(library, function, cpu, inputs, expected):
    results = library.run(function, inputs, cpu)
    for name in expected:
        compare(name, results[name], expected[name])


def check_refuses(library, function, cpu, inputs, expected):
    try:
        library.run(function, inputs, cpu)
    except Failure as failure:
        if "this CPU lacks instructions" in str(failure):
            return
        raise
    raise Failure("the call succeeded")


def check_module(module, folder):
    """Yields whether each check passed."""
    cases = {}
    for target, able_cpu, old_cpu in CPUS:
        library = Library(module, target, folder)
        for function, (_, parameters) in library.functions.items():
            if function not in cases:
                cases[function] = interpret(module, function, parameters, folder)
        checks = [(check_runs, function, able_cpu) for function in cases if able_cpu]
        checks += [(check_refuses, next(iter(cases)), old_cpu)] if old_cpu else []
        for check, function, cpu in checks:
            try:
                check(library, function, cpu, *cases[function])
                yield True
            except Failure as failure:
                print(f"FAIL {module} {function}, for '{target}' on {cpu}: {failure}")
                yield False


def main(*modules):
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        passed = [result for module in modules for result in check_module(module, Path(folder))]
    print(f"{sum(passed)} of {len(passed)} checks passed")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
