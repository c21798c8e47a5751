"""Checks the kit's libraries on this machine's GPU, and times them beside PyTorch."""

import argparse
import dataclasses
import fnmatch
import json
import multiprocessing
import statistics
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from bench.gpu_kit.trials import Outcome, Settings, try_case

KIT = Path(__file__).resolve().parent
# A library keeps a thread-specific key for good, and a process has only so many.
CASES_IN_ONE_PROCESS = 200
PEERS = ("eager", "compiled")


def serve(pipe: Connection, names: list[str], settings: Settings) -> None:
    for name in names:
        pipe.send(try_case(KIT, name, settings))


def try_in_process(names: list[str], settings: Settings, timeout: float) -> Iterator[Outcome]:
    """Stops at the first failure, since a kernel's fault ruins the process's CUDA context."""
    spawner = multiprocessing.get_context("spawn")
    reader, writer = spawner.Pipe(duplex=False)
    process = spawner.Process(target=serve, args=(writer, names, settings))
    process.start()
    writer.close()
    try:
        for name in names:
            try:
                has_answered = reader.poll(timeout)
                outcome = reader.recv() if has_answered else Outcome(name, "it took too long")
            except EOFError:
                process.join()
                outcome = Outcome(name, f"its process ended with status {process.exitcode}")
            yield outcome
            if outcome.error:
                return
        process.join(timeout)
    finally:
        process.kill()
        process.join()


def row(outcome: Outcome) -> str:
    times = outcome.seconds
    cells = [f"{times[name] * 1e3:.4f}" if name in times else "-" for name in ("irc", *PEERS)]
    cells += [f"{times['irc'] / times[peer]:.2f}" if peer in times else "-" for peer in PEERS]
    if outcome.flops:
        rate = outcome.flops / times["irc"] / 1e12
        cells.append(f"  {rate:.3g} TFLOP/s, {times['eager'] / times['irc']:.0%} of eager's rate")
    return format_row(outcome.name.removesuffix("/model"), cells)


def format_row(name: str, cells: list[str]) -> str:
    return f"{name:<36}" + "".join(f"{cell:>13}" for cell in cells)


def summarise(outcomes: list[Outcome]) -> None:
    for group in dict.fromkeys(outcome.name.split("/")[0] for outcome in outcomes):
        timed = [outcome.seconds for outcome in outcomes if outcome.name.startswith(f"{group}/")]
        for peer in PEERS:
            if ratios := [times["irc"] / times[peer] for times in timed if peer in times]:
                mean = statistics.geometric_mean(ratios)
                print(f"{group}: irc/{peer} has a geometric mean of {mean:.2f} over {len(ratios)}")
    failures = sum(outcome.error is not None for outcome in outcomes)
    print(f"{len(outcomes) - failures} passed, {failures} failed")


def parse_options(manifest: dict) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=[""], help="the starts of cases' names, with wildcards")
    add("--rounds", type=int, default=5, help="of timing; 0 only checks")
    add("--seconds", type=float, default=0.05, help="for each engine in each round")
    add("--no-compile", action="store_true", help="leave out torch.compile, which is slow to start")
    add("--tf32", action="store_true", help="let PyTorch round float32 for the tensor cores")
    add("--timeout", type=float, default=600, help="seconds for one case")
    add("--json", type=Path, help="also write the outcomes to this file")
    options = parser.parse_args()
    options.names = [
        name
        for name in manifest["cases"]
        if any(fnmatch.fnmatch(name, f"{pattern}*") for pattern in options.patterns)
    ]
    if not options.names:
        parser.error("no case matches; manifest.json lists them")
    if manifest["device"] == "cuda" and not torch.cuda.is_available():
        parser.exit(1, f"{parser.prog}: error: PyTorch {torch.__version__} finds no CUDA GPU\n")
    return options


def main() -> int:
    manifest = json.loads((KIT / "manifest.json").read_text())
    options, device = parse_options(manifest), manifest["device"]
    settings = Settings(
        device, options.rounds, options.seconds, not options.no_compile, options.tf32
    )
    hardware = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    title = (
        f"{manifest['irc']} -t '{manifest['target']}' on {hardware}, PyTorch {torch.__version__}"
    )
    print(title)
    print(format_row("", ["irc ms", "eager ms", "compiled ms", "irc/eager", "irc/compiled"]))
    outcomes: list[Outcome] = []
    while waiting := options.names[len(outcomes) :][:CASES_IN_ONE_PROCESS]:
        for outcome in try_in_process(waiting, settings, options.timeout):
            outcomes.append(outcome)
            if outcome.error or outcome.note:
                severity = "error" if outcome.error else "note"
                print(f"{outcome.name}: {severity}: {outcome.error or outcome.note}", flush=True)
            if outcome.seconds:
                print(row(outcome), flush=True)
            if options.json:
                rows = list(map(dataclasses.asdict, outcomes))
                options.json.write_text(json.dumps({"title": title, "outcomes": rows}, indent=1))
    summarise(outcomes)
    return int(any(outcome.error for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
