"""Compiles ONNX files, TVMScript and PyTorch modules to native code, and calls that code.

model = irc_compiler.compile("model.onnx")
scores = model(pixels)
"""

from irc_compiler.command import CompileError, CompileWarning
from irc_compiler.compiler import compile
from irc_compiler.model import Model, Slot

__all__ = ["CompileError", "CompileWarning", "Model", "Slot", "compile"]
