"""Times quantised files beside ONNX Runtime and OpenVINO. It takes the harness's options."""

import argparse
import functools
import logging
import os
import sys
from pathlib import Path

import safetensors.numpy

from bench import harness
from bench.engines import ONNX, run_onnxruntime
from bench.exports.catalog import MODELS
from bench.onnx_file import INPUTS, OnnxFile

IMAGE_MODELS = ("resnet50", "inception", "regnet", "ghostnet")
TEXT_MODELS, LENGTHS = ("minilm", "t5-encoder"), (12, 128)
TEXT_FORMS = ("dynamic", "int4", "int4-level4")


def quantized(exports: Path, name: str, form: str, sizes: tuple[int, ...]) -> OnnxFile:
    from bench.quantized.quantizers import QUANTIZERS

    model = MODELS[name]
    source, inputs = model.file(exports / name), model.arrays(sizes)
    path = exports / f"{name}-{form}" / ONNX
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        QUANTIZERS[form](source, path.with_stem("partial"), inputs)
        path.with_stem("partial").rename(path)
    safetensors.numpy.save_file(inputs, path.with_name(INPUTS))
    return OnnxFile(path, {}, unquantized=run_onnxruntime(source, inputs))


def main() -> int:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--exports", type=Path, default=harness.BUILD / "exports")
    options, others = parser.parse_known_args()
    make = functools.partial(functools.partial, quantized, options.exports.resolve())
    groups = {"qdq": {f"{n}-qdq": make(n, "qdq", MODELS[n].timed) for n in IMAGE_MODELS}}
    for form in TEXT_FORMS:
        groups[form] = {
            f"{name}-{form}-{length}": make(name, form, (1, length))
            for name in TEXT_MODELS
            for length in LENGTHS
        }
    return harness.main(groups, ["--peers=onnxruntime,openvino", *others])


sys.exit(main())
