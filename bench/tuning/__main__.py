"""Tunes workloads, and times them before and after: python -m bench.tuning --help."""

import argparse
import contextlib
import dataclasses
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

from bench.catalog import GROUPS
from bench.engines import ARRAYS, TVMSCRIPT, Job
from bench.harness import BUILD, SETTLE_SECONDS, difference
from bench.tuning import metaschedule
from bench.worker import EngineError, Worker, call_times
from bench.workload import Workload, export

# Times one engine for about that many seconds, and gives the time of each call.
Timer = Callable[[float], list[float]]

GROUP_OF = {name: group for group in GROUPS for name in GROUPS[group]}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Times irc before and after tuning.")
    add = parser.add_argument
    add("names", nargs="+", choices=GROUP_OF, metavar="NAME", help="workloads of make bench")
    add("--seconds", type=int, default=60, help="of irc tune, for each workload")
    add("--metaschedule", type=int, default=0, metavar="SECONDS", help="also tune with TVM")
    add("--threads", type=int, default=1)
    add("--rounds", type=int, default=15)
    add("--irc", type=Path, default=BUILD / "irc")
    add("--cache", type=Path, default=BUILD / "bench", help="the folder for exported models")
    return parser.parse_args()


def dimension_options(workload: Workload) -> list[str]:
    options = []
    for name, axes in workload.symbolic.items():
        value = workload.inputs[name]
        shape = (value[0] if isinstance(value, list) else value).shape
        options += [f"--dim={symbol}={shape[axis]}" for axis, symbol in axes.items()]
    return options


def tune_with_irc(workload: Workload, job: Job, seconds: int) -> Job:
    """Starts from an empty database, and returns the job that applies it."""
    database = job.folder / f"tuning-{job.threads}.jsonl"
    database.unlink(missing_ok=True)
    option = f"--database={database}"
    command = [str(job.irc), "tune", str(job.source), option, f"--threads={job.threads}"]
    command += [f"--seconds={seconds}", f"--input={job.folder / ARRAYS}"]
    subprocess.run(command + dimension_options(workload), check=True, stdout=sys.stderr)
    return dataclasses.replace(job, irc_options=[option])


def time_in_turns(timers: dict[str, Timer], rounds: int) -> dict[str, float]:
    """The median over the rounds of each round's median call."""
    medians: dict[str, list[float]] = {name: [] for name in timers}
    order = list(timers)
    for _ in range(rounds):
        for name in order:
            time.sleep(SETTLE_SECONDS)
            medians[name].append(statistics.median(timers[name](0.2)))
        order = [*order[1:], order[0]]
    return {name: statistics.median(times) for name, times in medians.items()}


def measure(workload: Workload, job: Job, options: argparse.Namespace) -> str:
    """The figures of one row. Fails unless all results agree with those of untuned irc."""
    jobs = {"untuned": job, "tuned": tune_with_irc(workload, job, options.seconds)}
    peer = metaschedule.tune(job, options.metaschedule) if options.metaschedule else None
    timers: dict[str, Timer] = {}
    results = {}
    with contextlib.ExitStack() as stack:
        for name in jobs:
            worker = stack.enter_context(contextlib.closing(Worker("irc", job.threads)))
            worker.load(jobs[name])
            timers[name], results[name] = worker.time_round, worker.results
        if peer:
            call = peer.loaded.call
            timers["MetaSchedule"] = lambda seconds: call_times(call, seconds)
            results["MetaSchedule"] = peer.loaded.results()
        for name in results:
            if fault := difference(results[name], results["untuned"], workload.tolerance):
                raise EngineError(f"{name} and untuned irc disagree: {fault}")
        times = time_in_turns(timers, options.rounds)
    untuned, tuned = 1e3 * times["untuned"], 1e3 * times["tuned"]
    row = f"{untuned:10.3f} {tuned:10.3f} {tuned / untuned:6.3f}"
    if peer:
        other = 1e3 * times["MetaSchedule"]
        row += f" {other:16.3f} {tuned / other:6.3f} {peer.trials:7} {peer.seconds:8.0f}"
    return row


def main() -> int:
    options = parse_options()
    os.environ["TVM_NUM_THREADS"] = str(options.threads)
    rows = [f"{'workload':20} untuned ms   tuned ms  ratio"]
    if options.metaschedule:
        rows[0] += "  MetaSchedule ms  ratio  trials  seconds"
    succeeded = True
    for name in options.names:
        torch.manual_seed(0)
        workload = GROUPS[GROUP_OF[name]][name]()
        folder = options.cache.resolve() / GROUP_OF[name] / name
        export(workload, folder, {TVMSCRIPT, ARRAYS})
        job = Job(folder, folder / TVMSCRIPT, options.threads, options.irc.resolve(), [])
        try:
            rows.append(f"{name:20} {measure(workload, job, options)}")
        except (EngineError, subprocess.CalledProcessError) as error:
            print(f"{name}: error: {error}", file=sys.stderr)
            succeeded = False
    print("\n".join(rows))
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
