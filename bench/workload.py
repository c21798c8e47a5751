"""A workload, and its export to the files that each engine reads."""

import contextlib
import copy
import hashlib
import inspect
import io
import logging
import shutil
import warnings
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import nn

from bench import engines


@dataclass
class Workload:
    """A PyTorch module with the inputs to time it on.

    inputs: the arguments of `forward`, in order. In TVMScript, a list `past` is past_0, past_1...
    symbolic: for an input, the axes that irc must not know the length of, and their names.
    source: TVMScript to compile in place of the module's export. Parameters are matched by name;
        the weight `fc.bias` is p_fc_bias.
    flops: the operations of one call, if its share of the FMA peak should be shown.
    tolerance: the error allowed, relative to each element plus the result's mean magnitude.
    via_onnx: whether irc compiles the same ONNX file as its peers, with the symbolic axes dynamic.
    """

    module: nn.Module
    inputs: dict[str, torch.Tensor | list[torch.Tensor]]
    symbolic: dict[str, dict[int, str]] = field(default_factory=dict)
    source: Path | None = None
    flops: float | None = None
    tolerance: float = 1e-3
    via_onnx: bool = False

    def flat_inputs(self) -> dict[str, torch.Tensor]:
        flat: dict[str, torch.Tensor] = {}
        for name, value in self.inputs.items():
            if isinstance(value, list):
                flat.update((f"{name}_{i}", item) for i, item in enumerate(value))
            else:
                flat[name] = value
        return flat

    def arrays(self) -> dict[str, np.ndarray]:
        """Every input and weight, under its name in TVMScript."""
        state = self.module.state_dict()
        weights = {"p_" + name.replace(".", "_").lower(): state[name] for name in state}
        return {name: value.numpy() for name, value in (self.flat_inputs() | weights).items()}


def fingerprint(workload: Workload) -> str:
    """Changes with anything that the exported files depend on."""
    digest = hashlib.sha256(repr((workload.module, workload.symbolic, workload.via_onnx)).encode())
    for kind in dict.fromkeys(type(part) for part in workload.module.modules()):
        digest.update(inspect.getsource(kind.forward).encode())
    digest.update(Path(__file__).read_bytes())
    for name, array in workload.arrays().items():
        digest.update(f"{name}{array.shape}".encode() + array.tobytes())
    digest.update((version("torch") + version("apache-tvm")).encode())
    return digest.hexdigest()


def with_buffers_as_parameters(module: nn.Module) -> nn.Module:
    """TVM's importer embeds buffers, such as batch norm's statistics, as constants."""
    module = copy.deepcopy(module)
    saved = module.state_dict()
    for path, buffer in list(module.named_buffers()):
        if path in saved and buffer.is_floating_point():
            owner, _, name = path.rpartition(".")
            setattr(module.get_submodule(owner), name, nn.Parameter(buffer))
    return module


def export_tvmscript(workload: Workload, path: Path) -> None:
    from tvm.relax.frontend import detach_params
    from tvm.relax.frontend.torch import from_exported_program

    names = {name for axes in workload.symbolic.values() for name in axes.values()}
    dimensions = {name: torch.export.Dim(name) for name in names}
    shapes = []
    for name, value in workload.inputs.items():
        axes = {axis: dimensions[key] for axis, key in workload.symbolic.get(name, {}).items()}
        shapes.append([axes] * len(value) if isinstance(value, list) else axes)
    module = with_buffers_as_parameters(workload.module)
    program = torch.export.export(module, tuple(workload.inputs.values()), dynamic_shapes=shapes)
    imported, _ = detach_params(from_exported_program(program, keep_params_as_input=True))
    path.write_text(imported.script(show_meta=True))


def export_onnx(workload: Workload, path: Path) -> None:
    """Unless irc reads it too, all shapes are fixed, which the peers are fastest on."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    torch.onnx.export(
        workload.module,
        tuple(workload.inputs.values()),
        path,
        input_names=list(workload.flat_inputs()),
        external_data=False,
        **({"dynamo": False, "dynamic_axes": workload.symbolic} if workload.via_onnx else {}),
    )


def export_pytorch(workload: Workload, path: Path) -> None:
    torch.save((workload.module, tuple(workload.inputs.values())), path)


def export_arrays(workload: Workload, path: Path) -> None:
    engines.save_arrays(path, workload.arrays())


EXPORTERS = {
    engines.TVMSCRIPT: export_tvmscript,
    engines.ONNX: export_onnx,
    engines.PYTORCH: export_pytorch,
    engines.ARRAYS: export_arrays,
}


def export(workload: Workload, folder: Path, files: set[str]) -> None:
    """Writes those of `files` that `folder` does not already have for this very workload."""
    workload.module.eval()
    stamp, expected = folder / "fingerprint", fingerprint(workload)
    if not stamp.exists() or stamp.read_text() != expected:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        stamp.write_text(expected)
    for name in sorted(files):
        if (folder / name).exists():
            continue
        partial = folder / f"partial-{name}"
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
            warnings.simplefilter("ignore")
            EXPORTERS[name](workload, partial)
        partial.rename(folder / name)
