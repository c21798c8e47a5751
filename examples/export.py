"""Exports a PyTorch model through TVM, as model.ir and weights.safetensors.

Import `export` for a model of your own. As a script it exports one of two pretrained models, which
it downloads from Hugging Face, to the current folder: python3 export.py resnet18

TVM's importer translates some operators wrongly without a message. So irc runs the export on the
example inputs, and the files are written only if its results are PyTorch's.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import safetensors.numpy
import safetensors.torch
import torch
from torch import nn
from torch.utils._pytree import tree_leaves
from tvm.relax.frontend import detach_params
from tvm.relax.frontend.torch import from_exported_program

MODULE, WEIGHTS = "model.ir", "weights.safetensors"
# The share of an element's magnitude, plus its tensor's usual one, by which it may differ.
TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-3, torch.float16: 5e-2, torch.bfloat16: 1e-1}


class ExportError(Exception):
    """The exported module would not do what the model does."""


def export(
    model: nn.Module,
    inputs: tuple[torch.Tensor, ...],
    symbolic: list[dict[int, torch.export.Dim]] | None = None,
    folder: Path = Path(),
) -> None:
    """`symbolic` gives, for each input, the axes whose length may differ from call to call."""
    with torch.no_grad(), tempfile.TemporaryDirectory(dir=folder) as name:
        draft = Path(name)
        program = torch.export.export(model.eval(), inputs, dynamic_shapes=symbolic)
        refuse_mutations(program)
        input_names = write_module(program, draft)
        results = run_module(draft, dict(zip(input_names, tree_leaves(inputs), strict=True)))
        compare(results, [leaf for leaf in tree_leaves(model(*inputs)) if leaf is not None])
        for file in (WEIGHTS, MODULE):
            (draft / file).replace(folder / file)


def refuse_mutations(program: torch.export.ExportedProgram) -> None:
    """The importer drops such updates, and the results of a first call would not show it."""
    outputs = program.run_decompositions({}).graph_signature.output_specs
    mutated = [f"'{output.target}'" for output in outputs if "MUTATION" in output.kind.name]
    if mutated:
        raise ExportError(
            f"the model mutates {', '.join(mutated)} in place, and the export would drop that "
            "update; take the old value as an input, and return the new one"
        )


def write_module(program: torch.export.ExportedProgram, folder: Path) -> list[str]:
    """Returns the names of the module's inputs."""
    module, weights = detach_params(from_exported_program(program, keep_params_as_input=True))
    names = [parameter.name for parameter in module["main"].params]
    input_count = int(module["main"].attrs["num_input"])
    arrays = [weight.numpy() for weight in weights.get("main", [])]
    safetensors.numpy.save_file(
        dict(zip(names[input_count:], arrays, strict=True)), folder / WEIGHTS
    )
    # Buffers, such as batch norm's statistics, are constants in the metadata.
    (folder / MODULE).write_text(module.script(show_meta=True))
    return names[:input_count]


def find_irc() -> str:
    build = Path(__file__).resolve().parents[1] / "build"
    irc = shutil.which("irc", path=os.pathsep.join([*os.get_exec_path(), str(build)]))
    if not irc:
        raise ExportError("irc checks the export, so it must be on the PATH")
    return os.path.abspath(irc)


def run_module(folder: Path, inputs: dict[str, torch.Tensor]) -> list[torch.Tensor]:
    given, produced = "inputs.safetensors", "results.safetensors"
    copies = {name: tensor.contiguous().clone() for name, tensor in inputs.items()}
    safetensors.torch.save_file(copies, folder / given)
    command = [find_irc(), "run", MODULE, "-i", WEIGHTS, "-i", given, "-o", produced]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ExportError(f"irc cannot run what TVM's importer made:\n{done.stderr}")
    results = safetensors.torch.load((folder / produced).read_bytes())
    return [results[f"out{i}"] for i in range(len(results))]


def compare(results: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    if len(results) != len(expected):
        raise ExportError(f"the export has {len(results)} results, but the model {len(expected)}")
    for i, (result, wanted) in enumerate(zip(results, map(torch.as_tensor, expected), strict=True)):
        tolerance = TOLERANCES.get(wanted.dtype, 0)
        # A median, since a mask's huge values would let anything pass beside a mean.
        usual = wanted[wanted.isfinite() & (wanted != 0)].double().abs().median().nan_to_num()
        try:
            torch.testing.assert_close(
                result, wanted, rtol=tolerance, atol=tolerance * usual.item(), equal_nan=True
            )
        except AssertionError as error:
            raise ExportError(
                f"result {i} differs from PyTorch's. TVM's importer is known to get "
                f"nearest-neighbour resizing and grid_sample wrong.\n{error}"
            ) from None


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
    export(Classifier(), (torch.randint(256, (1, 224, 224, 3), dtype=torch.uint8),))


def export_minilm() -> None:
    length = torch.export.Dim("length", max=512)
    export(Embedder(), (torch.randint(1000, 2000, (1, 16)),), [{1: length}])


if __name__ == "__main__":
    models: dict[str, Callable[[], None]] = {"resnet18": export_resnet18, "minilm": export_minilm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models)
    models[parser.parse_args().model]()
