"""Exports a language model from Hugging Face as decoder.onnx, in the current folder.

The file takes `tokens` and the cache `past.*`. It gives the scores of the next token, and the
longer cache `present.*`. generate.c calls it.
"""

import argparse
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from torch import nn

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def cache_of(tensors: Sequence[torch.Tensor]) -> transformers.DynamicCache:
    """The tensors are each layer's keys, then its values."""
    cache = transformers.DynamicCache()
    for keys, values in zip(tensors[::2], tensors[1::2], strict=True):
        layer = transformers.cache_utils.DynamicLayer()
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
        cache.layers.append(layer)
    return cache


def tensors_of(cache: transformers.DynamicCache) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def load(name: str) -> transformers.PreTrainedModel:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


class NextToken(nn.Module):
    def __init__(self, net: transformers.PreTrainedModel) -> None:
        super().__init__()
        self.net = net

    def forward(self, tokens: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
        result = self.net(tokens, past_key_values=cache_of(past), logits_to_keep=1)
        return [result.logits[:, 0], *tensors_of(result.past_key_values)]


def export(net: transformers.PreTrainedModel, path: Path) -> None:
    """The weights go to a second file, since one ONNX file holds at most 2 GB."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        past = tensors_of(net(torch.arange(7)[None]).past_key_values)
        torch.onnx.export(
            NextToken(net).eval(),
            (torch.arange(5)[None], past),
            path,
            input_names=["tokens", *(f"past.{i}" for i in range(len(past)))],
            output_names=["scores", *(f"present.{i}" for i in range(len(past)))],
            dynamic_shapes=({1: "length"}, [{2: "past"}] * len(past)),
            external_data=True,
            verbose=False,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT)
    export(load(parser.parse_args().model), Path("decoder.onnx"))
