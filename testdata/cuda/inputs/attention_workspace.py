"""Fails unless the workspace of attention grows at most linearly with the length, and is small."""

import itertools
import re
import subprocess

LENGTHS = (4096, 16384)
LARGEST_WORKSPACE = 100e6  # Bytes. The scores of 4,096 tokens would take over 2 GB.


def workspace_bytes(dtype, queries, keys, mask):
    q, k = (f'R.Tensor((4, {length}, 16, 128), "{dtype}")' for length in (queries, keys))
    source = f"""@R.function
def main(q: {q}, k: {k}, v: {k}):
    return R.nn.attention(q, k, v, causal_mask={mask!r})
"""
    command = ["irc", "opt", "-", "-t", "cuda", "--passes=rewrite,fuse,schedule,plan"]
    planned = subprocess.check_output(command, input=source, text=True)
    assert planned.count("R.builtin.alloc_tensor") == 1, "only the result is outside the workspace"
    return sum(map(int, re.findall(r"alloc_storage\(R.shape\(\[(.*?)\]", planned)))


for dtype, is_step, mask in itertools.product(
    ("float16", "float32"), (False, True), (None, "BottomRight")
):
    short, long = (workspace_bytes(dtype, 1 if is_step else n, n, mask) for n in LENGTHS)
    print(f"{dtype}, {'one query' if is_step else 'all queries'}, {mask}: {short} {long}")
    assert long * LENGTHS[0] <= short * LENGTHS[1] and long < LARGEST_WORKSPACE
