"""Tunes an exported workload with MetaSchedule for a given time, and loads the result."""

import contextlib
import logging
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any

from bench.engines import ARRAYS, Job, Loaded, load_arrays

# MetaSchedule takes no time limit, and can be stopped only between two batches of trials.
BATCH = 32


@dataclass
class Tuned:
    loaded: Loaded
    trials: int
    seconds: float


class TimeIsUpError(Exception):
    pass


def build(module: Any, target: Any, _parameters: Any) -> Any:
    """TVM's own builder imports its tensor intrinsics for each batch. That takes longer than the
    batch, and float32 on a CPU uses none of them."""
    import tvm

    unpacked = tvm.s_tir.transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module)
    return tvm.driver.build(unpacked, target=target)


def search(module: Any, target: Any, folder: str, seconds: float) -> int:
    """Returns the number of trials. The batch that passes the deadline still counts."""
    from tvm.ir.utils import derived_object
    from tvm.s_tir import meta_schedule

    deadline, trials = time.monotonic() + seconds, 0

    @derived_object
    class Stopwatch(meta_schedule.measure_callback.PyMeasureCallback):
        def apply(self, _scheduler: Any, _task: int, candidates: list[Any], *_results: Any) -> None:
            nonlocal trials
            trials += len(candidates)
            if time.monotonic() > deadline:
                raise TimeIsUpError

    callbacks = [*meta_schedule.MeasureCallback.create("default"), Stopwatch()]
    logging.disable(logging.INFO)
    with contextlib.suppress(TimeIsUpError), contextlib.redirect_stdout(sys.stderr):
        meta_schedule.relax_integration.tune_relax(
            module,
            {},
            target,
            folder,
            max_trials_global=10**6,
            num_trials_per_iter=BATCH,
            builder=meta_schedule.builder.LocalBuilder(f_build=build),
            measure_callbacks=callbacks,
        )
    return trials


def tune(job: Job, seconds: float) -> Tuned:
    """Like irc, it may pack the weights ahead of the calls."""
    import tvm
    import tvm.s_tir.tensor_intrin  # Slow, so it must not count as tuning.
    from tvm.relax import transform

    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": job.threads})
    module = tvm.script.from_source(job.source.read_text())
    arrays = load_arrays(job.folder / ARRAYS)
    arguments = [tvm.runtime.tensor(arrays[parameter.name]) for parameter in module["main"].params]
    count = int(module["main"].attrs["num_input"])
    inputs, weights = arguments[:count], arguments[count:]
    with target, tempfile.TemporaryDirectory() as folder:
        module = tvm.relax.get_pipeline("zero")(transform.DecomposeOpsForInference()(module))
        module = transform.AttachAttrLayoutFreeBuffers()(module)
        start = time.monotonic()
        trials = search(module, target, folder, seconds)
        spent = time.monotonic() - start
        module = transform.MetaScheduleApplyDatabase(folder)(module)
        if weights:
            module = transform.LiftTransformParams()(transform.SplitLayoutRewritePreproc()(module))
    machine = tvm.relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())
    if weights:
        inputs += machine["main_transform_params"](weights)
    function = machine["main"]
    loaded = Loaded(lambda: function(*inputs), lambda: [r.numpy() for r in function(*inputs)])
    return Tuned(loaded, trials, spent)
