"""How far each engine's predictions are from those of PyTorch in float32."""

from collections.abc import Iterator

import numpy as np

from bench.decoders.engines import Irc, IrcByHand, Llama, Sequence
from bench.decoders.files import SCORED, STATE, Files

# Text comes in pieces of these lengths in turn, so that both a prompt's code and a step's count.
PIECES = (8, 1, 1, 1, 1)
FLOAT_TOKENS, GENERATED = 48, 32
FLOAT_DIVERGENCE = 1e-4


def log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores.astype(np.float64) - scores.max()
    return shifted - np.log(np.exp(shifted).sum())


def divergence(sequence: Sequence, files: Files, count: int = SCORED) -> float:
    """The mean Kullback-Leibler divergence, over the first `count` tokens of the text."""
    tokens, expected = files.tokens(), files.scores()
    ends = np.cumsum(PIECES * (count // sum(PIECES)))
    total = 0.0
    for start, end in zip([0, *ends], ends, strict=False):
        wanted, got = log_softmax(expected[end - 1]), log_softmax(sequence.feed(tokens[start:end]))
        total += np.exp(wanted) @ (wanted - got)
    return total / len(ends)


def divergences(files: Files, kind: str, threads: int) -> list[float]:
    """irc's, and then llama.cpp's."""
    both: list[Sequence] = [
        Irc(files.quantized_library(kind)),
        Llama(files.quantized_gguf(kind), SCORED),
    ]
    for sequence in both:
        sequence.use_threads(threads)
    return [divergence(sequence, files) for sequence in both]


def greedy(sequence: Sequence, prompt: list[int]) -> Iterator[int]:
    sequence.restart()
    for _ in range(GENERATED):
        prompt = [int(sequence.feed(prompt).argmax())]
        yield prompt[0]


def float_faults(files: Files, threads: int) -> Iterator[str]:
    """Without quantisation, both engines must be PyTorch's model, and state must change nothing."""
    stateful = Irc(files.library("float32", STATE))
    engines: dict[str, Sequence] = {"irc": stateful, "llama.cpp": Llama(files.gguf(), FLOAT_TOKENS)}
    for engine, sequence in engines.items():
        sequence.use_threads(threads)
        found = divergence(sequence, files, FLOAT_TOKENS)
        if not found <= FLOAT_DIVERGENCE:
            yield f"{engine} in float32 diverges from PyTorch by {found:.2g}"
    by_hand, prompt = IrcByHand(files.library("by_hand"), files.onnx()), files.tokens()[:16]
    if list(greedy(stateful, prompt)) != list(greedy(by_hand, prompt)):
        yield "--state generates other tokens than passing the cache does"
