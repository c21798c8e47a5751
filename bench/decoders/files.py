"""Makes the files of one model when they are first needed, and keeps them in a folder."""

import functools
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import TYPE_CHECKING

import llama_cpp
import numpy as np

if TYPE_CHECKING:
    import transformers

# irc's formats, and llama.cpp's of the same size.
FORMATS = {"int8": "Q8_0", "int4": "Q4_0"}
STATE = "--state=past.*=present.*"
# Chapters of Python's reference manual, which are English prose that every installation has.
TEXT = "\n".join(topics[chapter] for chapter in ("objects", "naming", "exceptions", "types"))
SCORED = 512


@dataclass
class Files:
    """PyTorch is imported only if a file is missing."""

    name: str
    folder: Path
    irc: Path

    @functools.cached_property
    def net(self) -> "transformers.PreTrainedModel":
        from examples import export_decoder

        return export_decoder.load(self.name)

    def kept(self, file: str, write: Callable[[Path], object]) -> Path:
        if not (self.folder / file).exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as draft:
                write(Path(draft, file))
                for path in sorted(Path(draft).iterdir(), key=lambda path: path.name == file):
                    path.replace(self.folder / path.name)
        return self.folder / file

    def tokens(self) -> list[int]:
        def write(path: Path) -> None:
            from transformers import AutoTokenizer

            np.save(path, AutoTokenizer.from_pretrained(self.name).encode(" ".join(TEXT.split())))

        return np.load(self.kept("tokens.npy", write)).tolist()

    def scores(self) -> np.ndarray:
        """PyTorch's, in float32, after each of the first tokens."""

        def write(path: Path) -> None:
            import torch

            with torch.no_grad():
                np.save(path, self.net(torch.tensor([self.tokens()[:SCORED]])).logits[0].numpy())

        return np.load(self.kept("scores.npy", write))

    def onnx(self) -> Path:
        def write(path: Path) -> None:
            from examples import export_decoder

            export_decoder.export(self.net, path)

        return self.kept("decoder.onnx", write)

    def library(self, stem: str, *options: str) -> Path:
        def write(path: Path) -> None:
            subprocess.run([self.irc, "compile", self.onnx(), *options, "-o", path], check=True)

        path = self.folder / f"{stem}.so"
        if path.exists() and path.stat().st_mtime < self.irc.stat().st_mtime:
            path.unlink()
        return self.kept(path.name, write)

    def quantized_library(self, kind: str) -> Path:
        return self.library(kind, f"--quantize={kind}", STATE)

    def gguf(self) -> Path:
        def write(path: Path) -> None:
            from bench.decoders import gguf_file

            gguf_file.write(self.net, path)

        return self.kept("F32.gguf", write)

    def quantized_gguf(self, kind: str) -> Path:
        def write(path: Path) -> None:
            settings = llama_cpp.llama_model_quantize_default_params()
            settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{FORMATS[kind]}")
            if llama_cpp.llama_model_quantize(bytes(self.gguf()), bytes(path), settings):
                raise RuntimeError(f"llama.cpp could not write {path.name}")

        return self.kept(f"{FORMATS[kind]}.gguf", write)
