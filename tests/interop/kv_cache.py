"""Runs the kernels of TVM's paged KV cache, as TVM prints them, and compares with its results.

TVM runs each kernel for the CPU. irc runs that one, and its twin for GPUs on the simulator.

Usage: kv_cache.py IRC
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tvm
from tvm.relax.frontend.nn.llm import kv_cache as kernels

GPU = tvm.target.Target("nvidia/nvidia-a100")
KV_HEADS, HEADS, DEPTH, PAGE, DTYPE = 2, 4, 64, 16, "float32"
random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape, DTYPE)


def ints(*values):
    return np.array(values, "int32")


# Two sequences, of 21 and 5 keys. The first three and two queries end them.
PAGES = floats(4, 2, KV_HEADS, PAGE, DEPTH)
PAGED = [PAGES, ints(0, 2, 3), ints(3, 1, 0), ints(5, 5), ints(0, 0)]
QUERIES = [floats(5, HEADS, DEPTH), ints(0, 3, 5)]
POSITIONS = ints(18, 19, 20, 3, 4)
KEYS = [floats(5, KV_HEADS, DEPTH), floats(5, KV_HEADS, DEPTH)]
RESULTS = [floats(5, HEADS, DEPTH), floats(5, HEADS)]
# The kernels for GPUs read the order for a whole tile of queries, past the last one.
TREES = [ints(0, 3, 5), ints([0, 3], [1, 2], [2, 3], [0, 2], [1, 2], *[[0, 0]] * 32)]
ON = np.int32(1)
ROTARY = [ON, np.float32(1), np.float32(1e4), np.float32(DEPTH**-0.5)]
ATTENTION = KV_HEADS, HEADS, DEPTH, DTYPE

# The kernel for a CPU, the one for a GPU, and their arguments.
CASES = {
    "append": (
        *[kernels._kv_cache_transpose_append(KV_HEADS, DEPTH, DTYPE)] * 2,
        [PAGES, *KEYS, ints(7, -1, 40, 41, 63)],
    ),
    "read back": (
        *[kernels._kv_cache_debug_get_kv(1, KV_HEADS, DEPTH, DTYPE)] * 2,
        [PAGES, POSITIONS, KEYS[0][None], KEYS[1][None], np.int64(0)],
    ),
    "copy a page": (
        kernels._copy_single_page_cpu(KV_HEADS, PAGE, DEPTH, DTYPE),
        kernels._copy_single_page(KV_HEADS, PAGE, DEPTH, DTYPE, GPU),
        [PAGES, np.int64(1), np.int64(3), np.int64(9)],
    ),
    "compact": (
        kernels._compact_kv_copy_cpu(KV_HEADS, DEPTH, DTYPE),
        kernels._compact_kv_copy(KV_HEADS, DEPTH, DTYPE, GPU),
        [PAGES, ints(0, 2, 3), ints([5, 9, 40], [1, 2, 33]), np.int32(2)],
    ),
    "rotary": (
        *[kernels.llama_rope_with_position_map(1e4, 1.0, DEPTH, HEADS, KV_HEADS, DTYPE, {})] * 2,
        [floats(5, HEADS + 2 * KV_HEADS, DEPTH), POSITIONS, RESULTS[0], *KEYS, np.int64(1)],
    ),
    "ragged prefill": (
        kernels._attention_prefill_ragged_cpu(KV_HEADS, HEADS, DEPTH, DEPTH, DTYPE, {}),
        kernels._attention_prefill_ragged(KV_HEADS, HEADS, DEPTH, DEPTH, DTYPE, {}, GPU),
        [*QUERIES, *KEYS, QUERIES[1], POSITIONS, ints(18, 3), *RESULTS, ON, *ROTARY],
    ),
    "prefill": (
        kernels._attention_prefill_cpu(*ATTENTION, False, {}),
        kernels._attention_prefill(*ATTENTION, False, {}, GPU),
        [*QUERIES, *PAGED, POSITIONS, *RESULTS, ON, *ROTARY],
    ),
    "decode": (
        kernels._attention_decode_cpu(*ATTENTION, False, {}),
        kernels._attention_decode(*ATTENTION, False, {}, GPU),
        [QUERIES[0][:2], *PAGED, ints(20, 4), *[result[:2] for result in RESULTS], *ROTARY],
    ),
    "tree": (
        kernels.tree_attn_cpu(*ATTENTION, {}),
        kernels.tree_attn(*ATTENTION, {}, GPU),
        [*QUERIES, *KEYS, QUERIES[1], POSITIONS, *TREES, *RESULTS, *ROTARY],
    ),
    "paged tree": (
        kernels.tree_attn_with_paged_kv_cache_cpu(*ATTENTION, {}),
        kernels.tree_attn_with_paged_kv_cache(*ATTENTION, {}, GPU),
        [*QUERIES, *PAGED, POSITIONS, *RESULTS, np.int32(0), *ROTARY[1:], *TREES],
    ),
    # The twin for GPUs has a race: one thread may overwrite S while others have yet to read it.
    "merge": (
        *[kernels._merge_state_inplace_cpu(DTYPE)] * 2,
        [*RESULTS, floats(5, HEADS, DEPTH), floats(5, HEADS)],
    ),
}


def run_in_tvm(kernel, arguments):
    """Returns the arguments that the kernel changed."""
    given = [tvm.runtime.tensor(value) if value.ndim else value.item() for value in arguments]
    tvm.compile(kernel.with_attr("global_symbol", "main"), "llvm")(*given)
    pairs = [(old, new.numpy()) for old, new in zip(arguments, given, strict=True) if old.ndim]
    return [new for old, new in pairs if not np.array_equal(old, new)]


def run_in_irc(irc, kernel, target, arguments):
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "given.npz"), Path(folder, "results.npz")
        names = [parameter.name for parameter in kernel.params]
        np.savez(given, **dict(zip(names, arguments, strict=True)))
        command = [irc, "run", "-", "-t", target, "-i", given, "-o", results]
        # TVM's prefill kernel for CPUs indexes this buffer, which has one element, by the depth.
        text = kernel.script().replace("scale_O[d_idx]", "scale_O[0]")
        subprocess.run(command, input=text, text=True, check=True)
        return list(np.load(results).values())


def main(irc):
    for name, (for_cpu, for_gpu, arguments) in CASES.items():
        expected = run_in_tvm(for_cpu, arguments)
        for target, kernel in {"llvm": for_cpu, "cuda-sim": for_gpu}.items():
            results = run_in_irc(irc, kernel, target, arguments)
            for result, wanted in zip(results, expected, strict=True):
                np.testing.assert_allclose(result, wanted, atol=1e-4, err_msg=f"{name}, {target}")
    print(f"{len(CASES)} kernels of the KV cache passed")


if __name__ == "__main__":
    main(*sys.argv[1:])
