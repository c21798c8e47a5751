"""kit_test.py BUILD [PATTERN...]: packs a small kit for CUDA, and runs it on the simulator.

BUILD has irc and pic/libcuda.so.1. The patterns choose the workloads.
"""

import argparse
import contextlib
import ctypes
import io
import json
import os
import struct
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

import torch
from simulated_gpu import SimulatedGpu

sys.path.append(str(Path(__file__).parents[2]))
from bench.gpu_kit import library, pack, run, trials  # noqa: E402

BUILD = Path(sys.argv[1]).resolve()
WORKLOADS = sys.argv[2:] or ["kernels/layer-norm", "more-kernels/argmax", "models/perceptron"]
# Each case has the formula of its result, and that result for x = [1, 2].
CORPUS = {
    "sum": ("R.add(x, x)", [2, 4]),
    "wrong": ("R.add(x, x)", [2, 5]),
    "nan": ("R.sqrt(R.negative(x))", [float("nan")] * 2),
    "empty": ("R.strided_slice(x, [0], [0], [0])", []),
}
FOLDER = tempfile.TemporaryDirectory()
HERE = Path(FOLDER.name)
KIT = HERE / "kit"
DRIVER = ctypes.CDLL(str(BUILD / "pic" / "libcuda.so.1"))


def write_vector(path, name, values):
    entry = {"dtype": "F32", "shape": [len(values)], "data_offsets": [0, 4 * len(values)]}
    header = json.dumps({name: entry}).encode()
    path.write_bytes(struct.pack(f"<Q{len(header)}s{len(values)}f", len(header), header, *values))


def write_corpus(corpus):
    for name, (formula, expected) in CORPUS.items():
        folder = corpus / "small" / name
        folder.mkdir(parents=True)
        source = f'@R.function\ndef main(x: R.Tensor((2,), "float32")):\n    return {formula}\n'
        (folder / "model.ir").write_text(source)
        write_vector(folder / "inputs.safetensors", "x", [1, 2])
        write_vector(folder / "expected.safetensors", "out0", expected)


def setUpModule():
    write_corpus(HERE / "corpus")
    options = argparse.Namespace(
        patterns=["corpus", *WORKLOADS],
        corpus=HERE / "corpus",
        target="cuda -arch=sm_80",
        device="cuda",
        irc=BUILD / "irc",
        cache=BUILD / "bench",
        output=HERE / "kit.tar.gz",
    )
    with mock.patch.object(pack, "compile_case", wraps=pack.compile_case) as compile_case:
        assert pack.pack(KIT, options) == 0
    for source, path, _ in (call.args for call in compile_case.call_args_list):
        path.with_suffix(".ir").symlink_to(source)


def case_names():
    return json.loads((KIT / "manifest.json").read_text())["cases"]


@contextlib.contextmanager
def simulated(name):
    """A library keeps to the GPU of its first call, so each new GPU gets a copy of it."""
    path = KIT / "cases" / f"{name}.so"
    copy = path.with_suffix(f".{time.monotonic_ns()}")
    copy.write_bytes(path.read_bytes())
    with SimulatedGpu(DRIVER, path.with_suffix(".ir")).installed():
        with mock.patch.object(trials, "Library", lambda _: library.Library(copy)):
            yield


def try_simulated(name, stage="check"):
    with simulated(name), mock.patch.object(trials, "WARM_UP_CALLS", 1):
        return trials.try_case(KIT, name, trials.Settings(stage, "cuda", rounds=1))


class OnTheSimulator(unittest.TestCase):
    def test_workloads_pass_and_are_timed(self):
        for name in (name for name in case_names() if not name.startswith("corpus/")):
            with self.subTest(name):
                outcome = try_simulated(name, "time")
                self.assertIsNone(outcome.error)
                self.assertEqual(set(outcome.seconds), {"irc", "eager", "tf32", "graph"})

    def test_recorded_results_are_compared(self):
        self.assertIsNone(try_simulated("corpus/small/sum/model").error)
        self.assertIsNone(try_simulated("corpus/small/nan/model").error)
        self.assertIn(
            "with tensors on cuda: 1 of 2", try_simulated("corpus/small/wrong/model").error
        )

    def test_work_in_the_wrong_stream_fails(self):
        default_stream = mock.Mock(return_value=mock.Mock(cuda_stream=0))
        name = "corpus/small/sum/model"
        with simulated(name), mock.patch.object(torch.cuda, "current_stream", default_stream):
            outcome = trials.try_case(KIT, name, trials.Settings("check", "cuda"))
        self.assertIn("with tensors on cuda: 2 of 2", outcome.error)

    def test_a_result_that_is_never_written_fails(self):
        with mock.patch.object(library.Library, "bind", return_value=lambda: None):
            self.assertIn("2 of 2 elements differ", try_simulated("corpus/small/nan/model").error)

    def test_a_check_that_cannot_fail_is_left_out_or_refused(self):
        self.assertNotIn("corpus/small/empty/model", case_names())
        with mock.patch.object(trials, "unlike", lambda like, device: like.to(device, copy=True)):
            self.assertIn("proves nothing", try_simulated("corpus/small/sum/model").error)


class SanitizerStage(unittest.TestCase):
    def run_stage(self, script, *stages):
        """Returns whether the run passed, and what it printed. `script` is the sanitizer."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        if script:
            (folder / "compute-sanitizer").write_text(f"#!/bin/sh\n{script}\n")
            (folder / "compute-sanitizer").chmod(0o755)
        self.enterContext(mock.patch.dict(os.environ, PATH=str(folder), CUDA_HOME=str(folder)))
        self.enterContext(mock.patch.dict(run.STAGES, {"sanitize": 0.5}, clear=True))
        options = argparse.Namespace(
            stage=list(stages),
            names=["kernels/softmax/model"],
            results=folder / "results.jsonl",
            device="cuda",
            rounds=0,
            seconds=0,
            stage_seconds=60,
        )
        with contextlib.redirect_stdout(io.StringIO()) as output:
            return run.run_stages(options), output.getvalue()

    def test_pytorch_gives_each_tensor_an_allocation(self):
        has_passed, output = self.run_stage('test "$PYTORCH_NO_CUDA_MEMORY_CACHING" = 1')
        self.assertTrue(has_passed)
        self.assertIn("1 passed, 0 failed", output)

    def test_a_report_fails(self):
        has_passed, output = self.run_stage("echo Invalid read; exit 1")
        self.assertFalse(has_passed)
        self.assertIn("error: Invalid read", output)

    def test_a_timeout_fails(self):
        has_passed, output = self.run_stage("/bin/sleep 30")
        self.assertFalse(has_passed)
        self.assertIn("error: it took more than 0.5 seconds", output)

    def test_a_missing_sanitizer_fails_only_if_it_is_asked_for(self):
        skipped = "sanitize: skipped, since compute-sanitizer is not installed\n"
        self.assertEqual(self.run_stage(None), (True, skipped))
        self.assertEqual(self.run_stage(None, "sanitize"), (False, skipped))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
