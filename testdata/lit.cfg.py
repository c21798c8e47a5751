"""Runs the RUN lines of every .ir and .test file here, with irc and LLVM's tools on the path."""
# ruff: noqa: F821

import os
import sys

import lit.formats

build = lit_config.params["build"]
config.name = "irc"
config.test_format = lit.formats.ShTest(execute_external=True)
config.suffixes = [".ir", ".test"]
config.excludes = ["inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(build, "testdata")
config.environment["PATH"] = os.pathsep.join(
    [build, lit_config.params["llvm_bin"], os.environ["PATH"]]
)

# A sanitizer's report must not pass for one of irc's own failures.
config.environment["UBSAN_OPTIONS"] = "exitcode=99"
# LLVM frees so much that the usual quarantine spends the time on fresh pages.
config.environment["ASAN_OPTIONS"] = "exitcode=99:quarantine_size_mb=16"

config.environment["PYTHONPATH"] = os.path.join(config.test_source_root, "onnx", "inputs")
inputs = os.path.join(config.test_source_root, "commands", "inputs")
config.substitutions += [
    ("%exits", f"{inputs}/exits"),
    ("%arrays", f"{sys.executable} {inputs}/tensors.py"),
    ("%close", f"{sys.executable} {inputs}/close.py"),
    ("%dense", f"{inputs}/dense.ir"),
    ("%onnx", f"%fresh && {sys.executable} -B"),
    ("%python", sys.executable),
    ("%root", os.path.dirname(config.test_source_root)),
    ("%fresh", "rm -rf %t && mkdir %t && cd %t"),
]
toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
if os.path.exists(os.path.join(toolkit, "bin", "ptxas")):
    config.available_features.add("cuda-toolkit")
    config.environment["CUDA_HOME"] = toolkit
    config.environment["PATH"] += os.pathsep + os.path.join(toolkit, "bin")
else:
    lit_config.note("there is no CUDA toolkit, so the tests that need it are skipped")
if os.path.exists("/dev/pts/ptmx"):  # A bare chroot has no pseudo-terminals.
    config.available_features.add("terminal")
if lit_config.params.get("sanitize"):
    config.available_features.add("sanitized")
