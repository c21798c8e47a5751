"""Times torch.compile with irc and with Inductor, on pretrained models from Hugging Face.

Each backend compiles in a new process, with an empty cache unless --cache names one. The package
irc_compiler must be installed.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

MODELS = {
    "resnet18": "timm/resnet18.a1_in1k",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "dinov2": "facebook/dinov2-small",
    "distilgpt2": "distilbert/distilgpt2",
    "t5": "google-t5/t5-small",
    "whisper": "openai/whisper-tiny",
}
CALLS = 10


def load(name: str) -> tuple[Any, dict[str, Any]]:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    tokens, image = torch.randint(1000, 5000, (1, 128)), torch.randn(1, 3, 224, 224)
    inputs = {
        "resnet18": {"pixel_values": image},
        "dinov2": {"pixel_values": image},
        "t5": {"input_ids": tokens, "decoder_input_ids": tokens[:, :16].clone()},
        "whisper": {"input_features": torch.randn(1, 80, 3000)},
    }
    model = transformers.AutoModel.from_pretrained(MODELS[name]).eval()
    return model.encoder if name == "whisper" else model, inputs.get(name, {"input_ids": tokens})


def measure(name: str, backend: str) -> str:
    import torch

    warnings.filterwarnings("error", "irc leaves a graph")
    model, inputs = load(name)
    with torch.no_grad():
        expected = model(**inputs)[0]
        started, used = time.perf_counter(), sum(os.times()[:4])
        compiled = torch.compile(model, backend=backend)
        result = compiled(**inputs)[0]
        seconds, used = time.perf_counter() - started, sum(os.times()[:4]) - used
        call = min(timeit.repeat(lambda: compiled(**inputs), number=1, repeat=CALLS))
    error = (result - expected).abs().max() / expected.abs().max()
    return f"{name:11}{backend:9}{seconds:10.1f}{used:7.1f}{call * 1e3:9.2f}{error:9.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--threads", default="1")
    parser.add_argument("--cache", help="a folder that keeps what both backends compile")
    arguments = parser.parse_args()
    # Inductor then compiles in children that end, whose processor time can be counted.
    os.environ.update(OMP_NUM_THREADS=arguments.threads, TORCHINDUCTOR_COMPILE_THREADS="1")
    print("model      backend   compile s  cpu s  call ms    error")
    for name in arguments.models or MODELS:
        for backend in ["irc", "inductor"]:
            fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            with tempfile.TemporaryDirectory() as empty, fresh:
                cache = arguments.cache or empty
                os.environ.update(IRC_CACHE=cache, TORCHINDUCTOR_CACHE_DIR=cache)
                print(fresh.submit(measure, name, backend).result(), flush=True)


if __name__ == "__main__":
    main()
