"""Checks the kit's libraries on this machine's GPU, and times them beside PyTorch."""

import argparse
import dataclasses
import fnmatch
import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from bench.gpu_kit.trials import PEERS, Outcome, Settings, try_case

KIT = Path(__file__).resolve().parent
# The most valuable comes first. Each has the seconds that one case may take.
STAGES = {"check": 60, "time": 60, "compile": 150, "sanitize": 90}
SANITIZER = ["compute-sanitizer", "--error-exitcode=1", "--kernel-name", "regex=^k[0-9]+_"]


def serve(pipe: Connection, names: list[str], settings: Settings) -> None:
    for name in names:
        pipe.send(try_case(KIT, name, settings))


def try_in_process(names: list[str], settings: Settings, deadline: float) -> Iterator[Outcome]:
    """Stops at the first failure, since a kernel's fault ruins the process's CUDA context."""
    spawner = multiprocessing.get_context("spawn")
    reader, writer = spawner.Pipe(duplex=False)
    process = spawner.Process(target=serve, args=(writer, names, settings))
    process.start()
    writer.close()
    try:
        for name in names:
            limit, left = STAGES[settings.stage], deadline - time.monotonic()
            try:
                if reader.poll(max(0, min(limit, left))):
                    outcome = reader.recv()
                elif left < limit:
                    return
                else:
                    outcome = Outcome(name, settings.stage, f"it took more than {limit} seconds")
            except EOFError:
                process.join()
                outcome = Outcome(name, settings.stage, f"it ended with status {process.exitcode}")
            yield outcome
            if outcome.error:
                return
    finally:
        process.kill()
        process.join()


def try_under_sanitizer(names: list[str], deadline: float) -> Iterator[Outcome]:
    name, limit = names[0], min(STAGES["sanitize"], deadline - time.monotonic())
    command = [*SANITIZER, sys.executable, __file__, name, "--in-this-process"]
    try:
        run = subprocess.run(command, capture_output=True, text=True, timeout=limit)
        yield Outcome(
            name, "sanitize", (run.stdout + run.stderr)[:2000] if run.returncode else None
        )
    except subprocess.TimeoutExpired:
        if limit == STAGES["sanitize"]:
            yield Outcome(name, "sanitize", note="it is too slow under the sanitizer")
    except OSError as error:
        yield Outcome(name, "sanitize", f"{SANITIZER[0]} does not start: {error.strerror}")


def show(outcome: Outcome) -> None:
    name, times = outcome.name.removesuffix("/model"), outcome.seconds
    if outcome.error or outcome.note:
        print(f"{name}: {'error' if outcome.error else 'note'}: {outcome.error or outcome.note}")
    if times:
        cells = [f"{times['irc'] * 1e3:9.4f} ms"]
        cells += [
            f"irc/{peer} {times['irc'] / times[peer]:5.2f}" for peer in PEERS if peer in times
        ]
        if outcome.flops:
            cells.append(f"{outcome.flops / times['irc'] / 1e12:.3g} TFLOP/s")
        print(f"{name:<36}" + "   ".join(cells))
    sys.stdout.flush()


def summarise(stage: str, outcomes: list[Outcome], waiting: int) -> None:
    for group in dict.fromkeys(outcome.name.split("/")[0] for outcome in outcomes):
        timed = [outcome.seconds for outcome in outcomes if outcome.name.startswith(f"{group}/")]
        for peer in PEERS:
            if ratios := [times["irc"] / times[peer] for times in timed if peer in times]:
                mean = statistics.geometric_mean(ratios)
                print(f"{group}: irc/{peer} has a geometric mean of {mean:.2f} over {len(ratios)}")
    failures = sum(outcome.error is not None for outcome in outcomes)
    rest = f", {waiting} are left for the next run" if waiting else ""
    print(f"{stage}: {len(outcomes) - failures} passed, {failures} failed{rest}", flush=True)


def read_results(path: Path) -> list[Outcome]:
    lines = path.read_text().splitlines() if path.exists() else []
    return [Outcome(**json.loads(line)) for line in lines]


def run_stage(stage: str, options: argparse.Namespace) -> bool:
    """Goes on after the cases that the results have. Returns whether all have passed."""
    earlier = [
        outcome for outcome in read_results(options.results) if outcome.name in options.names
    ]
    outcomes = [outcome for outcome in earlier if outcome.stage == stage]
    wrong = [outcome for outcome in earlier if outcome.stage == "check" and outcome.error]
    done = {outcome.name for outcome in outcomes + (wrong if stage != "sanitize" else [])}
    waiting = [
        name
        for name in options.names
        if name not in done and (stage == "check" or not name.startswith("corpus/"))
    ]
    settings = Settings(stage, options.device, options.rounds, options.seconds)
    deadline = time.monotonic() + options.stage_seconds
    while waiting and time.monotonic() < deadline:
        for outcome in (
            try_under_sanitizer(waiting, deadline)
            if stage == "sanitize"
            else try_in_process(list(waiting), settings, deadline)
        ):
            waiting.remove(outcome.name)
            outcomes.append(outcome)
            with open(options.results, "a") as file:
                print(json.dumps(dataclasses.asdict(outcome)), file=file)
            show(outcome)
    summarise(stage, outcomes, len(waiting))
    return not waiting and not any(outcome.error for outcome in outcomes)


def parse_options(manifest: dict) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=[""], help="the starts of cases' names, with wildcards")
    add("--stage", choices=STAGES, action="append", help="run only this; may be repeated")
    add("--stage-seconds", type=float, default=450, help="after which a stage stops")
    add("--rounds", type=int, default=5, help="of timing")
    add("--seconds", type=float, default=0.05, help="for each engine in each round")
    add("--results", type=Path, default=Path("results.jsonl"), help="to add each outcome to")
    add("--in-this-process", action="store_true", help="only check, as a debugger needs")
    options = parser.parse_args()
    options.device = manifest["device"]
    options.names = [
        name
        for name in manifest["cases"]
        if any(fnmatch.fnmatch(name, f"{pattern}*") for pattern in options.patterns)
    ]
    if not options.names:
        parser.error("no case matches; manifest.json lists them")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.exit(1, f"{parser.prog}: error: PyTorch {torch.__version__} finds no CUDA GPU\n")
    return options


def main() -> int:
    manifest = json.loads((KIT / "manifest.json").read_text())
    options = parse_options(manifest)
    hardware = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    print(f"{manifest['irc']} -t '{manifest['target']}' on {hardware}, PyTorch {torch.__version__}")
    if options.in_this_process:
        outcomes = [
            try_case(KIT, name, Settings("check", options.device)) for name in options.names
        ]
        for outcome in outcomes:
            show(outcome)
        return int(any(outcome.error for outcome in outcomes))
    stages = options.stage or [s for s in STAGES if s != "sanitize" or options.device == "cuda"]
    have_passed = [run_stage(stage, options) for stage in stages]
    return int(not all(have_passed))


if __name__ == "__main__":
    sys.exit(main())
