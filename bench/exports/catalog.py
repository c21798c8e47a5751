"""The real models, by name. A name that ends in -dynamo comes from PyTorch's newer exporter."""

import dataclasses
import functools

import timm
import torch
import torchvision
import transformers
from torch import nn

from bench.exports.sources import Download, Export, Model, Tensors
from bench.exports.wrappers import CachedCrossDecoder, CachedDecoder, Fields

MINILM, WHISPER, T5 = "Xenova/all-MiniLM-L6-v2", "openai/whisper-tiny", "google-t5/t5-small"
Pretrained = type[transformers.PreTrainedModel]
# Its vocoder takes the phase of a spectrum that is mostly rounding noise, so no two engines agree
# on the sound. These are the vocoder's inputs: the features and the pitch.
KOKORO_RESULTS = [f"/decoder/decoder/generator/{op}_output_0" for op in ("LeakyRelu", "Transpose")]
HEAD_SIZE = 64
TEXT = {0: "batch", 1: "length"}
IMAGE = {0: "batch", 2: "height", 3: "width"}


def tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(1000, 20000, (batch, length))


def mask(batch: int, length: int) -> torch.Tensor:
    """Each row after the first ends with more padding."""
    return (torch.arange(length) < length - torch.arange(batch)[:, None]).long()


def text(batch: int, length: int) -> Tensors:
    return {"input_ids": tokens(batch, length), "attention_mask": mask(batch, length)}


def sentences(batch: int, length: int) -> Tensors:
    return text(batch, length) | {"token_type_ids": torch.zeros(batch, length).long()}


def image(batch: int, height: int, width: int) -> Tensors:
    return {"image": torch.randn(batch, 3, height, width)}


def cache_names(prefix: str, layers: int) -> list[str]:
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]


def cache(prefix: str, layers: int, *shape: int) -> Tensors:
    return {name: torch.randn(*shape, HEAD_SIZE) / 2 for name in cache_names(prefix, layers)}


def smollm2_inputs(batch: int, length: int, past: int) -> Tensors:
    return {
        "input_ids": tokens(batch, length),
        "attention_mask": torch.ones(batch, past + length).long(),
        "position_ids": torch.arange(past, past + length).repeat(batch, 1),
    } | cache("past", 30, batch, 3, past)


def cross_decoder(kind: Pretrained, name: str, layers: int, heads: int, encoded: int) -> Model:
    def inputs(batch: int, length: int, past: int, encoded: int) -> Tensors:
        own = cache("past", layers, batch, heads, past)
        crossed = cache("cross", layers, batch, heads, encoded)
        return {"input_ids": tokens(batch, length)} | own | crossed

    source = Export(
        lambda: CachedCrossDecoder(kind.from_pretrained(name)),
        {"input_ids": TEXT, "past": {0: "batch", 2: "past"}, "cross": {0: "batch", 2: "encoded"}},
        ["logits", *cache_names("present", layers)],
    )
    return Model(source, inputs, (1, 1, 40, encoded), (2, 3, 7, 21))


def piper_inputs(length: int) -> Tensors:
    """The first and last scales are those of the noise."""
    return {
        "input": torch.randint(1, 120, (1, length)),
        "input_lengths": torch.tensor([length]),
        "scales": torch.tensor([0.0, 1.0, 0.0]),
    }


def kokoro_inputs(length: int) -> Tensors:
    return {
        "input_ids": torch.randint(1, 150, (1, length)),
        "style": torch.randn(1, 256) / 8,
        "speed": torch.ones(1),
    }


def calibrated(net: nn.Module, size: int) -> nn.Module:
    """Random weights need true statistics in their batch norms, or the activations vanish."""
    for part in net.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.momentum = 1.0
            nn.init.uniform_(part.weight, 0.5, 1)
    with torch.no_grad():
        net.train()(torch.randn(2, 3, size, size))
    return net


def from_timm(name: str, size: int = 224, is_any_size: bool = True) -> Model:
    source = Export(
        lambda: calibrated(timm.create_model(name), size),
        {"image": IMAGE if is_any_size else {0: "batch"}},
    )
    return Model(source, image, (1, size, size), (2, 160, 192) if is_any_size else (2, size, size))


def segmenter(name: str) -> Model:
    def load() -> nn.Module:
        net = torchvision.models.get_model(name, weights_backbone=None)
        return Fields(calibrated(net, 224), ["input"], ["out"])

    return Model(Export(load, {"image": IMAGE}), image, (1, 320, 320), (2, 160, 192))


