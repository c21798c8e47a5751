"""The installed irc_compiler package with PyTorch: its tensors, its modules and torch.compile."""

import os
import tempfile
import unittest
import warnings
from unittest import mock

import torch
from torch import nn
from torch.testing import assert_close

import irc_compiler
from irc_compiler import CompileError, CompileWarning, backend


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(8, 12), nn.BatchNorm1d(4)
        nn.init.uniform_(self.norm.running_mean)
        self.eval()

    def forward(self, x, shift=None):
        q, k, v = self.linear(x if shift is None else x + shift)[:, None].chunk(3, -1)
        y = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.norm(y.reshape(x.shape[0] * x.shape[1], 4)), y.argmax(-1)


class TorchTest(unittest.TestCase):
    def setUp(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        self.enterContext(mock.patch.dict(os.environ, IRC_CACHE=folder))
        self.enterContext(warnings.catch_warnings(action="error", category=CompileWarning))
        self.enterContext(torch.no_grad())
        self.compiled = self.enterContext(
            mock.patch.object(backend, "compile", wraps=backend.compile)
        )
        torch.compiler.reset()
        torch.manual_seed(0)

    def test_a_module_with_dynamic_axes(self):
        block, axes = Block(), {"x": {0: "batch", 1: "length"}}
        model = irc_compiler.compile(block, [torch.randn(2, 3, 8)], dynamic_axes=axes)
        self.assertEqual(model.inputs[0].description, "x: float32 (batch, length, 8)")
        x = torch.randn(5, 1, 16, requires_grad=True)[..., ::2]
        assert_close(model(x=x), block(x))
        assert_close(model(x.detach().numpy())[0], block(x)[0].numpy())
        with self.assertRaisesRegex(ValueError, "size 0 or 1"):
            irc_compiler.compile(block, [x], dynamic_axes=axes)

    def test_a_module_is_not_changed_in_meaning(self):
        x = torch.randn(3, 4)
        for error, module in {"in place": nn.BatchNorm1d(4), "for training": nn.Dropout()}.items():
            self.assertRaisesRegex(CompileError, error, irc_compiler.compile, module, [x])

    def test_the_backend_serves_every_size(self):
        block = Block()
        fast = torch.compile(block, backend="irc", options={"threads": 1})
        for batch, length in [(2, 3), (4, 5), (7, 2)]:
            x, shift = torch.randn(2, batch, length, 8)
            assert_close(fast(x, shift), block(x, shift))
        self.assertEqual(self.compiled.call_count, 2)

    def test_the_backend_follows_the_weights(self):
        blocks, x = [Block(), Block()], torch.randn(2, 3, 8)
        for change in [
            lambda block: None,
            lambda block: block.linear.weight[3, 1].add_(1),
            lambda block: block.linear.weight.data.mul_(2),
            lambda block: block.norm.running_mean.add_(1),
            lambda block: block.load_state_dict(Block().state_dict(), assign=True),
        ]:
            for block in blocks:
                change(block)
                assert_close(torch.compile(block, backend="irc")(x), block(x))
        self.assertEqual(self.compiled.call_count, 1)

    def test_the_backend_takes_the_fast_paths_of_attention(self):
        layers = nn.ModuleList(
            nn.TransformerEncoderLayer(8, 2, 16, 0, name, batch_first=True, norm_first=is_first)
            for name, is_first in [("relu", False), ("gelu", True)]
        ).eval()
        for weight in layers.parameters():
            nn.init.normal_(weight, std=0.5)

        def function(x, padding, later):
            x = layers[1](layers[0](x, src_key_padding_mask=padding), src_mask=later)
            return layers[0].self_attn(x, x, x, key_padding_mask=padding, attn_mask=later)

        later = torch.ones(3, 3, dtype=torch.bool).triu(1)
        given = torch.randn(2, 3, 8), later[1:], later
        assert_close(torch.compile(function, backend="irc")(*given), function(*given))

    def test_integers_and_sizes_cross_the_backend(self):
        def function(x, count):
            return x[:count] * count, x.shape[0] + 1, x.chunk(2)

        fast = torch.compile(function, backend="irc", dynamic=True)
        for x, count in [(torch.randn(5), 2), (torch.randn(7), 3)]:
            assert_close(fast(x, count), function(x, count))

    def test_other_graphs_run_in_pytorch(self):
        linear = nn.Linear(3, 3)
        for reason, function in {
            "random": lambda x: x + torch.rand_like(x),
            "in place": lambda x: x.add_(1) * 2,
            "cannot export": lambda x: torch.linalg.eigvalsh(x),
            "complex": lambda x: torch.fft.rfft(x),
            "as_strided": lambda x: x.t().as_strided((2, 2), (1, 2)) + 1,
            "gradients": torch.enable_grad()(lambda x: linear(x)),
        }.items():
            outcomes = []
            with warnings.catch_warnings(record=True, action="always") as caught:
                for call in [function, torch.compile(function, backend="irc")]:
                    torch.manual_seed(0)
                    x = torch.eye(3)
                    outcomes.append([call(x), call(x), x])
            assert_close(*outcomes)
            (warning,) = [found for found in caught if found.category is CompileWarning]
            self.assertIn(reason, str(warning.message))


if __name__ == "__main__":
    unittest.main()
