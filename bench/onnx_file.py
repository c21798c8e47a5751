"""An ONNX file as a workload."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy

INPUTS = "inputs.safetensors"


@dataclass
class OnnxFile:
    """Its inputs are those of INPUTS in the same folder, or else made up.

    sizes: the named dimensions of made-up inputs. The others are 1.
    unquantized: for a quantised file, the results of the float model that it was made from.
    """

    path: Path
    sizes: dict[str, int]
    tolerance: float = 1e-3
    flops: float | None = None
    unquantized: list[np.ndarray] | None = None

    @property
    def name(self) -> str:
        return self.path.resolve().parent.name if self.path.stem == "model" else self.path.stem

    def arrays(self) -> dict[str, np.ndarray]:
        """The inputs, in the graph's order."""
        graph = onnx.load(self.path, load_external_data=False).graph
        weights = {tensor.name for tensor in graph.initializer}
        beside = self.path.with_name(INPUTS)
        given = safetensors.numpy.load_file(beside) if beside.exists() else {}
        return {
            value.name: given[value.name] if given else self.made_up(value.type.tensor_type)
            for value in graph.input
            if value.name not in weights
        }

    def made_up(self, kind: onnx.TypeProto.Tensor) -> np.ndarray:
        """Integers are 1, which suits a token, a mask and a length alike."""
        shape = [axis.dim_value or self.sizes.get(axis.dim_param, 1) for axis in kind.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        values = (
            np.random.default_rng(0).normal(size=shape) if dtype.kind == "f" else np.ones(shape)
        )
        return np.asarray(values, dtype)
