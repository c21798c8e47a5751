"""Has irc and MetaSchedule search MetaSchedule's design space: python -m bench.tuning.spaces."""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import te, topi
from tvm.s_tir import meta_schedule

from bench.harness import BUILD
from bench.tuning import metaschedule
from bench.tuning.__main__ import Timer, time_in_turns
from bench.worker import call_times


def product(x: Any, w: Any) -> Any:
    k = te.reduce_axis((0, x.shape[1]), "k")
    return te.compute((x.shape[0], w.shape[1]), lambda i, j: te.sum(x[i, k] * w[k, j], k), "out")


def convolution(x: Any, w: Any) -> Any:
    return topi.nn.conv2d_nchw(x, w, 1, 1, 1)


KERNELS = {
    "product": (product, (512, 512), (512, 512)),
    "convolution": (convolution, (1, 64, 56, 56), (64, 64, 3, 3)),
}


def build_with_irc(irc: Path, folder: Path, name: str, *options: str) -> Any:
    command = [str(irc), "compile", "kernel.ir", "--threads=1", "-o", f"{name}.so", *options]
    subprocess.run(command, cwd=folder, check=True)
    return tvm_ffi.load_module(str(folder / f"{name}.so"))["main"]


def tune_with_irc(irc: Path, folder: Path, module: Any, target: Any, seconds: int) -> Any:
    context = meta_schedule.TuneContext(module, target=target, space_generator="post-order-apply")
    sketches = [f"{sketch.trace}\n" for sketch in context.generate_design_space()]
    (folder / "space.py").write_text("".join(sketches))
    command = [str(irc), "tune", "kernel.ir", "--threads=1", "--schedule=space.py", "-o", "best.py"]
    subprocess.run([*command, f"--seconds={seconds}"], cwd=folder, check=True, stdout=sys.stderr)
    return build_with_irc(irc, folder, "tuned", "--schedule=best.py")


def tune_with_tvm(folder: Path, module: Any, target: Any, seconds: int) -> Any:
    tune = functools.partial(meta_schedule.tune_tir, module, target, str(folder))
    print(f"{metaschedule.search(tune, seconds)} trials of MetaSchedule", file=sys.stderr)
    database = meta_schedule.database.JSONDatabase(work_dir=str(folder))
    return tvm.compile(
        meta_schedule.tir_integration.compile_tir(database, module, target).mod, target
    ).jit()["main"]


def measure(name: str, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    formula, *shapes = KERNELS[name]
    inputs = [te.placeholder(shape, name=f"x{i}") for i, shape in enumerate(shapes)]
    result = formula(*inputs)
    module = tvm.IRModule({"main": te.create_prim_func([*inputs, result])})
    (folder / "kernel.ir").write_text(module.script())
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": 1})
    functions = {
        "untuned": build_with_irc(options.irc, folder, "untuned"),
        "irc tune": tune_with_irc(options.irc, folder, module, target, options.seconds),
        "MetaSchedule": tune_with_tvm(folder, module, target, options.metaschedule),
    }
    random = np.random.default_rng(0)
    shapes.append(tuple(int(extent) for extent in result.shape))
    tensors = [tvm.runtime.tensor(random.standard_normal(shape, "float32")) for shape in shapes]
    timers: dict[str, Timer] = {}
    results = []
    for label, function in functions.items():
        function(*tensors)
        results.append(tensors[-1].numpy())
        np.testing.assert_allclose(results[-1], results[0], atol=1e-3)
        timers[label] = functools.partial(call_times, functools.partial(function, *tensors))
    return time_in_turns(timers, 15)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="of irc tune, for each kernel")
    parser.add_argument("--metaschedule", type=int, default=300, metavar="SECONDS")
    parser.add_argument("--irc", type=lambda path: Path(path).resolve(), default=BUILD / "irc")
    options = parser.parse_args()
    os.environ["TVM_NUM_THREADS"] = "1"
    metaschedule.import_cpu_intrinsics()
    for name in KERNELS:
        with tempfile.TemporaryDirectory() as folder:
            times = measure(name, Path(folder), options)
        print(name, *(f"{label} {1e3 * time:.3f} ms" for label, time in times.items()), sep=", ")


if __name__ == "__main__":
    main()
