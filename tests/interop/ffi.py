"""Calls a shared library through the apache-tvm-ffi package, with PyTorch's and NumPy's tensors.

Usage: ffi.py IRC
"""

import gc
import resource
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import tvm_ffi

IRC, MODULE = sys.argv.pop(1), Path(__file__).with_suffix(".ir")
X, WEIGHT = torch.arange(12.0).reshape(4, 3), torch.arange(6.0).reshape(2, 3)
PRODUCT = X @ WEIGHT.T


def load(*flags):
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/model.so"
        subprocess.run([IRC, "compile", MODULE, "-o", library, *flags], check=True)
        return tvm_ffi.load_module(library)


def listed(tensor):
    return torch.from_dlpack(tensor).tolist()


class Calls(unittest.TestCase):
    model = load()

    def test_torch(self):
        result = self.model.main(X, WEIGHT)
        self.assertIsInstance(result, torch.Tensor)
        self.assertTrue(result.equal(PRODUCT))
        self.assertEqual(self.model.main(X[:0], WEIGHT).shape, (0, 2))
        self.assertEqual(self.model.double(torch.ones(2, dtype=torch.bfloat16)).tolist(), [2, 2])

    def test_numpy(self):
        result = np.from_dlpack(self.model.main(X.numpy()[1:], WEIGHT.numpy()))
        np.testing.assert_array_equal(result, PRODUCT[1:].numpy(), strict=True)

    def test_prepared_weights(self):
        weight = WEIGHT.clone()
        prepared = self.model.main_prepare(weight)
        weight.zero_()
        with ThreadPoolExecutor(4) as pool:
            results = pool.map(lambda i: self.model.main_run(prepared, X * i), range(100))
            self.assertTrue(all(y.equal(PRODUCT * i) for i, y in enumerate(results)))

    def test_embedded_weights(self):
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, weight=WEIGHT.numpy())
            embedded = load("--params", file.name, "--threads", "1")
        self.assertTrue(embedded.main(X).equal(PRODUCT))

    def test_tuples(self):
        numbers, flag = np.array([3, 4], "int32"), np.array(True)
        for arguments in [((numbers, [flag]),), (numbers, flag)]:
            self.assertEqual([*map(listed, self.model.swap(*arguments))], [True, [3, 4]])

    def test_shapes(self):
        x = np.arange(6, dtype="float16")
        for shape in [(2, 3), tvm_ffi.Shape((2, 3)), np.array([2, 3])]:
            results = [*map(listed, self.model.reshape(x, shape))]
            self.assertEqual(results, [[[0, 1, 2], [3, 4, 5]], [2, 3]])

    def test_numbers(self):
        self.assertEqual(repr([*self.model.echo(-7, 0.1, True)]), "[-7, 0.1, True]")
        self.assertEqual(repr([*self.model.echo(1, 2, False)]), "[1, 2.0, False]")

    def test_kernel(self):
        out = np.zeros(4, "float32")
        self.assertIsNone(self.model.scale(torch.arange(4.0), 0.5, out))
        self.assertEqual(out.tolist(), [0, 0.5, 1, 1.5])

    def test_kernel_that_returns(self):
        self.assertEqual(self.model.ends(torch.tensor([1.5, 0, 0, 2])), 3.5)

    def test_errors(self):
        model, foreign = self.model, load().main_prepare(WEIGHT)
        for kind, message, function, *arguments in [
            (ValueError, r"'x'.* shape \(3, 4\)", model.main, X.reshape(3, 4), WEIGHT),
            (ValueError, "'weight'.* float64", model.main, X, WEIGHT.double()),
            (ValueError, "'x'.* compact", model.main, X[::2], WEIGHT),
            (ValueError, "'count'", model.echo, 0.5, 0.5, True),
            (TypeError, "takes 2 arguments, but was given 1", model.main, X),
            (TypeError, "takes 2 arguments, but was given 4", model.main, X, X, (1, "a")),
            (TypeError, "'weight' must be a tensor", model.main, X, None),
            (TypeError, "'x' must be a tensor", model.main, "text", WEIGHT),
            (TypeError, "'ratio' must be a number", model.echo, 1, "text", True),
            (TypeError, "'shape' must be a tuple of integers", model.reshape, X, (2, 3.0)),
            (TypeError, "this library prepared", model.main_run),
            (TypeError, "this library prepared", model.main_run, WEIGHT, X),
            (TypeError, "this library prepared", model.main_run, foreign, X),
        ]:
            with self.subTest(message), self.assertRaisesRegex(kind, message):
                function(*arguments)

    def test_header_after_dlpack(self):
        command = [IRC, "compile", MODULE, "--emit=header", "-o", "-"]
        header = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        includes = Path(tvm_ffi.__file__).with_name("include")
        for language in ["c", "c++"]:
            command = ["cc", "-Wall", "-Werror", "-fsyntax-only", "-I", includes, "-x", language]
            subprocess.run([*command, "-include", "dlpack/dlpack.h", "-"], input=header, check=True)

    def test_results_are_freed(self):
        x, numbers = torch.ones(1 << 17, 3), np.ones(1 << 18, "int32")

        def peak_megabytes_after(calls):
            for _ in range(calls):
                self.model.main_run(self.model.main_prepare(WEIGHT), x)
                self.model.swap(numbers, np.array(True))
            gc.collect()
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

        before = peak_megabytes_after(10)
        self.assertLess(peak_megabytes_after(300) - before, 50)


if __name__ == "__main__":
    unittest.main()
