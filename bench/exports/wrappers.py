"""Calls Hugging Face's models with plain tensors, which is all that an ONNX file can take."""

import torch
import transformers
from torch import nn

from examples.export_decoder import cache_of, load, tensors_of


class Fields(nn.Module):
    """Passes the inputs as keywords, and returns some fields of the result."""

    def __init__(self, net: nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.net, self.inputs, self.outputs = net, inputs, outputs

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.net(**dict(zip(self.inputs, inputs, strict=True)))
        return tuple(result[name] for name in self.outputs)


class CachedDecoder(nn.Module):
    """A language model, from new tokens and the cache to logits and the longer cache."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.net = load(name)

    def forward(
        self, tokens: torch.Tensor, mask: torch.Tensor, places: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        result = self.net(tokens, mask, places, past_key_values=cache_of(past), use_cache=True)
        return result.logits, *tensors_of(result.past_key_values)


class CachedCrossDecoder(nn.Module):
    """The decoder of an encoder-decoder model. The first half of `past` is its own cache, and the
    second the keys and values of the encoder's result."""

    def __init__(self, net: transformers.PreTrainedModel) -> None:
        super().__init__()
        self.net = net

    def forward(self, tokens: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        own, crossed = past[: len(past) // 2], past[len(past) // 2 :]
        cache = transformers.EncoderDecoderCache(cache_of(own), cache_of(crossed))
        # With a full cache, only the shape of the encoder's result is read.
        encoded = crossed[0].transpose(1, 2).flatten(2)
        result = self.net(
            decoder_input_ids=tokens,
            encoder_outputs=(encoded,),
            past_key_values=cache,
            use_cache=True,
        )
        return result.logits, *tensors_of(cache.self_attention_cache)
