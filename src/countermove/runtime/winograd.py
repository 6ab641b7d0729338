"""3×3 convolution with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (2016).

A 6×6 tile d of the input gives the 4×4 outputs Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A for the kernel g.
Summed over channels, the ⊙ is 36 matrix products.
"""

from math import ceil

import torch
import torch.nn.functional as F
from torch import Tensor

_POINTS = 0, 1, -1, 1 / 2, -2  # With infinity. Reciprocal pairs keep the rounding small
_CHANNELS = 64, 640  # Fewer don't repay the transforms, and more take too much memory
_FEWEST_TILES, _TILES_AT_ONCE = 16, 128
# Wider vectors speed up oneDNN's direct kernels, and maybe not the matrix products
_NARROW_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX2"


def _evaluation(terms: int) -> Tensor:
    """From a polynomial's coefficients to its values at the points."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms).to(finite)[-1:]])


_AT, _G, _BT = (
    matrix.float().contiguous()
    for matrix in (_evaluation(4).T, _evaluation(3), _evaluation(6).inverse().T)
)


def repays(weight: Tensor, x: Tensor) -> bool:
    """Whether this is faster than a direct convolution of `x`, with a stride of 1."""
    if not _NARROW_VECTORS or weight.dtype != torch.float32 or weight.shape[2:] != (3, 3):
        return False
    count, _, height, width = x.shape
    tiles, (fewest, most) = ceil(height / 4) * ceil(width / 4), _CHANNELS
    filled = height * width >= 0.75 * 16 * tiles
    wide = all(fewest <= channels <= most for channels in weight.shape[:2])
    return wide and filled and count * tiles >= _FEWEST_TILES


def transformed(weight: Tensor) -> Tensor:
    """G g Gᵀ, as 36 matrices from the input channels to the output channels."""
    return _on_both_axes(_G, weight.permute(2, 3, 1, 0)).view(36, weight.shape[1], -1)


def convolve(x: Tensor, kernels: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    """With a padding of 1, in channels-last. `kernels` are `transformed` weights."""
    return _by_tiles(x, _BT, kernels, _AT, bias, relu)


def backward(gradient: Tensor, kernels: Tensor) -> Tensor:
    """A convolution with mirrored weights. Mirroring the tiles instead lets it share `kernels`."""
    return _by_tiles(gradient, _BT.flip(1), kernels.mT, _AT.flip(0), None, False)


def _by_tiles(
    x: Tensor, bt: Tensor, kernels: Tensor, at: Tensor, bias: Tensor | None, relu: bool
) -> Tensor:
    (count, channels, height, width), outputs = x.shape, kernels.shape[2]
    rows, columns = ceil(height / 4), ceil(width / 4)
    margins = 0, 0, 1, 4 * columns - width + 1, 1, 4 * rows - height + 1
    y = x.new_empty(count, rows, 4, columns, 4, outputs)
    groups = max(count * rows * columns // _TILES_AT_ONCE, 1)  # So that each stays in the cache
    for images, out in zip(x.permute(0, 2, 3, 1).chunk(groups), y.chunk(groups), strict=True):
        tiles = F.pad(images, margins).unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
        products = _on_both_axes(bt, tiles).view(36, -1, channels).bmm(kernels)
        if bias is not None:
            products[7] += bias  # At the point (1, 1), whose weight is 1 in every output
        blocks = _on_both_axes(at, products.view(6, 6, -1)).view(4, 4, -1, rows, columns, outputs)
        out.copy_((blocks.relu_() if relu else blocks).permute(2, 3, 0, 4, 1, 5))
    y = y.view(count, 4 * rows, 4 * columns, outputs)[:, :height, :width].permute(0, 3, 1, 2)
    # Autograd lets nobody write to a custom function's result that is a view.
    return y.contiguous(memory_format=torch.channels_last).detach()


def _on_both_axes(matrix: Tensor, tiles: Tensor) -> Tensor:
    """M t Mᵀ for each tile t, whose axes are the first two."""
    after, before = matrix.shape
    half = matrix.mm(tiles.reshape(before, -1)).view(after, before, -1)
    return matrix.expand(after, -1, -1).bmm(half)
