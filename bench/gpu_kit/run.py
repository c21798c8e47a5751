"""Checks the kit's libraries on this machine's GPU, and times them beside PyTorch."""

import argparse
import dataclasses
import fnmatch
import json
import multiprocessing
import os
import shutil
import signal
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
SANITIZER = "compute-sanitizer"
SANITIZER_OPTIONS = ["--error-exitcode=1", "--kernel-name", "regex=^k[0-9]+_"]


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


def find_sanitizer() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which(SANITIZER) or shutil.which(SANITIZER, path=toolkit / "bin")


def sanitize(name: str, seconds: float) -> str | None:
    """Returns the report of a failure. Raises TimeoutExpired."""
    command = [str(find_sanitizer()), *SANITIZER_OPTIONS, sys.executable, __file__, name]
    # PyTorch's cache puts many tensors in one allocation, where an overrun would go unnoticed.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    with subprocess.Popen(
        [*command, "--in-this-process"],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            report = process.communicate(timeout=seconds)[0][:2000]
        finally:
            if process.returncode is None:  # Its child would go on using the GPU.
                os.killpg(process.pid, signal.SIGKILL)
    return (report or f"it ended with status {process.returncode}") if process.returncode else None


def try_under_sanitizer(names: list[str], deadline: float) -> Iterator[Outcome]:
    limit, left = STAGES["sanitize"], deadline - time.monotonic()
    try:
        yield Outcome(names[0], "sanitize", sanitize(names[0], min(limit, left)))
    except subprocess.TimeoutExpired:
        if limit <= left:
            yield Outcome(names[0], "sanitize", f"it took more than {limit} seconds")


def show(outcome: Outcome) -> None:
    name, times = outcome.name.removesuffix("/model"), outcome.seconds
    if outcome.error:
        print(f"{name}: error: {outcome.error}")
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


def run_stages(options: argparse.Namespace) -> bool:
    has_passed = True
    for stage in options.stage or [
        s for s in STAGES if s != "sanitize" or options.device == "cuda"
    ]:
        if stage == "sanitize" and not find_sanitizer():
            print(f"{stage}: skipped, since {SANITIZER} is not installed")
            has_passed &= not options.stage
        else:
            has_passed &= run_stage(stage, options)
    return has_passed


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
    return int(not run_stages(options))


if __name__ == "__main__":
    sys.exit(main())
