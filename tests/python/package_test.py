"""The installed irc_compiler package, without PyTorch."""

import os
import platform
import subprocess
import sys
import tempfile
import threading
import time
import unittest
import warnings
from pathlib import Path
from unittest import mock

import numpy
from numpy.testing import assert_array_equal

import irc_compiler
from irc_compiler import command

sys.path.append(str(Path(__file__).parents[2] / "testdata" / "onnx" / "inputs"))
import models  # noqa: E402
from models import f32, graph, message, node, symbolic  # noqa: E402

SCALE = """
@R.function
def main(x: R.Tensor(("n", 2), "float32"), w: R.Tensor((2,), "float32")):
    R.func_attr({"num_input": 1})
    return R.multiply(x, w)
"""
X = numpy.array([[1, 2], [3, 4]], "float32")


def write_sums(path):
    inputs = {"input.1": symbolic(f32([]), "n", 2), "b": f32([0, 0])}
    nodes = [node("Add", "input.1 b", "sum"), node("Sub", "input.1 b", "difference")]
    models.write(path, graph(nodes, inputs, ["sum", "difference"]))


class PackageTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.dict(os.environ, IRC_CACHE=str(self.folder / "cache")))
        self.runs = self.enterContext(mock.patch.object(command, "run", wraps=command.run))
        self.path = self.folder / "-a model.onnx"
        write_sums(self.path)

    def compilations(self):
        return sum(call.args[0] == "compile" for call in self.runs.call_args_list)

    def test_arguments_go_by_position_or_by_either_name(self):
        model, b = irc_compiler.compile(self.path), X[0]
        self.assertEqual(repr(model.inputs[0]), '<input_1 "input.1": float32 (n, 2)>')
        for results in [model(X, b), model(X, b=b), model(b=b, **{"input.1": X})]:
            self.assertIs(type(results), tuple)
            assert_array_equal(results, [X + b, X - b], strict=True)
        for error, call in {
            "lacks .<b: float32": lambda: model(X),
            "no input 'c'": lambda: model(X, c=b),
            "'input_1' is given twice": lambda: model(X, input_1=X),
            "takes 2 arguments, but was given 3": lambda: model(X, b, b),
        }.items():
            self.assertRaisesRegex(TypeError, error, call)
        self.assertRaisesRegex(ValueError, "float64", model, X.astype("float64"), b)

    def test_any_array_will_do(self):
        model = irc_compiler.compile(SCALE)
        unaligned = numpy.frombuffer(bytearray(b"?" + X.tobytes()), "float32", offset=1)
        read_only = numpy.frombuffer(X.tobytes(), "float32")
        for x in [
            X.T,
            X[::-1],
            X[:0],
            X.astype(">f4"),
            X.tolist(),
            numpy.broadcast_to(X[0], (3, 2)),
        ]:
            assert_array_equal(model(x, [1, 10]), numpy.multiply(x, [1, 10]))
        for x in [unaligned, read_only]:
            assert_array_equal(model(x.reshape(2, 2), [1, 10]), X * [1, 10])

    def test_a_list_must_hold_numbers(self):
        model = irc_compiler.compile(SCALE, params=None, state=None)
        for w in [[None, 1], ["1", "2"], [1j, 1], {"w": [1, 2]}]:
            self.assertRaisesRegex(TypeError, "'w' must be float32, but has", model, X, w)

    def test_mistakes_are_named(self):
        with self.assertRaisesRegex(TypeError, "give arrays to Model.prepare"):
            irc_compiler.compile(SCALE, params={"w": X[0]})
        with self.assertRaisesRegex(FileNotFoundError, "absent/libscale.so': its folder"):
            irc_compiler.compile(SCALE).save(self.folder / "absent" / "libscale.so")
        with self.assertWarnsRegex(irc_compiler.CompileWarning, "no weight was quantised"):
            irc_compiler.compile(SCALE, quantize="int8")
        other = "x86_64" if platform.machine() == "aarch64" else "aarch64"
        with self.assertRaisesRegex(irc_compiler.CompileError, f"architecture|{other}-linux-gnu"):
            irc_compiler.compile(SCALE, target=f"llvm -mtriple={other}-linux-gnu")

    def test_weights_are_prepared_or_embedded(self):
        w = numpy.array([1, 10], "float32")
        prepared = irc_compiler.compile(SCALE).prepare(w=w)
        for factor in [2, 3]:
            numpy.savez(self.folder / "weights.npz", w=w * factor)
            embedded = irc_compiler.compile(SCALE, params=self.folder / "weights.npz", threads=1)
            assert_array_equal(embedded(X), X * w * factor)
        w[:] = 0
        assert_array_equal(prepared(X), X * [1, 10])

    def test_each_model_has_its_own_state(self):
        source = """
@R.function
def main(x: R.Tensor(("n", 2), "float32"), past: R.Tensor(("m", 2), "float32"), w: R.Tensor((2,), "float32")):
    R.func_attr({"num_input": 2})
    present = R.concat((past, x))
    return R.multiply(R.sum(present, axis=0), w), present
"""  # noqa: E501
        model = irc_compiler.compile(source, state={"past": "out1"})
        first = irc_compiler.compile(source, state="past=out1").prepare([1, 10])
        assert_array_equal([model(X, [1, 1]), model(X, [1, 1])], [[4, 6], [8, 12]])
        assert_array_equal(first(X), [4, 60])
        assert_array_equal(first.fresh()(X[:1]), [1, 20])
        assert_array_equal(first(X[:1]), [5, 80])
        first.reset()
        assert_array_equal(first(X), [4, 60])

    def test_weights_are_quantised_on_request(self):
        source = (
            SCALE.replace('"n", 2', '"n", 64').replace("2,", "64, 64").replace("multiply", "matmul")
        )
        x, w = numpy.eye(1, 64, dtype="float32"), numpy.full((64, 64), 1.001, "float32")
        with warnings.catch_warnings(action="error"):
            self.assertEqual(irc_compiler.compile(source, quantize="bfloat16")(x, w)[0, 0], 1)

    def test_a_kernel_fills_its_buffer(self):
        fill = irc_compiler.compile("""
@T.prim_func
def fill(out: T.Buffer((2,), "int32"), value: T.int32):
    for i in range(2):
        out[i] = value + i
""")
        out = numpy.zeros(4, "int32")
        self.assertIsNone(fill(out[:2], value=7))
        assert_array_equal(out, [7, 8, 0, 0])
        self.assertRaisesRegex(ValueError, "compact", fill, out[::2], 1)  # A copy would be lost.

    def test_messages_arrive_with_their_text(self):
        for error, source, options in [
            (r"model.ir:5:12: error: .*R\.multiply", SCALE.replace("(2,)", "(3,)"), {}),
            ("absent.onnx.*No such file", self.folder / "absent.onnx", {}),
            ("--threads takes a number", SCALE, {"threads": 0}),
        ]:
            with self.assertRaisesRegex(irc_compiler.CompileError, error):
                irc_compiler.compile(source, **options)
        with self.assertWarnsRegex(irc_compiler.CompileWarning, "the dimension 'length'"):
            irc_compiler.compile(SCALE, dims={"length": 3})
        self.assertEqual(list(self.folder.glob("cache/*/*/*/*/")), [])

    def test_the_cache_goes_by_content(self):
        irc_compiler.compile(self.path)
        irc_compiler.compile(self.path.rename(self.folder / "moved.onnx"))
        self.assertEqual(self.compilations(), 1)
        irc_compiler.compile(self.folder / "moved.onnx", threads=1)
        self.assertEqual(self.compilations(), 2)

        next(self.folder.glob("cache/*/*/*/model.h")).unlink()
        irc_compiler.compile(self.folder / "moved.onnx")
        irc_compiler.compile(self.folder / "moved.onnx", threads=1)
        self.assertEqual(self.compilations(), 3)

        for entry in self.folder.glob("cache/*/*/*"):
            os.utime(entry, (0, 0))
        irc_compiler.compile(SCALE)
        self.assertEqual(len(list(self.folder.glob("cache/*/*/*/model.so"))), 1)

    def test_the_cache_covers_external_data(self):
        location = message((1, "location"), (2, "data"))
        weight = message((1, [2]), (2, 1), (8, "w"), (13, location), (14, 1))
        models.write(self.path, graph([node("Neg", "w", "y")], {}, ["y"]) + models.field(5, weight))
        for row in [X[0], X[1], X[0]]:
            (self.folder / "data").write_bytes(row.tobytes())
            assert_array_equal(irc_compiler.compile(self.path)(), -row)
        self.assertEqual(self.compilations(), 2)

    def test_processes_share_the_cache(self):
        program = (
            "import irc_compiler as i, sys; print(i.compile(sys.argv[1])([[1, 2]], [3, 4])[0])"
        )
        arguments = [sys.executable, "-c", program, self.path]
        processes = [subprocess.Popen(arguments, stdout=subprocess.PIPE) for _ in range(3)]
        self.assertEqual([process.communicate()[0] for process in processes], [b"[[4. 6.]]\n"] * 3)
        self.assertEqual(len(list(self.folder.glob("cache/*/*/*/"))), 1)

    def test_a_call_releases_the_gil(self):
        """The kernel returns only once another thread has run Python and set its flag."""
        wait = irc_compiler.compile("""
@T.prim_func
def wait(flags: T.Buffer((2,), "int32")):
    flags[0] = 1
    for i in range(10000):
        if T.call_extern("int32", "memcmp", flags.data, T.address_of(flags[1]), T.int64(4)) != 0:
            T.evaluate(T.call_extern("int32", "poll", flags.data, T.int64(0), 1))
    flags[0] = flags[1] + 1
""")
        flags = numpy.zeros(2, "int32")
        thread = threading.Thread(target=wait, args=[flags])
        thread.start()
        while not flags[0]:
            time.sleep(0.001)
        flags[1] = 1
        thread.join()
        self.assertEqual(flags[0], 2)

    def test_a_saved_library_serves_a_c_program(self):
        irc_compiler.compile(SCALE, name="scale").save(self.folder / "libscale.so")
        (self.folder / "app.c").write_text("""#include "libscale.h"
int main(void) {
    DLTensor x = {(float[]){2, 3}, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){1, 2}}, y = {0};
    DLTensor w = {(float[]){1, 7}, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){2}};
    return scale_main(&x, &w, &y) || ((float *)y.data)[1] != 21;
}""")
        subprocess.run("cc app.c ./libscale.so && ./a.out", shell=True, cwd=self.folder, check=True)

    def test_the_command_needs_no_other_program(self):
        irc = Path(sys.executable).with_name("irc")
        for arguments in [["run"], ["compile", "--emit=obj,static,shared", "-o", "out"]]:
            subprocess.run(
                [irc, *arguments, self.path],
                cwd=self.folder,
                env={"PATH": "/absent"},
                capture_output=True,
                check=True,
            )
        self.assertEqual(len(list(self.folder.glob("out.*"))), 3)


if __name__ == "__main__":
    unittest.main()
