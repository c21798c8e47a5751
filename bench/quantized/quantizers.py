"""ONNX Runtime's quantisers, each from a float file and example inputs to a quantised file."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.tools.onnx_model_utils import make_input_shape_fixed

Inputs = dict[str, np.ndarray]


class OneExample(quantization.CalibrationDataReader):
    def __init__(self, inputs: Inputs) -> None:
        self.left = iter([inputs])

    def get_next(self) -> Inputs | None:
        return next(self.left, None)


def static(source: Path, target: Path, inputs: Inputs) -> None:
    """The QDQ form, at the inputs' sizes. The peers are fastest with unsigned activations."""
    model = onnx.load(source)
    for name, array in inputs.items():
        make_input_shape_fixed(model.graph, name, array.shape)
    onnx.save(model, target)
    quantization.quant_pre_process(target, target, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        target, target, OneExample(inputs), per_channel=True, activation_type=unsigned
    )


def dynamic(source: Path, target: Path, _inputs: Inputs) -> None:
    quantization.quantize_dynamic(source, target)


def four_bits(source: Path, target: Path, _inputs: Inputs, level: int | None = None) -> None:
    """At accuracy level 4, an engine may round a product's input to int8."""
    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=level
    )
    quantizer.process()
    onnx.save(quantizer.model.model, target)


QUANTIZERS: dict[str, Callable[[Path, Path, Inputs], None]] = {
    "qdq": static,
    "dynamic": dynamic,
    "int4": four_bits,
    "int4-level4": functools.partial(four_bits, level=4),
}
