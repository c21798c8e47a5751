"""Exports a PyTorch model through TVM, as model.ir and weights.safetensors.

Import `export` for a model of your own. As a script it exports one of two pretrained models, which
it downloads from Hugging Face, to the current folder: python3 export.py resnet18
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.numpy import save_file
from torch import nn
from tvm.relax.frontend import detach_params
from tvm.relax.frontend.torch import from_exported_program


def export(
    model: nn.Module,
    inputs: tuple[torch.Tensor, ...],
    symbolic: list[dict[int, torch.export.Dim]] | None = None,
    folder: Path = Path(),
) -> None:
    """`symbolic` gives, for each input, the axes whose length may differ from call to call."""
    with torch.no_grad():
        program = torch.export.export(model.eval(), inputs, dynamic_shapes=symbolic)
        imported = from_exported_program(program, keep_params_as_input=True)
    module, weights = detach_params(imported)
    parameters = module["main"].params[len(inputs) :]
    arrays = {
        parameter.name: weight.numpy()
        for parameter, weight in zip(parameters, weights["main"], strict=True)
    }
    save_file(arrays, folder / "weights.safetensors")
    # Buffers, such as batch norm's statistics, are constants in the metadata.
    (folder / "model.ir").write_text(module.script(show_meta=True))


class Classifier(nn.Module):
    """ResNet-18, from the bytes of a 224x224 RGB image to ImageNet's 1,000 logits."""

    def __init__(self) -> None:
        import timm.data

        super().__init__()
        self.net = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)
        scaling = timm.data.resolve_model_data_config(self.net)
        self.mean = nn.Buffer(255 * torch.tensor(scaling["mean"]))
        self.std = nn.Buffer(255 * torch.tensor(scaling["std"]))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.net(((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2))


class Embedder(nn.Module):
    """MiniLM, from the tokens of a sentence to a unit vector of 384 numbers."""

    NAME = "sentence-transformers/all-MiniLM-L6-v2"

    def __init__(self) -> None:
        from transformers import AutoModel

        super().__init__()
        self.net = AutoModel.from_pretrained(self.NAME)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(self.net(tokens).last_hidden_state.mean(dim=1))


def export_resnet18() -> None:
    export(Classifier(), (torch.zeros(1, 224, 224, 3, dtype=torch.uint8),))


def export_minilm() -> None:
    length = torch.export.Dim("length", max=512)
    export(Embedder(), (torch.ones(1, 16, dtype=torch.int64),), [{1: length}])


if __name__ == "__main__":
    models: dict[str, Callable[[], None]] = {"resnet18": export_resnet18, "minilm": export_minilm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models)
    models[parser.parse_args().model]()
