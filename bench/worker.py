"""One engine in a process of its own, which loads a job or times a round when it is asked to."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.engines import ENGINES, Job

FEWEST_CALLS = 3


class EngineError(Exception):
    pass


class Worker:
    """The parent's end. Requests and answers are pickled over the child's standard streams."""

    def __init__(self, engine: str, threads: int) -> None:
        self.engine = engine
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        environment |= dict.fromkeys(("OMP_NUM_THREADS", "TVM_NUM_THREADS"), str(threads))
        environment["ORT_DISABLE_TELEMETRY"] = "1"
        command = [sys.executable, "-m", "bench.worker", engine]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
        self.results: list[np.ndarray] = []
        self.compile_seconds: float | None = None

    def load(self, job: Job) -> None:
        self.results, self.compile_seconds = self.ask(job)

    def ask(self, request: object) -> Any:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            raise EngineError(f"{self.engine} ended with status {self.process.wait()}") from None

    def time_round(self, seconds: float) -> list[float]:
        """The time of each call, over about that many seconds."""
        return list(self.ask(seconds))

    def close(self) -> None:
        self.process.communicate()


class Pool:
    """Keeps workers between jobs, since importing an engine takes longer than timing it."""

    def __init__(self) -> None:
        self.workers: dict[tuple[str, int], Worker] = {}

    def load(self, engine: str, job: Job) -> Worker:
        worker = self.workers.get((engine, job.threads))
        if not worker or not ENGINES[engine].unloads or worker.process.poll() is not None:
            if worker:
                worker.close()
            worker = self.workers[engine, job.threads] = Worker(engine, job.threads)
        worker.load(job)
        return worker

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()


def call_times(call: Callable[[], object], seconds: float) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end or (len(times) <= FEWEST_CALLS and times[0] < 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times[1:] or times  # The other engines had the caches before the first call.


def serve(engine: str) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library's chatter is no answer.
    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        if isinstance(request, Job):
            loaded = ENGINES[engine].load(request)
            answer: object = (loaded.results(), loaded.compile_seconds)
        else:
            answer = call_times(loaded.call, request)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
