"""Runs the RUN lines of every .ir and .test file here, with irc and LLVM's tools on the path."""
# ruff: noqa: F821

import os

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
