"""One engine in a process of its own, which times a round whenever it is asked to."""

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

    def __init__(self, engine: str, job: Job) -> None:
        self.engine = engine
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        environment |= dict.fromkeys(("OMP_NUM_THREADS", "TVM_NUM_THREADS"), str(job.threads))
        command = [sys.executable, "-m", "bench.worker"]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
        self.results: list[np.ndarray]
        self.compile_seconds: float | None
        self.results, self.compile_seconds = self.ask((engine, job))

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


def call_times(call: Callable[[], object], seconds: float) -> list[float]:
    call()  # The other engines have had the caches since the last round.
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < FEWEST_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def serve() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library's chatter is no answer.
    engine, job = pickle.load(sys.stdin.buffer)
    loaded = ENGINES[engine].load(job)
    for _ in range(2):  # The results that count come from a call that reuses its memory.
        loaded.call()
    answer: object = (loaded.results(), loaded.compile_seconds)
    while True:
        pickle.dump(answer, answers)
        answers.flush()
        try:
            answer = call_times(loaded.call, pickle.load(sys.stdin.buffer))
        except EOFError:
            return


if __name__ == "__main__":
    serve()
