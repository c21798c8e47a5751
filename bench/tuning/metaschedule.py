"""Tunes an exported workload with MetaSchedule for a given time, and loads the result."""

import contextlib
import functools
import importlib.util
import logging
import platform
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench.engines import ARRAYS, Job, Loaded, load_arrays
from bench.worker import EngineError

# MetaSchedule takes no time limit, and can be stopped only between two batches of trials.
BATCH = 32


@dataclass
class Tuned:
    loaded: Loaded
    trials: int
    seconds: float


def import_cpu_intrinsics() -> None:
    """MetaSchedule imports the tensor intrinsics of every GPU, which can take minutes."""
    name = "tvm.s_tir.tensor_intrin"
    if name not in sys.modules and (package := importlib.util.find_spec(name)):
        sys.modules[name] = importlib.util.module_from_spec(package)
        importlib.import_module(f"{name}.{'x86' if platform.machine() == 'x86_64' else 'arm_cpu'}")


def build(module: Any, target: Any, _parameters: Any) -> Any:
    """TVM's own builder would import all those again for each batch. Float32 uses none."""
    import tvm

    unpacked = tvm.s_tir.transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module)
    return tvm.driver.build(unpacked, target=target)


def search(tune: Callable[..., Any], seconds: float) -> int:
    """Returns the number of trials that ran. The batch that passes the deadline still counts."""
    from tvm.ir.utils import derived_object
    from tvm.s_tir import meta_schedule

    deadline, trials, is_over = time.monotonic() + seconds, 0, False

    @derived_object
    class Stopwatch(meta_schedule.measure_callback.PyMeasureCallback):
        def apply(self, *arguments: Any) -> None:
            nonlocal trials, is_over
            trials += sum(result.error_msg is None for result in arguments[-1])
            is_over = time.monotonic() > deadline
            if is_over:
                raise RuntimeError("the time is up")

    logging.disable(logging.INFO)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            tune(
                max_trials_global=10**6,
                num_trials_per_iter=BATCH,
                builder=meta_schedule.builder.LocalBuilder(f_build=build),
                measure_callbacks=[*meta_schedule.MeasureCallback.create("default"), Stopwatch()],
            )
    except RuntimeError:
        if not is_over:
            raise
    if not trials:
        raise EngineError("none of MetaSchedule's trials ran")
    return trials


def tune(job: Job, seconds: float) -> Tuned:
    """Like irc, it may pack the weights ahead of the calls."""
    import tvm.s_tir.meta_schedule
    from tvm.relax import transform

    import_cpu_intrinsics()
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
        tune_relax = tvm.s_tir.meta_schedule.relax_integration.tune_relax
        trials = search(functools.partial(tune_relax, module, {}, target, folder), seconds)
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
