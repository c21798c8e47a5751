"""Where a model's ONNX file comes from: Hugging Face, or one of PyTorch's two exporters."""

import logging
import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from torch import nn

from bench.engines import ONNX

Tensors = dict[str, torch.Tensor]


@dataclass
class Download:
    """results: inner values of the graph to give in place of its outputs."""

    repository: str
    file: str
    results: list[str] = field(default_factory=list)

    def write(self, path: Path, _example: Tensors) -> None:
        shutil.copyfile(hf_hub_download(self.repository, self.file), path)
        if self.results:
            model = onnx.load(path)
            del model.graph.output[:]
            model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, self.results))
            onnx.save(model, path)


@dataclass
class Export:
    """load: makes the module, whose `forward` takes the inputs in order.
    axes: the dynamic axes of the inputs whose names start with each key.
    dynamo: whether to use the exporter that is built on torch.export, or the one that traces.
    """

    load: Callable[[], nn.Module]
    axes: dict[str, dict[int, str]]
    outputs: list[str] | None = None
    dynamo: bool = False

    def axes_of(self, name: str) -> dict[int, str]:
        return next((axes for start, axes in self.axes.items() if name.startswith(start)), {})

    def write(self, path: Path, example: Tensors) -> None:
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        axes = {name: self.axes_of(name) for name in example}
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                Positional(self.load()).eval(),
                tuple(example.values()),
                path,
                input_names=list(example),
                output_names=self.outputs,
                dynamo=self.dynamo,
                dynamic_shapes=(tuple(axes.values()),) if self.dynamo else None,
                dynamic_axes=None if self.dynamo else axes,
                external_data=False,
                verbose=False,
            )


class Positional(nn.Module):
    """Gives every module one signature, which torch.export's dynamic shapes must mirror."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, *inputs: torch.Tensor) -> object:
        return self.net(*inputs)


@dataclass
class Model:
    """inputs: makes the inputs for some sizes.
    timed: the sizes to time the model at.
    other: the sizes to export it at. It is checked at both, so no size can be taken for fixed.
    mean_error: for a model that magnifies rounding, the mean error over the mean magnitude.
    """

    source: Download | Export
    inputs: Callable[..., Tensors]
    timed: tuple[int, ...]
    other: tuple[int, ...]
    mean_error: float | None = field(default=None, kw_only=True)

    def file(self, folder: Path) -> Path:
        """Writes the ONNX file, unless the folder has it."""
        path = folder / ONNX
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            torch.manual_seed(0)
            self.source.write(folder / f"partial-{ONNX}", self.inputs(*self.other))
            (folder / f"partial-{ONNX}").rename(path)
        return path

    def arrays(self, sizes: tuple[int, ...]) -> dict[str, np.ndarray]:
        torch.manual_seed(0)
        return {name: tensor.numpy() for name, tensor in self.inputs(*sizes).items()}
