"""Runs on the simulator the reductions that TVM has scheduled and lowered across threads.

Usage: lowered.py IRC
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm.s_tir import dlight, transform

X = np.random.default_rng(0).standard_normal((4, 1000), "float32")
CASES = [
    (relax.op.nn.softmax, np.exp(X) / np.exp(X).sum(1, keepdims=True)),
    (lambda x: relax.op.sum(x, 1), X.sum(1)),
    (lambda x: relax.op.variance(x, 1), X.var(1)),
]


def lowered_text(operator):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(X.shape, "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(operator(x))
    module = relax.transform.LegalizeOps()(builder.get())
    with tvm.target.Target("nvidia/nvidia-a100"):
        rules = dlight.gpu.Reduction(), dlight.gpu.GeneralReduction()
        module = dlight.ApplyDefaultSchedule(*rules)(module)
    return transform.LowerCrossThreadReduction()(module).script()


def main(irc):
    with tempfile.TemporaryDirectory() as name:
        given, result = Path(name, "x.npy"), Path(name, "result.npy")
        np.save(given, X)
        for operator, expected in CASES:
            text = lowered_text(operator)
            assert "tvm_thread_allreduce" in text
            command = [irc, "run", "-", "-t", "cuda-sim", "--check-bounds", "-i", given]
            subprocess.run([*command, "-o", result], input=text, text=True, check=True)
            np.testing.assert_allclose(np.load(result), expected, rtol=1e-4, strict=True)
    print(f"{len(CASES)} reductions passed")


if __name__ == "__main__":
    main(*sys.argv[1:])
