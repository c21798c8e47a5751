"""PyTorch's side of the large cases that have a source of their own."""

from torch import Tensor, nn
from torch.nn import functional


class Attention(nn.Module):
    """Its tensors are (batch, token, head, width), as those of R.nn.attention are."""

    def __init__(self, is_causal: bool) -> None:
        super().__init__()
        self.is_causal = is_causal

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        is_grouped = q.shape[2] != k.shape[2]
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return functional.scaled_dot_product_attention(
            q, k, v, is_causal=self.is_causal, enable_gqa=is_grouped
        ).transpose(1, 2)


class Convolution(nn.Module):
    """A padded convolution and a ReLU. Channels are last, which cuDNN is fastest on."""

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        x, w = x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)
        return functional.conv2d(x, w, padding="same").relu().permute(0, 2, 3, 1)
