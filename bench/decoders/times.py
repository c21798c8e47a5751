"""Times a prompt, a step, and a step after many tokens, in interleaved rounds."""

import collections
import statistics
import time
from collections.abc import Iterator

from bench.decoders.engines import Irc, Llama, Sequence
from bench.decoders.files import Files

PROMPT, STEPS = 128, 16
# llama.cpp attends to a multiple of 256 keys. Few steps keep a default run below 2,048.
LONG, LONG_STEPS = 2000, 4
TASKS = (f"{PROMPT}-token prompt", "step", f"step after {LONG:,}")


def seconds(sequence: Sequence, tokens: list[int]) -> float:
    start = time.perf_counter()
    sequence.feed(tokens)
    return time.perf_counter() - start


def step_seconds(sequence: Sequence, tokens: list[int]) -> float:
    return statistics.median(seconds(sequence, [token]) for token in tokens)


def one_round(short: Sequence, long: Sequence, tokens: list[int]) -> Iterator[float]:
    short.restart()
    yield seconds(short, tokens[:PROMPT])
    yield step_seconds(short, tokens[PROMPT:][:STEPS])
    yield step_seconds(long, tokens[LONG:][:LONG_STEPS])


def measure(
    files: Files, kind: str, thread_counts: list[int], rounds: int
) -> dict[tuple[str, int], tuple[float, float]]:
    """For each task and number of threads, irc's time and that of llama.cpp's better mode."""
    tokens, library, gguf = (
        files.tokens(),
        files.quantized_library(kind),
        files.quantized_gguf(kind),
    )
    capacities = (PROMPT + STEPS, LONG + LONG_STEPS * rounds * len(thread_counts))
    engines: dict[str, list[Sequence]] = {
        "irc": [Irc(library), Irc(library)],
        "flash": [Llama(gguf, capacity, is_flash=True) for capacity in capacities],
        "plain": [Llama(gguf, capacity, is_flash=False) for capacity in capacities],
    }
    for _, long in engines.values():
        long.use_threads(max(thread_counts))
        long.feed(tokens[:LONG])
    found = collections.defaultdict(list)
    for threads in thread_counts:
        order = collections.deque(engines.items())
        for _ in range(rounds):
            for engine, (short, long) in order:
                short.use_threads(threads)
                long.use_threads(threads)
                for task, taken in zip(TASKS, one_round(short, long, tokens), strict=True):
                    found[task, threads, engine].append(taken)
            order.rotate()
    usual = {key: statistics.median(taken) for key, taken in found.items()}
    return {
        (task, n): (usual[task, n, "irc"], min(usual[task, n, "flash"], usual[task, n, "plain"]))
        for task in TASKS
        for n in thread_counts
    }
