"""Measures the figures that are not times: the error of faster algorithms, and the storage."""

import argparse
import ast
import math
import subprocess
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from bench.catalog import GROUPS, layers
from bench.engines import ARRAYS, TVMSCRIPT, Job, load_irc
from bench.harness import BUILD
from bench.workload import export

# The channels, the side of the image, and the window.
CONVOLUTIONS = [
    (64, 56, (3, 3)),
    (256, 14, (3, 3)),
    (64, 56, (5, 5)),
    (128, 56, (1, 7)),
    (1024, 14, (1, 1)),
]
LENGTHS = [1, 10, 100, 1000]


def convolution_errors(
    channels: int, size: int, window: tuple[int, int], irc: Path, cache: Path
) -> list[float]:
    """The largest error over the result's deviation, by default and with --strict-float."""
    torch.manual_seed(0)
    padding = (window[0] // 2, window[1] // 2)
    layer = torch.nn.Conv2d(channels, channels, window, padding=padding, bias=False)
    torch.nn.init.normal_(layer.weight)
    workload = layers((1, channels, size, size), layer)
    folder = cache / "errors" / f"{channels}-{size}-{window[0]}x{window[1]}"
    export(workload, folder, {TVMSCRIPT, ARRAYS})
    exact = layer.double()(workload.flat_inputs()["x"].double()).detach().numpy()
    # The number of threads is in the library's name, so the second is not taken for the first.
    jobs = [
        Job(folder, folder / TVMSCRIPT, threads, irc, options)
        for threads, options in [(1, []), (2, ["--strict-float"])]
    ]
    return [np.abs(load_irc(job).results()[0] - exact).max() / exact.std() for job in jobs]


def evaluate(expression: ast.expr, length: int) -> Any:
    """The value of a size or a shape, with every symbolic dimension at `length`."""
    names: dict[str, Any] = {n.id: length for n in ast.walk(expression) if isinstance(n, ast.Name)}
    names["T"], names["R"] = SimpleNamespace(max=max, min=min), SimpleNamespace(shape=math.prod)
    return eval(ast.unparse(expression), names)


def storage_ratio(body: list[ast.stmt], length: int) -> float:
    """The bytes of a planned function's storage, over the most that its live tensors need."""
    storage = 0
    sizes: dict[str, int] = {}
    owners: dict[str, str] = {}  # From a tensor or a view of it, to the tensor.
    uses: dict[str, list[int]] = {}
    for time, statement in enumerate(body):
        match statement:
            case ast.AnnAssign(ast.Name(name), _, ast.Call(ast.Attribute(_, operator), arguments)):
                if operator == "alloc_storage":
                    storage += evaluate(arguments[0], length)
                elif operator == "alloc_tensor" and isinstance(arguments[0], ast.Name):
                    dtype = ast.unparse(arguments[3]).split("'")[1]
                    sizes[name] = evaluate(arguments[2], length) * np.dtype(dtype).itemsize
                    owners[name] = name
                elif operator == "reshape" and ast.unparse(arguments[0]) in owners:
                    owners[name] = owners[ast.unparse(arguments[0])]
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id in owners:
                uses.setdefault(owners[node.id], []).append(time)
    return storage / max(
        sum(sizes[name] for name, times in uses.items() if times[0] <= time <= times[-1])
        for time in range(len(body))
    )


def worst_storage_ratio(name: str, irc: Path, cache: Path) -> float:
    torch.manual_seed(0)
    folder = cache / "models" / name
    export(GROUPS["models"][name](), folder, {TVMSCRIPT})
    command = [str(irc), "opt", str(folder / TVMSCRIPT), "--passes=rewrite,fuse,schedule,plan"]
    module = ast.parse(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    functions = {node.name: node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)}
    return max(storage_ratio(functions["main"].body, length) for length in LENGTHS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--irc", type=Path, default=BUILD / "irc")
    parser.add_argument("--cache", type=Path, default=BUILD / "bench")
    options = parser.parse_args()
    irc, cache = options.irc.resolve(), options.cache.resolve()
    for channels, size, window in CONVOLUTIONS:
        default, strict = convolution_errors(channels, size, window, irc, cache)
        print(f"{window} on {channels}x{size}x{size}: default {default:.1e}, strict {strict:.1e}")
    for name in GROUPS["models"]:
        print(f"{name}: storage is {worst_storage_ratio(name, irc, cache):.3f} of what is alive")


if __name__ == "__main__":
    main()