def from_torchvision(name: str) -> Model:
    source = Export(lambda: calibrated(torchvision.models.get_model(name), 224), {"image": IMAGE})
    return Model(source, image, (1, 224, 224), (2, 160, 192))


def pretrained(kind: Pretrained, name: str, inputs: list[str], outputs: list[str]) -> nn.Module:
    return Fields(kind.from_pretrained(name), inputs, outputs)


def whisper_encoder() -> nn.Module:
    encoder = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    return Fields(encoder, ["input_features"], ["last_hidden_state"])


def text_encoder(kind: Pretrained, name: str) -> Model:
    fields = (["input_ids", "attention_mask"], ["last_hidden_state"])
    source = Export(functools.partial(pretrained, kind, name, *fields), {"": TEXT})
    return Model(source, text, (1, 128), (3, 19))


def detr() -> nn.Module:
    kind, name = transformers.DetrForObjectDetection, "facebook/detr-resnet-50"
    return pretrained(kind, name, ["pixel_values"], ["logits", "pred_boxes"])


def with_dynamo(model: Model) -> Model:
    assert isinstance(model.source, Export)
    return dataclasses.replace(model, source=dataclasses.replace(model.source, dynamo=True))


MODELS = {
    "minilm": Model(Download(MINILM, "onnx/model.onnx"), sentences, (1, 128), (3, 19)),
    "minilm-quantized": Model(
        Download(MINILM, "onnx/model_quantized.onnx"), sentences, (1, 128), (3, 19), mean_error=0.1
    ),
    "piper": Model(
        Download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        piper_inputs,
        (60,),
        (17,),
        # Single samples differ by 0.002 even between ONNX Runtime's levels of optimisation.
        mean_error=2e-4,
    ),
    "kokoro": Model(
        Download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", KOKORO_RESULTS),
        kokoro_inputs,
        (20,),
        (9,),
    ),
    "smollm2": Model(
        Export(
            lambda: CachedDecoder("HuggingFaceTB/SmolLM2-135M-Instruct"),
            {"attention_mask": {0: "batch", 1: "total"}, "past": {0: "batch", 2: "past"}, "": TEXT},
            ["logits", *cache_names("present", 30)],
        ),
        smollm2_inputs,
        (1, 1, 128),
        (2, 5, 7),
    ),
    "whisper-encoder": Model(
        Export(whisper_encoder, {"features": {0: "batch"}}),
        lambda batch: {"features": torch.randn(batch, 80, 3000) / 2},
        (1,),
        (2,),
    ),
    "whisper-decoder": cross_decoder(
        transformers.WhisperForConditionalGeneration, WHISPER, 4, 6, 1500
    ),
    "t5-encoder": text_encoder(transformers.T5EncoderModel, T5),
    "t5-decoder": cross_decoder(transformers.T5ForConditionalGeneration, T5, 6, 8, 128),
    "detr": Model(Export(detr, {"image": IMAGE}), image, (1, 480, 640), (2, 160, 192)),
    "resnet50": Model(
        Export(
            lambda: timm.create_model("hf-hub:timm/resnet50.a1_in1k", pretrained=True),
            {"image": IMAGE},
        ),
        image,
        (1, 224, 224),
        (2, 160, 192),
    ),
    "densenet": from_torchvision("densenet121"),
    "shufflenet": from_torchvision("shufflenet_v2_x1_0"),
    "regnet": from_torchvision("regnet_y_800mf"),
    "lraspp": segmenter("lraspp_mobilenet_v3_large"),
    "ghostnet": from_timm("ghostnet_100"),
    "inception": from_timm("inception_v3", 299),
    "res2net": from_timm("res2net50_48w_2s"),
    "poolformer": from_timm("poolformer_s12"),
    "swin": from_timm("swin_tiny_patch4_window7_224", is_any_size=False),
    "mobilevit": from_timm("mobilevit_xs", 256, is_any_size=False),
    "mixer": from_timm("mixer_s16_224", is_any_size=False),
    "levit": from_timm("levit_128s", is_any_size=False),
}
MODELS |= {
    f"{name}-dynamo": with_dynamo(MODELS[name])
    for name in ("smollm2", "whisper-encoder", "whisper-decoder", "t5-encoder", "swin", "resnet50")
}
