"""Checks one case of the kit and, if PyTorch has its counterpart, times both."""

import contextlib
import json
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch

from bench.gpu_kit.library import CallError, Library
from bench.gpu_kit.tensors import Unpacker, difference, draw_uniform, read_safetensors, spoiled

WORKLOAD = "workload.pickle"
WARM_UP_CALLS = 5


@dataclass
class Settings:
    device: str
    rounds: int
    seconds: float
    compiles: bool
    allows_tf32: bool


@dataclass
class Outcome:
    name: str
    error: str | None = None
    note: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)  # Of one call, by engine.
    flops: float | None = None


def compare(
    results: list[torch.Tensor], expected: list[torch.Tensor], tolerance: float | None, how: str
) -> None:
    for index, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
        if fault := difference(actual, wanted, tolerance):
            raise CallError(f"result {index}, {how}: {fault}")


def check_recorded(library: Library, folder: Path, settings: Settings) -> None:
    """Compares with recorded results, passing tensors on the device and then on the CPU."""
    case = json.loads((folder / "case.json").read_text()) if (folder / "case.json").exists() else {}
    stored = folder / "inputs.safetensors"
    inputs = read_safetensors(stored) if stored.exists() else {}
    for seed, (name, *recipe) in enumerate(case.get("random", [])):
        inputs[name] = draw_uniform(seed, *recipe)
    recorded = read_safetensors(folder / "expected.safetensors")
    expected = [recorded[f"out{index}"] for index in range(len(recorded))]
    entry = case.get("entry", "main")
    parameters = library.parameters(entry) or {}
    # A Relax function has its results last, and may also write an input in place.
    written = [name for name in parameters if parameters[name]][-len(expected) :]
    for device in dict.fromkeys([settings.device, "cpu"]):
        tensors = {
            name: spoiled(like, device) for name, like in zip(written, expected, strict=True)
        }
        tensors |= {name: tensor.to(device, copy=True) for name, tensor in inputs.items()}
        library.bind(entry, [tensors[name] for name in parameters])()
        results = [tensors[name] for name in written]
        compare(results, expected, case.get("tolerance"), f"with tensors on {device}")


def time_calls(call: Callable[[], object], count: int, device: str) -> float:
    """The time of one call among many in a row, launches included."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def time_engines(calls: dict[str, Callable[[], object]], settings: Settings) -> dict[str, float]:
    counts = {}
    for engine, call in calls.items():
        time_calls(call, WARM_UP_CALLS, settings.device)
        usual = time_calls(call, WARM_UP_CALLS, settings.device)
        counts[engine] = max(1, round(settings.seconds / usual))
    rounds = [
        {engine: time_calls(calls[engine], counts[engine], settings.device) for engine in calls}
        for _ in range(settings.rounds)
    ]
    return {engine: statistics.median(times[engine] for times in rounds) for engine in calls}


def allow_tf32(allows: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allows


def check_and_time(library: Library, folder: Path, settings: Settings, outcome: Outcome) -> None:
    with open(folder / WORKLOAD, "rb") as file:
        module, inputs, tensors, tolerance, outcome.flops = Unpacker(file, settings.device).load()
    allow_tf32(False)
    value = module(*inputs)
    expected = list(value) if isinstance(value, tuple) else [value]
    results = [spoiled(like, settings.device) for like in expected]
    calls: dict[str, Callable[[], object]] = {
        "irc": library.bind_prepared(tensors, results),
        "eager": lambda: module(*inputs),
    }
    calls["irc"]()
    compare(results, expected, tolerance, "against PyTorch")
    if not settings.rounds:
        return
    allow_tf32(settings.allows_tf32)
    if settings.compiles:
        torch.compiler.reset()
        compiled = torch.compile(module)
        try:
            compiled(*inputs)
            calls["compiled"] = lambda: compiled(*inputs)
        except Exception as error:  # It needs Triton and a C compiler, which may be missing.
            outcome.note = f"torch.compile failed: {str(error).strip().splitlines()[0]}"
    outcome.seconds = time_engines(calls, settings)
    compare(results, expected, tolerance, "after many calls")


@contextlib.contextmanager
def own_stream(device: str) -> Iterator[None]:
    """In the default stream, work that is launched in the wrong one would go unnoticed."""
    with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext():
        yield


def try_case(kit: Path, name: str, settings: Settings) -> Outcome:
    outcome, path = Outcome(name), kit / "cases" / f"{name}.so"
    torch.backends.cudnn.benchmark = True
    try:
        with torch.no_grad(), own_stream(settings.device):
            with contextlib.closing(Library(path)) as library:
                if (path.parent / WORKLOAD).exists():
                    check_and_time(library, path.parent, settings, outcome)
                else:
                    check_recorded(library, path.parent, settings)
    except (CallError, OSError, RuntimeError) as error:
        outcome.error = str(error).strip()
    return outcome
