"""Times irc, untuned, beside Halide's Adams2019 autoscheduler: python -m bench.images --help."""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import halide as hl
import numpy as np

from bench.dltensor import DLTensor, aligned
from bench.images.pipelines import PIPELINES

Call = Callable[[], object]
SETTLE_SECONDS = 0.25  # Idle threads spin for a while before they sleep.
TOLERANCE = 1e-4  # Of the result's largest magnitude.


def load_irc(options: argparse.Namespace, name: str, image: np.ndarray, result: np.ndarray) -> Call:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.so")
        command = [options.irc, "compile", Path(__file__).with_name(f"{name}.ir"), "-o", path]
        command += [f"--threads={options.threads}", f"--dim=h={options.height},w={options.width}"]
        subprocess.run(command, check=True)
        function = ctypes.CDLL(str(path))[f"{name}_main"]
    arguments = [ctypes.byref(DLTensor.of(array)) for array in (image, result)]

    def call() -> None:
        if function(*arguments):
            raise RuntimeError(f"irc's {name} failed")

    return call


def load_halide(
    options: argparse.Namespace, name: str, image: np.ndarray, result: np.ndarray
) -> Call:
    parameter = hl.ImageParam(hl.Float(32), image.ndim, "image")
    output = PIPELINES[name].define(parameter)
    parameter.set_estimates([(0, extent) for extent in reversed(image.shape)])
    output.set_estimates([(0, extent) for extent in reversed(result.shape)])
    pipeline, target = hl.Pipeline(output), hl.get_host_target()
    settings = hl.AutoschedulerParams("Adams2019", {"parallelism": str(options.threads)})
    pipeline.apply_autoscheduler(target, settings)
    compiled = pipeline.compile_to_callable([parameter], target)
    buffers = hl.Buffer(image), hl.Buffer(result)
    return lambda: compiled(*buffers)


def median_call(call: Call, seconds: float) -> float:
    time.sleep(SETTLE_SECONDS)
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(options: argparse.Namespace, name: str) -> tuple[float, float]:
    """The seconds of irc and of Halide, whose results must agree."""
    pipeline, size = PIPELINES[name], (options.height, options.width)
    random = np.random.default_rng(0)
    image = aligned(random.uniform(0.1, 1, pipeline.input_colours + size).astype(np.float32))
    shape = pipeline.output_colours + tuple(extent - 2 * pipeline.border for extent in size)
    ours, theirs = (aligned(np.full(shape, np.nan, np.float32)) for _ in range(2))
    calls = [load_irc(options, name, image, ours), load_halide(options, name, image, theirs)]
    times: list[list[float]] = [[], []]
    for turn in range(options.rounds):
        for engine in (turn % 2, 1 - turn % 2):
            times[engine].append(median_call(calls[engine], options.seconds))
    if not np.abs(ours - theirs).max() <= TOLERANCE * np.abs(theirs).max():
        sys.exit(f"{name}: the results differ")
    return statistics.median(times[0]), statistics.median(times[1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.images", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PIPELINES), help=", ".join(PIPELINES))
    parser.add_argument("--irc", default="build/irc")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--height", type=int, default=1536)
    parser.add_argument("--width", type=int, default=2560)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.15, help="for each engine in a round")
    options = parser.parse_args()
    if unknown := set(options.names) - set(PIPELINES):
        parser.error(f"there is no pipeline {min(unknown)}")
    os.environ["HL_NUM_THREADS"] = str(options.threads)
    hl.load_plugin(str(next(Path(hl.__file__).parent.glob("lib*/*autoschedule_adams2019*"))))
    print(
        "| Pipeline | Threads | irc (ms) | Halide (ms) | Ratio |\n| --- | --: | --: | --: | --: |"
    )
    ratios = []
    for name in options.names:
        ours, theirs = compare(options, name)
        ratios.append(ours / theirs)
        cells = f"{ours * 1e3:.2f} | {theirs * 1e3:.2f} | {ratios[-1]:.2f}"
        print(f"| {name} | {options.threads} | {cells} |", flush=True)
    print(f"| Geometric mean | {options.threads} | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
