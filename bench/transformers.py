"""Transformers, written from their papers' descriptions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.networks import Residual

HEAD_WIDTH = 64


def by_head(x: Tensor) -> Tensor:
    return x.reshape(x.shape[0], -1, x.shape[-1] // HEAD_WIDTH, HEAD_WIDTH).permute(0, 2, 1, 3)


def by_token(x: Tensor) -> Tensor:
    return x.permute(0, 2, 1, 3).reshape(x.shape[0], -1, x.shape[1] * HEAD_WIDTH)


class SelfAttention(nn.Module):
    def __init__(self, width: int, is_causal: bool = False) -> None:
        super().__init__()
        self.is_causal = is_causal
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (by_head(projection(x)) for projection in self.projections)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=self.is_causal)
        return self.output(by_token(mixed))


def feed_forward(width: int) -> list[nn.Module]:
    return [nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]


class Bert(nn.Module):
    """With the head that scores each word at each position."""

    def __init__(self, words: int, width: int, depth: int) -> None:
        super().__init__()
        self.embedding, self.positions = nn.Embedding(words, width), nn.Embedding(512, width)
        layers: list[nn.Module] = [nn.LayerNorm(width)]
        for _ in range(depth):
            layers += [Residual([SelfAttention(width)]), nn.LayerNorm(width)]
            layers += [Residual(feed_forward(width)), nn.LayerNorm(width)]
        head = [nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width), nn.Linear(width, words)]
        self.layers = nn.Sequential(*layers, *head)

    def forward(self, tokens: Tensor, places: Tensor) -> Tensor:
        return self.layers(self.embedding(tokens) + self.positions(places))


class RootMeanSquareNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * self.gain


class CachedAttention(nn.Module):
    """One new token against a cache, with rotary positions and `sharing` queries to each key."""

    def __init__(self, width: int, sharing: int) -> None:
        super().__init__()
        self.sharing = sharing
        widths = (width, width // sharing, width // sharing)
        self.projections = nn.ModuleList(nn.Linear(width, each, bias=False) for each in widths)
        self.output = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, turn: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
        def rotated(heads: Tensor) -> Tensor:
            low, high = heads.chunk(2, -1)
            return heads * turn[0] + torch.cat([-high, low], -1) * turn[1]

        def shared(cache: Tensor, new: Tensor) -> Tensor:
            heads = torch.cat([cache, new], 2)[:, :, None]
            return heads.expand(-1, -1, self.sharing, -1, -1).flatten(1, 2)

        query, key, value = (by_head(projection(x)) for projection in self.projections)
        key = rotated(key)
        mixed = functional.scaled_dot_product_attention(
            rotated(query), shared(keys, key), shared(values, value)
        )
        return [self.output(by_token(mixed)), key, value]


class GatedFeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate, self.up = nn.Linear(width, hidden, False), nn.Linear(width, hidden, False)
        self.down = nn.Linear(hidden, width, False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(functional.silu(self.gate(x)) * self.up(x))


class LlamaStep(nn.Module):
    """Decodes one token. Returns its scores, and what each layer adds to its cache."""

    def __init__(self, words: int, width: int, sharing: int, depth: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.norms = nn.ModuleList(RootMeanSquareNorm(width) for _ in range(depth))
        self.attentions = nn.ModuleList(CachedAttention(width, sharing) for _ in range(depth))
        self.mixers = nn.ModuleList(
            Residual([RootMeanSquareNorm(width), GatedFeedForward(width, 11 * width // 4)])
            for _ in range(depth)
        )
        self.head = nn.Sequential(RootMeanSquareNorm(width), nn.Linear(width, words, bias=False))

    def forward(
        self, token: Tensor, turn: Tensor, keys: list[Tensor], values: list[Tensor]
    ) -> tuple[Tensor, ...]:
        x, added = self.embedding(token), []
        for i, attention in enumerate(self.attentions):
            change, *entries = attention(self.norms[i](x), turn, keys[i], values[i])
            x = self.mixers[i](x + change)
            added += entries
        return self.head(x), *added
