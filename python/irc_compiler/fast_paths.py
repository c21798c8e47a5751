"""What nn.MultiheadAttention and nn.TransformerEncoderLayer call for inference, in plain operators.

PyTorch's exporter cannot write those two fused functions, but torch.compile traces them.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

PADDING_MASK = 1  # Its axes are the batch and the keys. The other kinds broadcast to the scores.


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_kind: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    parts = zip([query, key, value], weight.split(width), bias.split(width), strict=True)
    q, k, v = (
        functional.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts
    )
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = (mask[:, None, None] if mask_kind == PADDING_MASK else mask).bool()
        scores = scores.masked_fill(hidden, -torch.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, None if not needs_weights else weights.mean(1) if averages_weights else weights


def encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (uses_gelu, norms_first, epsilon), rest = rest[:4], rest[4:7], rest[7:]
    norm1, norm2, linear1, linear2, (mask, mask_kind) = (rest[i : i + 2] for i in range(0, 10, 2))
    activation = functional.gelu if uses_gelu else functional.relu

    def attend(x: Tensor) -> Tensor:
        settings: Any = (*projections, mask, False, False, mask_kind)
        return attention(x, x, x, width, heads, *settings)[0]

    def feed(x: Tensor) -> Tensor:
        return functional.linear(activation(functional.linear(x, *linear1)), *linear2)

    for step, (scale, shift) in [(attend, norm1), (feed, norm2)]:
        if norms_first:
            x = x + step(functional.layer_norm(x, [width], scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + step(x), [width], scale, shift, epsilon)
    return x


def replace_fast_paths(graph: torch.fx.GraphModule) -> None:
    plain: dict[Any, Any] = {
        torch._native_multi_head_attention: attention,
        torch._transformer_encoder_layer_fwd: encoder_layer,
    }
    for node in graph.graph.nodes:
        node.target = plain.get(node.target, node.target)
    graph.recompile()
