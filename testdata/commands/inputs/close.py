"""close.py A B: fails unless two safetensors files of float32 agree up to rounding."""

import array
import math
import struct
import sys


def read(path):
    with open(path, "rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        return file.read(length), array.array("f", file.read())


(header, values), (other_header, others) = map(read, sys.argv[1:])
assert header == other_header and values, sys.argv
for value, other in zip(values, others, strict=True):
    assert math.isclose(value, other, rel_tol=1e-4, abs_tol=1e-6), (sys.argv, value, other)
