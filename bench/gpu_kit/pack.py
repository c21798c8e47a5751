"""Compiles libraries for a GPU, and packs them with run.py for a machine that has only PyTorch."""

import argparse
import fnmatch
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from bench import catalog
from bench.engines import TVMSCRIPT
from bench.gpu_kit.large import LARGE, Case
from bench.gpu_kit.tensors import Packer, read_safetensors
from bench.gpu_kit.trials import WORKLOAD, Counterpart
from bench.workload import export

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LARGEST_ARCHIVE = 40e6  # Bytes.


def is_chosen(name: str, options: argparse.Namespace) -> bool:
    return any(fnmatch.fnmatch(name, f"{pattern}*") for pattern in options.patterns)


def write_source(case: Case, folder: Path, options: argparse.Namespace) -> Path:
    if case.formula:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / TVMSCRIPT).write_text(case.script())
        return folder / TVMSCRIPT
    export(case.workload, folder, set() if case.workload.source else {TVMSCRIPT})
    source = case.workload.source or folder / TVMSCRIPT
    if case.precision == torch.float32:
        return source
    passes, mixed = "--passes=rewrite,ToMixedPrecision", folder / "mixed.ir"
    subprocess.check_call([options.irc, "opt", source, "-t", options.target, passes, "-o", mixed])
    return mixed


def write_counterpart(case: Case, folder: Path) -> None:
    workload = case.workload
    named = workload.flat_inputs()
    if weights := workload.module.state_dict(keep_vars=True):
        named = dict(zip(workload.arrays(), [*named.values(), *weights.values()], strict=True))
    inputs = tuple(workload.inputs.values())
    folder.mkdir(parents=True)
    with open(folder / WORKLOAD, "wb") as file:
        Packer(file).dump(
            Counterpart(
                workload.module, inputs, named, case.precision, workload.tolerance, workload.flops
            )
        )


def add_workloads(cases: Path, options: argparse.Namespace) -> Iterator[tuple[str, Path]]:
    """Writes what each case needs but its library, and gives its name and its source."""
    groups: dict = {"large": LARGE, **catalog.GROUPS}
    for group, makers in groups.items():
        for name in (name for name in makers if is_chosen(f"{group}/{name}/model", options)):
            torch.manual_seed(0)
            made = makers[name]()
            case = made if isinstance(made, Case) else Case(made)
            source = write_source(case, options.cache / group / name, options)
            write_counterpart(case, cases / group / name)
            yield f"{group}/{name}/model", source


def has_results(folder: Path) -> bool:
    """Results with no elements would pass any check."""
    path = folder / "expected.safetensors"
    return path.exists() and any(result.numel() for result in read_safetensors(path).values())


def add_corpus(cases: Path, options: argparse.Namespace) -> Iterator[tuple[str, Path]]:
    other_target = "cpu-" if options.device == "cuda" else "gpu-"
    for source in sorted(options.corpus.glob("*/*/*.ir")):
        name = f"corpus/{source.relative_to(options.corpus).with_suffix('')}"
        is_wanted = is_chosen(name, options) and not source.name.startswith(other_target)
        if is_wanted and has_results(source.parent):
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
    if options.output.stat().st_size > LARGEST_ARCHIVE:
        sys.exit(f"error: it has over {LARGEST_ARCHIVE / 1e6:.0f} MB; choose fewer cases")
    return int(len(names) < len(sources))


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(dir=options.output.parent) as folder:
        return pack(Path(folder) / "gpu-kit", options)


if __name__ == "__main__":
    sys.exit(main())
