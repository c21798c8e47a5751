"""Shows that examples/export.py refuses the models that TVM's importer gets wrong.

irc must be on the PATH.
"""

import sys
import tempfile
import unittest
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
from export import ExportError, export  # noqa: E402

torch.manual_seed(0)
IMAGE = torch.randn(1, 2, 4, 6)


class Function(nn.Module):
    """Runs `function` on the module, which has one buffer, and on the inputs."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.total = nn.Buffer(torch.zeros(4, 6))

    def forward(self, *inputs):
        return self.function(self, *inputs)


def reassign(module, x):
    module.total = module.total + x[0, 0]
    return x


def update_temporary(_, x):
    y = x * 2
    y[:, 0] += 1
    return {"y": y, "others": (x > 0, x.half())}


class Export(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def files(self):
        return sorted(path.name for path in self.folder.iterdir())

    def assert_refused(self, message, function, *inputs):
        with self.assertRaisesRegex(ExportError, message):
            export(Function(function), inputs, folder=self.folder)
        self.assertEqual(self.files(), [])

    def test_network(self):
        model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(inplace=True))
        export(model, (torch.randn(2, 2, 4, 6),), [{0: torch.export.Dim("n")}], self.folder)
        self.assertEqual(self.files(), ["model.ir", "weights.safetensors"])

    def test_updated_temporary(self):
        export(Function(update_temporary), (IMAGE,), folder=self.folder)
        self.assertEqual(self.files(), ["model.ir", "weights.safetensors"])

    def test_updated_buffer(self):
        self.assert_refused("mutates 'total'", lambda m, x: x + m.total.add_(1), IMAGE)
        self.assert_refused("mutates 'total'", lambda m, x: m.total[1].copy_(x[0, 0, 0]) * 2, IMAGE)
        self.assert_refused("mutates 'total'", reassign, IMAGE)

    def test_updated_input(self):
        self.assert_refused("mutates 'inputs_0'", lambda _, x: x.add_(1) * 2, IMAGE.clone())

    def test_nearest_resizing(self):
        self.assert_refused("differs", lambda _, x: functional.interpolate(x, size=(7, 9)), IMAGE)

    def test_grid_sample(self):
        def sample(_, x, grid):
            return functional.grid_sample(x, grid, align_corners=False)

        self.assert_refused("differs", sample, IMAGE, torch.rand(1, 2, 2, 2) * 2 - 1)
        self.assert_refused("cannot run", sample, IMAGE, torch.rand(1, 3, 5, 2) * 2 - 1)

    def test_earlier_files_stay(self):
        (self.folder / "model.ir").write_text("earlier")
        with self.assertRaises(ExportError):
            export(nn.Upsample(size=(7, 9)), (IMAGE,), folder=self.folder)
        self.assertEqual(self.files(), ["model.ir"])
        self.assertEqual((self.folder / "model.ir").read_text(), "earlier")


if __name__ == "__main__":
    unittest.main()
