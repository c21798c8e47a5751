"""close.py A B: fails unless two safetensors files of float32 agree up to rounding.

With --sums, terms may have cancelled, so errors are judged beside the largest value, and NaN must
stand in the same places."""

import array
import math
import struct
import sys


def read(path):
    with open(path, "rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        return file.read(length), array.array("f", file.read())


(header, values), (other_header, others) = map(read, sys.argv[1:3])
assert header == other_header and values, sys.argv
are_sums = sys.argv[3:] == ["--sums"]
scale = max((abs(value) for value in values if math.isfinite(value)), default=0) if are_sums else 1
for value, other in zip(values, others, strict=True):
    if not (are_sums and math.isnan(value) and math.isnan(other)):
        assert math.isclose(value, other, rel_tol=1e-4, abs_tol=1e-6 * scale), (
            sys.argv,
            value,
            other,
        )
