"""Compares irc's int8 and int4 with llama.cpp's Q8_0 and Q4_0, in time, accuracy and size."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import llama_cpp._logger

from bench.decoders import accuracy, times
from bench.decoders.files import FORMATS, Files
from bench.report import line

BUILD = Path(__file__).resolve().parents[2] / "build"
MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
PARTS = ["checks", "sizes", "errors", "times"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=MODELS, help="of the Llama family, on Hugging Face")
    add("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--threads", type=lambda text: [int(n) for n in text.split(",")], default=[1, 2])
    add("--rounds", type=int, default=5)
    add("--irc", type=Path, default=BUILD / "irc")
    add("--cache", type=Path, default=BUILD / "decoders", help="for the files")
    options = parser.parse_args()
    if min(options.rounds, *options.threads) < 1:
        parser.error("--rounds and --threads must be positive")
    return options


def row(name: str, threads: object, ours: float, theirs: float) -> str:
    return line(name, [str(threads), f"{ours:.4g}", f"{theirs:.4g}", f"{ours / theirs:.2f}"])


def rows(files: Files, kind: str, options: argparse.Namespace) -> Iterator[str]:
    if "sizes" in options.parts:
        paths = files.quantized_library(kind), files.quantized_gguf(kind)
        yield row(f"{kind} file, MB", "", *(path.stat().st_size / 1e6 for path in paths))
    if "errors" in options.parts:
        found = accuracy.divergences(files, kind, max(options.threads))
        yield row(f"{kind} KL divergence", "", *found)
    if "times" in options.parts:
        measured = times.measure(files, kind, options.threads, options.rounds)
        for (task, threads), (ours, theirs) in measured.items():
            yield row(f"{kind} {task}, ms", threads, ours * 1e3, theirs * 1e3)


def main() -> int:
    options = parse_options()
    llama_cpp._logger.set_verbose(False)
    faults: list[str] = []
    for name in options.models:
        files = Files(name, options.cache.resolve() / Path(name).name, options.irc.resolve())
        if "checks" in options.parts:
            found = accuracy.float_faults(files, max(options.threads))
            faults += [f"{name}: error: {fault}" for fault in found]
        print(line(Path(name).name, ["threads", "irc", "llama.cpp", "ratio"]), flush=True)
        for kind in options.formats:
            for text in rows(files, kind, options):
                print(text, flush=True)
    for fault in faults:
        print(fault, file=sys.stderr)
    return int(bool(faults))


sys.exit(main())
