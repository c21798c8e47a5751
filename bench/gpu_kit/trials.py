"""Checks one case of the kit or, if PyTorch has its counterpart, times both."""

import contextlib
import copy
import json
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from bench.gpu_kit.library import CallError, Library
from bench.gpu_kit.tensors import (
    Unpacker,
    difference,
    draw_uniform,
    read_safetensors,
    spoiled,
    unlike,
    wrong_elements,
)

WORKLOAD = "workload.pickle"
WARM_UP_CALLS = 5
# Eager PyTorch: in full float32, with its default TF32 convolutions, and that under a CUDA graph.
PEERS = ("eager", "tf32", "graph", "compiled")
# Results for other inputs must fail a check in at least this share of their elements.
LEAST_SENSITIVITY = 0.1

Call = Callable[[], object]


@dataclass
class Settings:
    stage: str
    device: str
    rounds: int = 0
    seconds: float = 0


@dataclass
class Outcome:
    name: str
    stage: str
    error: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)  # Of one call, by engine.
    flops: float | None = None


@dataclass
class Counterpart:
    """PyTorch's side of a case. `tensors` has the inputs and the weights by irc's names."""

    module: torch.nn.Module
    inputs: tuple
    tensors: dict[str, torch.Tensor]
    precision: torch.dtype
    tolerance: float
    flops: float | None


def compare(
    results: list[torch.Tensor], expected: list[torch.Tensor], tolerance: float | None, how: str
) -> None:
    for index, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
        if fault := difference(actual, wanted, tolerance):
            raise CallError(f"result {index}, {how}: {fault}")


def check_recorded(library: Library, folder: Path, settings: Settings, outcome: Outcome) -> None:
    """Compares with recorded results, passing tensors on the device and then on the CPU."""
    case = json.loads((folder / "case.json").read_text()) if (folder / "case.json").exists() else {}
    stored = folder / "inputs.safetensors"
    inputs = read_safetensors(stored) if stored.exists() else {}
    for seed, (name, *recipe) in enumerate(case.get("random", [])):
        inputs[name] = draw_uniform(seed, *recipe)
    recorded = read_safetensors(folder / "expected.safetensors")
    expected = [recorded[f"out{index}"] for index in range(len(recorded))]
    entry, tolerance = case.get("entry", "main"), case.get("tolerance")
    parameters = library.parameters(entry) or {}
    # A Relax function has its results last, and may also write an input in place.
    written = [name for name in parameters if parameters[name]][-len(expected) :]
    for device in dict.fromkeys([settings.device, "cpu"]):
        tensors = {name: unlike(like, device) for name, like in zip(written, expected, strict=True)}
        tensors |= {name: tensor.to(device, copy=True) for name, tensor in inputs.items()}
        results = [tensors[name] for name in written]
        if not any(map(difference, results, expected, [tolerance] * len(expected))):
            raise CallError("its check also passes if nothing is written, so it proves nothing")
        library.bind(entry, [tensors[name] for name in parameters])()
        compare(results, expected, tolerance, f"with tensors on {device}")


def time_calls(call: Call, count: int, device: str) -> float:
    """The time of one call among many in a row, launches included."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def time_engines(calls: dict[str, Call], settings: Settings) -> dict[str, float]:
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


def map_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    return type(value)(map_tensors(item, change) for item in value)


def redrawn(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_floating_point():
        return torch.randn_like(tensor)
    return tensor.flatten().flip(0).reshape(tensor.shape)


def converted(peer: Counterpart, inputs: tuple, dtype: torch.dtype) -> tuple[torch.nn.Module, Any]:
    inputs = map_tensors(inputs, lambda x: x.to(dtype) if x.is_floating_point() else x)
    return copy.deepcopy(peer.module).to(dtype), inputs


def with_tf32(allows: bool, module: Callable, inputs: tuple) -> Call:
    def call() -> object:
        torch.backends.cudnn.allow_tf32 = allows
        return module(*inputs)

    return call


def reference(peer: Counterpart, inputs: tuple) -> list[torch.Tensor]:
    value: Any = with_tf32(False, *converted(peer, inputs, torch.float32))()
    return list(value) if isinstance(value, tuple) else [value]


def can_fail(peer: Counterpart, expected: list[torch.Tensor]) -> bool:
    """Whether the check would refuse the right results of other inputs."""
    other = reference(peer, map_tensors(peer.inputs, redrawn))[0]
    return wrong_elements(other, expected[0], peer.tolerance).float().mean() >= LEAST_SENSITIVITY


def calibrate(peer: Counterpart) -> None:
    """Fits the batch norms to their inputs, in a network whose random weights let those fade."""
    for part in peer.module.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1
    peer.module.train()(*map_tensors(peer.inputs, redrawn))
    peer.module.eval()


def find_expected(peer: Counterpart) -> list[torch.Tensor]:
    if not can_fail(peer, expected := reference(peer, peer.inputs)):
        calibrate(peer)
        if not can_fail(peer, expected := reference(peer, peer.inputs)):
            raise CallError("its check also passes for other inputs, so it proves nothing")
    return expected


def captured(call: Call) -> Call:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def peer_calls(peer: Counterpart, settings: Settings) -> dict[str, Call]:
    module, inputs = converted(peer, peer.inputs, peer.precision)
    if settings.stage == "compile":
        torch.compiler.reset()
        return {"compiled": with_tf32(True, torch.compile(module), inputs)}
    calls = {"eager": with_tf32(False, module, inputs)}
    if settings.device == "cuda":
        calls["tf32"] = with_tf32(True, module, inputs)
        calls["graph"] = captured(calls["tf32"])
    return calls


def check_and_time(library: Library, folder: Path, settings: Settings, outcome: Outcome) -> None:
    with open(folder / WORKLOAD, "rb") as file:
        peer: Counterpart = Unpacker(file, settings.device).load()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = settings.stage != "check"
    outcome.flops, expected = peer.flops, find_expected(peer)
    typed = (like.to(dtype) for like, dtype in zip(expected, library.result_dtypes(), strict=True))
    results = [spoiled(like, settings.device) for like in typed]
    call = library.bind_prepared(peer.tensors, results)
    call()
    compare(results, expected, peer.tolerance, "against PyTorch")
    if settings.stage == "check":
        time_calls(call, WARM_UP_CALLS, settings.device)
    else:
        outcome.seconds = time_engines({"irc": call, **peer_calls(peer, settings)}, settings)
    for result in results:
        result.copy_(spoiled(result, settings.device))
    call()
    compare(results, expected, peer.tolerance, "after several calls")


@contextlib.contextmanager
def own_stream(device: str) -> Iterator[None]:
    """In the default stream, work that is launched in the wrong one would go unnoticed."""
    with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext():
        yield


def try_case(kit: Path, name: str, settings: Settings) -> Outcome:
    outcome, path = Outcome(name, settings.stage), kit / "cases" / f"{name}.so"
    check = check_and_time if (path.parent / WORKLOAD).exists() else check_recorded
    try:
        with torch.no_grad(), own_stream(settings.device):
            with contextlib.closing(Library(path)) as library:
                check(library, path.parent, settings, outcome)
    except Exception as error:  # One case must not cost the others their run.
        outcome.error = f"{type(error).__name__}: {str(error).strip()[:2000]}"
    return outcome
