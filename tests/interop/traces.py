"""Has MetaSchedule and DLight schedule kernels, and replays the traces that they print.

Each must apply unchanged and give TVM's results. MetaSchedule's are also replayed without their
post-processing, which irc then does itself.

Usage: traces.py IRC [SEEDS]
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tvm
from tvm import te, topi
from tvm.s_tir import Schedule, dlight
from tvm.s_tir import meta_schedule as ms

TARGETS = {
    "llvm": tvm.target.Target({"kind": "llvm", "num-cores": 4}),
    "cuda-sim": tvm.target.Target("nvidia/nvidia-a100"),
}
DLIGHT_RULES = ["Matmul", "GEMV", "Reduction", "GeneralReduction", "Transpose", "Fallback"]


def layer(x, w, bias):
    return topi.nn.relu(topi.add(topi.nn.matmul(x, w), bias))


def convolution(x, w):
    return topi.nn.relu(topi.nn.conv2d_nchw(x, w, 2, 1, 1))


def deviation(x):
    centred = x - topi.sum(x, 1, keepdims=True) / x.shape[1]
    return topi.sqrt(topi.sum(centred * centred, 1))


KERNELS = {
    "layer": (layer, (48, 40), (40, 96), (96,)),
    "batched": (topi.nn.batch_matmul, (3, 32, 24), (3, 40, 24)),
    "one_row": (topi.nn.dense, (1, 256), (96, 256)),
    "convolution": (convolution, (1, 6, 15, 15), (16, 6, 3, 3)),
    "channels_last": (lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, 1, 1), (1, 8, 8, 4), (3, 3, 4, 8)),
    "depthwise": (
        lambda x, w: topi.nn.depthwise_conv2d_nchw(x, w, 1, 1, 1),
        (2, 8, 12, 12),
        (8, 1, 3, 3),
    ),
    "average": (
        lambda x: topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "avg"),
        (2, 8, 14, 14),
    ),
    "log_softmax": (topi.nn.log_softmax, (36, 100)),
    "softmax": (topi.nn.softmax, (2, 12, 80)),
    "layer_norm": (lambda x, g, b: topi.nn.layer_norm(x, g, b, [1]), (24, 96), (96,), (96,)),
    "deviation": (deviation, (20, 72)),
    "column_sums": (lambda x: topi.sum(x, 0), (120, 48)),
    "total": (lambda x: topi.sum(x * x), (24, 40)),
    "argmax": (lambda x: topi.argmax(x, 1), (12, 160)),
    "permuted": (lambda x, y: topi.transpose(x, (0, 2, 1)) + y, (3, 20, 36), (20,)),
}


def product(x, w, total, transposes=True):
    k = te.reduce_axis((0, x.shape[-1]), "k")

    def element(*index):
        *batch, i, j = index
        right = w[(*batch, j, k) if transposes else (*batch, k, j)]
        return te.sum(x[(*batch, i, k)].astype(total) * right.astype(total), k)

    return te.compute((*x.shape[:-1], w.shape[-2 if transposes else -1]), element, "product")


def half_layer(x, w, bias):
    return topi.nn.relu(product(x, w, "float32") + bias.astype("float32"))


# These take tensor cores. Each row starts with the dtype of its inputs.
NARROW_KERNELS = {
    "half": ("float16", lambda x, w: product(x, w, "float16"), (128, 128), (128, 128)),
    "half_rows": ("float16", lambda x, w: product(x, w, "float32", False), (64, 128), (128, 128)),
    "half_padded": ("float16", half_layer, (100, 136), (130, 136), (130,)),
    "half_batched": ("float16", lambda x, w: product(x, w, "float32"), (2, 64, 64), (2, 96, 64)),
    "half_convolution": (
        "float16",
        lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, 1, 1, "float32"),
        (1, 8, 8, 16),
        (3, 3, 16, 32),
    ),
    "bytes": ("int8", lambda x, w: product(x, w, "int32"), (128, 128), (128, 128)),
}


def make_module(dtype, formula, *shapes):
    inputs = [te.placeholder(shape, dtype, f"x{i}") for i, shape in enumerate(shapes)]
    return tvm.IRModule({"main": te.create_prim_func([*inputs, formula(*inputs)])})


def make_input(random, shape, dtype):
    """Narrow inputs are small integers, whose sums are exact in any order."""
    if dtype == "float32":
        return random.standard_normal(shape, dtype)
    return random.integers(-3, 4, shape).astype(dtype)


def run_in_tvm(module, inputs):
    last = module["main"].params[-1]
    result = np.zeros([int(extent) for extent in last.shape], str(last.dtype))
    tensors = [tvm.runtime.tensor(array) for array in [*inputs, result]]
    tvm.compile(module, "llvm")(*tensors)
    return tensors[-1].numpy()


def meta_schedule_traces(module, target, seeds):
    context = ms.TuneContext(module, target=target, space_generator="post-order-apply")
    try:
        spaces = context.generate_design_space()
    except tvm.s_tir.ScheduleError:
        return
    for seed in range(seeds):
        schedule = Schedule(module, seed=seed + 1)
        undecided = tvm.s_tir.schedule.Trace(spaces[seed % len(spaces)].trace.insts, {})
        undecided.apply_to_schedule(schedule, remove_postproc=True)
        cut = str(schedule.trace)
        schedule.enter_postproc()
        if all(step.apply(schedule) for step in context.space_generator.postprocs):
            yield f"seed{seed}", str(schedule.trace)
            yield f"seed{seed}-cut", cut


def dlight_traces(module, target):
    for name in DLIGHT_RULES:
        schedule = None
        with target, contextlib.suppress(tvm.s_tir.ScheduleError):
            schedule = getattr(dlight.gpu, name)().apply(module["main"], target, False)
        if schedule is not None:
            yield name, str(schedule.trace)
            return


def cases(seeds):
    """Yields a name, a target, a module's text, a trace, inputs and the expected result."""
    random = np.random.default_rng(0)
    kernels = {name: ("float32", *row) for name, row in KERNELS.items()} | NARROW_KERNELS
    for kernel, (dtype, formula, *shapes) in kernels.items():
        module = make_module(dtype, formula, *shapes)
        inputs = [make_input(random, shape, dtype) for shape in shapes]
        expected = run_in_tvm(module, inputs)
        for kind in TARGETS if kernel in KERNELS else ["cuda-sim"]:
            target = TARGETS[kind]
            # MetaSchedule starts tiles of int8 at multiples of 16 bytes. CUDA's guide asks for 32,
            # and so does the simulator.
            traces = [] if dtype == "int8" else list(meta_schedule_traces(module, target, seeds))
            if kind != "llvm":
                traces += dlight_traces(module, target)
            for name, trace in traces:
                yield f"{kernel}-{kind}-{name}", kind, module.script(), trace, inputs, expected


def replay(irc, folder, target, text, trace, inputs, expected):
    """Returns what went wrong, or None."""
    Path(folder, "kernel.ir").write_text(text)
    Path(folder, "trace.py").write_text(trace)
    np.savez(Path(folder, "inputs.npz"), **{f"x{i}": array for i, array in enumerate(inputs)})
    command = [irc, "run", "kernel.ir", "--schedule", "trace.py", "-t", target, "--check-bounds"]
    command += ["-i", "inputs.npz", "-o", "result.npy"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        return done.stderr
    result = np.load(Path(folder, "result.npy"))
    return None if np.allclose(result, expected, rtol=1e-4, atol=1e-4) else "the result differs"


def main(irc, seeds="4"):
    count = failures = on_tensor_cores = 0
    with tempfile.TemporaryDirectory() as folder:
        for name, *case in cases(int(seeds)):
            problem = replay(Path(irc).resolve(), folder, *case)
            count += 1
            on_tensor_cores += "wmma_sync" in case[2]
            if problem:
                failures += 1
                print(f"{name}: {problem}\n{case[2]}")
    print(f"{count - failures} of {count} traces replayed; {on_tensor_cores} use tensor cores")
    return failures > 0 or not on_tensor_cores


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
