"""Compiles libraries for a GPU, and packs them with run.py for a machine that has only PyTorch."""

import argparse
import fnmatch
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from bench import catalog, networks
from bench.engines import TVMSCRIPT
from bench.gpu_kit.tensors import Packer
from bench.gpu_kit.trials import WORKLOAD
from bench.workload import Workload, export

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def large_matmul(size: int, dtype: torch.dtype, tolerance: float) -> Workload:
    inputs: dict = {name: torch.randn(size, size, dtype=dtype) for name in "ab"}
    return Workload(networks.Product(), inputs, flops=2 * size**3, tolerance=tolerance)


# The CPU's workloads are too small to fill a GPU.
LARGE: dict[str, Callable[[], Workload]] = {
    "matmul-4096": lambda: large_matmul(4096, torch.float32, 1e-3),
    "matmul-4096-float16": lambda: large_matmul(4096, torch.float16, 1e-2),
    "resnet50-batch-32": lambda: Workload(networks.resnet50(), {"x": torch.randn(32, 3, 224, 224)}),
}


def is_chosen(name: str, options: argparse.Namespace) -> bool:
    return any(fnmatch.fnmatch(name, f"{pattern}*") for pattern in options.patterns)


def add_workloads(cases: Path, options: argparse.Namespace) -> Iterator[tuple[str, Path]]:
    """Writes what each case needs but its library, and gives its name and its source."""
    for group, makers in {**catalog.GROUPS, "large": LARGE}.items():
        for name in (name for name in makers if is_chosen(f"{group}/{name}/model", options)):
            torch.manual_seed(0)
            workload, exported = makers[name](), options.cache / group / name
            export(workload, exported, set() if workload.source else {TVMSCRIPT})
            weights = workload.module.state_dict(keep_vars=True)
            tensors = [*workload.flat_inputs().values(), *weights.values()]
            named = dict(zip(workload.arrays(), tensors, strict=True))
            (cases / group / name).mkdir(parents=True)
            with open(cases / group / name / WORKLOAD, "wb") as file:
                inputs = tuple(workload.inputs.values())
                contents = workload.module, inputs, named, workload.tolerance, workload.flops
                Packer(file).dump(contents)
            yield f"{group}/{name}/model", workload.source or exported / TVMSCRIPT


def add_corpus(cases: Path, options: argparse.Namespace) -> Iterator[tuple[str, Path]]:
    other_target = "cpu-" if options.device == "cuda" else "gpu-"
    for source in sorted(options.corpus.glob("*/*/*.ir")):
        name = f"corpus/{source.relative_to(options.corpus).with_suffix('')}"
        has_results = (source.parent / "expected.safetensors").exists()
        if has_results and is_chosen(name, options) and not source.name.startswith(other_target):
            (cases / name).parent.mkdir(parents=True, exist_ok=True)
            for path in [*source.parent.glob("*.safetensors"), *source.parent.glob("case.json")]:
                shutil.copyfile(path, (cases / name).parent / path.name)
            yield name, source


def compile_case(source: Path, library: Path, options: argparse.Namespace) -> bool:
    command = [options.irc, "compile", source, "-t", options.target, "--name=model"]
    return subprocess.run([*command, "--emit=shared,header", "-o", library]).returncode == 0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=[""], help="the starts of cases' names, with wildcards")
    add("--corpus", type=Path, help="a folder of GROUP/CASE/*.ir with recorded results, to add")
    add("--target", default="cuda -arch=sm_80", help="with llvm, the kit runs on a CPU")
    add("--irc", type=Path, default=ROOT / "build" / "irc")
    add("--cache", type=Path, default=ROOT / "build" / "bench", help="for exported models")
    add("--output", type=Path, default=ROOT / "build" / "gpu-kit.tar.gz")
    options = parser.parse_args()
    options.device = "cpu" if options.target.startswith("llvm") else "cuda"
    if not options.irc.is_file():
        parser.error(f"{options.irc} does not exist; run make first")
    if options.corpus and not any(options.corpus.glob("*/*/expected.safetensors")):
        parser.error(f"{options.corpus} has no GROUP/CASE/expected.safetensors")
    return options


def pack(kit: Path, options: argparse.Namespace) -> int:
    cases = kit / "cases"
    sources = dict(add_workloads(cases, options))
    if options.corpus:
        sources |= dict(add_corpus(cases, options))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        compiled = pool.map(lambda n: compile_case(sources[n], cases / f"{n}.so", options), sources)
        names = [name for name, has_compiled in zip(sources, compiled, strict=True) if has_compiled]
    if not names:
        sys.exit("error: no case matches and compiles")
    # run.py goes at the top, where it finds the cases and imports the copy of bench/. The
    # workloads' pickles name classes from there too.
    left_out = shutil.ignore_patterns("__pycache__", "pack.py", "run.py")
    shutil.copytree(ROOT / "bench", kit / "bench", ignore=left_out)
    shutil.copyfile(HERE / "run.py", kit / "run.py")
    version = subprocess.check_output([options.irc, "--version"], text=True).splitlines()[0]
    manifest = {"irc": version, "target": options.target, "device": options.device, "cases": names}
    (kit / "manifest.json").write_text(json.dumps(manifest, indent=1))
    Path(shutil.make_archive(str(kit), "gztar", kit.parent, kit.name)).replace(options.output)
    print(f"{options.output} has {len(names)} cases; {len(sources) - len(names)} did not compile")
    return int(len(names) < len(sources))


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(dir=options.output.parent) as folder:
        return pack(Path(folder) / "gpu-kit", options)


if __name__ == "__main__":
    sys.exit(main())
