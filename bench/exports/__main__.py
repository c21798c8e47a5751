"""Exports real models with dynamic axes, and checks irc against ONNX Runtime at two sizes."""

import argparse
import fnmatch
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from bench.engines import run_onnxruntime
from bench.exports.catalog import MODELS
from bench.exports.sources import Model
from bench.harness import BUILD, difference, mean_error
from bench.onnx_file import INPUTS

TOLERANCE = 1e-3


def run_irc(irc: Path, path: Path, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        given, produced = Path(scratch, INPUTS), Path(scratch, "results.safetensors")
        safetensors.numpy.save_file(inputs, given)
        subprocess.run([irc, "run", path, "-i", given, "-o", produced], check=True)
        results = safetensors.numpy.load_file(produced)
    return [results[f"out{i}"] for i in range(len(results))]


def judge(model: Model, results: list[np.ndarray], expected: list[np.ndarray]) -> str | None:
    if model.mean_error is None:
        return difference(results, expected, TOLERANCE)
    error = mean_error(results, expected)
    return None if error <= model.mean_error else f"the mean error is {error:.3g}"


def check(model: Model, folder: Path, irc: Path) -> str | None:
    """Leaves the file in `folder`, with the inputs to time it on. Returns the fault, if any."""
    path = model.file(folder)
    for inputs in map(model.arrays, (model.other, model.timed)):
        try:
            fault = judge(model, run_irc(irc, path, inputs), run_onnxruntime(path, inputs))
        except subprocess.CalledProcessError:
            fault = "irc failed"
        if fault:
            return fault
    safetensors.numpy.save_file(inputs, folder / INPUTS)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Models: " + " ".join(MODELS))
    parser.add_argument("patterns", nargs="*", default=["*"], help="models, with wildcards")
    parser.add_argument("--irc", type=Path, default=BUILD / "irc")
    parser.add_argument("--cache", type=Path, default=BUILD / "exports", help="for the files")
    options = parser.parse_args()
    names = [name for pattern in options.patterns for name in fnmatch.filter(MODELS, pattern)]
    if not names:
        parser.error("no model matches; --help lists them")
    faults = []
    for name in names:
        faults.append(check(MODELS[name], options.cache / name, options.irc))
        print(f"{name}: {faults[-1] or 'matches'}", flush=True)
    return int(any(faults))


sys.exit(main())
