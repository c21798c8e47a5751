"""A sequence of tokens in irc or in llama.cpp, behind one interface."""

import ctypes
from pathlib import Path
from typing import Protocol

import llama_cpp
import numpy as np
import onnx
import tvm_ffi


class Sequence(Protocol):
    def restart(self) -> None:
        """Forgets the tokens so far."""

    def use_threads(self, count: int) -> None: ...

    def feed(self, tokens: list[int]) -> np.ndarray:
        """Returns the scores of the next token, which last until the next call."""


class Irc:
    """A library that keeps the cache as its state."""

    def __init__(self, path: Path) -> None:
        self.library = tvm_ffi.load_module(path)
        self.call = self.library["main"]
        self.restart()

    def restart(self) -> None:
        self.state = self.library.state_create()

    def use_threads(self, count: int) -> None:
        ctypes.CDLL("libgomp.so.1").omp_set_num_threads(count)

    def feed(self, tokens: list[int]) -> np.ndarray:
        return np.from_dlpack(self.call(self.state, np.array([tokens])))[0]


class IrcByHand(Irc):
    """A library that takes the cache of `source` in each call, and returns it."""

    def __init__(self, path: Path, source: Path) -> None:
        _, *past = onnx.load(source, load_external_data=False).graph.input
        self.shapes = [[axis.dim_value for axis in x.type.tensor_type.shape.dim] for x in past]
        super().__init__(path)

    def restart(self) -> None:
        self.cache = [np.zeros(shape, np.float32) for shape in self.shapes]

    def feed(self, tokens: list[int]) -> np.ndarray:
        scores, *self.cache = self.call(np.array([tokens]), *self.cache)
        return np.from_dlpack(scores)[0]


class Llama:
    """llama.cpp's C interface, with its default settings."""

    def __init__(self, path: Path, capacity: int, is_flash: bool = True) -> None:
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = capacity
        settings.flash_attn_type = int(is_flash)
        defaults = llama_cpp.llama_model_default_params()
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), defaults)
        self.context = llama_cpp.llama_init_from_model(self.model, settings)
        self.width = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self.model))

    def __del__(self) -> None:
        llama_cpp.llama_free(self.context)
        llama_cpp.llama_model_free(self.model)

    def restart(self) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)

    def use_threads(self, count: int) -> None:
        llama_cpp.llama_set_n_threads(self.context, count, count)

    def feed(self, tokens: list[int]) -> np.ndarray:
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        if llama_cpp.llama_decode(self.context, llama_cpp.llama_batch_get_one(array, len(tokens))):
            raise RuntimeError("llama.cpp could not decode the tokens")
        scores = llama_cpp.llama_get_logits_ith(self.context, -1)
        return np.ctypeslib.as_array(scores, (self.width,))
