"""Random views of images in [0, 1], on their device and differentiable."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from countermove.errors import InputError
from countermove.threat import per_row

# From RGB to brightness and two colour axes, in whose plane a change of hue is a rotation.
_YIQ = [[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]]


def require_images(x: Tensor, defense: object) -> None:
    if x.ndim != 4 or x.min() < -1e-4 or x.max() > 1 + 1e-4:
        raise InputError(
            f"{type(defense).__name__} augments its inputs, so they must be images in [0, 1]. Put "
            "any normalisation inside the model."
        )


def distort(x: Tensor, flip: bool) -> Tensor:
    """CoTTA's view: one draw of colour, position, blur and mirroring for the whole batch."""

    def between(low: float, high: float) -> float:
        return float(torch.empty(()).uniform_(low, high))

    jitters: list[Callable[[Tensor], Tensor]] = [
        lambda x: x * between(0.6, 1.4),
        lambda x: _grey(x).mean((2, 3), keepdim=True).lerp(x, between(0.7, 1.3)),
        lambda x: _grey(x).lerp(x, between(0.5, 1.5)),
        lambda x: _turn_hue(x, 2 * math.pi * between(-0.06, 0.06)),
        lambda x: x.clamp(min=1e-4) ** between(0.7, 1.3),
    ]
    for index in torch.randperm(len(jitters)).tolist():
        x = jitters[index](x).clamp(0, 1)
    angle, zoom = math.radians(between(-15, 15)), between(0.9, 1.1)
    cos, sin = math.cos(angle) / zoom, math.sin(angle) / zoom
    # The authors shift by 1/16 of an image padded to twice its size. Here the image spans 2.
    rows = [[cos, -sin, between(-0.25, 0.25)], [sin, cos, between(-0.25, 0.25)]]
    x = _blur(_warp(x, x.new_tensor(rows).expand(len(x), 2, 3), "border"), between(0.001, 0.5))
    if flip and between(0, 1) < 0.5:
        x = x.flip(3)
    return (x + 0.005 * torch.randn_like(x)).clamp(0, 1)


def augmix(x: Tensor, flip: bool) -> Tensor:
    """MEMO's view of each image: a shifted crop, mixed with three chains of mild operations."""
    count, width = len(x), x.shape[3]
    matrices = torch.eye(2, 3).repeat(count, 1, 1)
    reach = width // 8
    matrices[:, :, 2] = torch.randint(-reach, reach + 1, (count, 2)) * 2 / _extent(x)
    if flip:
        matrices[:, 0, 0] = _signs(count)
    x = _warp(x, matrices.to(x), "zeros")

    chains, lengths = x.repeat(3, 1, 1, 1), torch.randint(1, 4, (3 * count,))
    for link in range(3):
        choices = torch.randint(9, (3 * count,)).masked_fill(lengths <= link, -1)
        for index, operation in enumerate([_autocontrast, _equalise, _solarise, _posterise]):
            rows = (choices == index).nonzero()[:, 0].to(x.device)
            chains = chains.index_put((rows,), operation(chains[rows]))
        chains = _warp(chains - 0.5, _mild_moves(choices - 4, x).to(x), "zeros") + 0.5
    shares = torch.distributions.Dirichlet(torch.ones(3)).sample((count,)).T.flatten().to(x)
    mixed = (per_row(shares, x) * chains).unflatten(0, (3, count)).sum(0)
    return x.lerp(mixed, per_row(torch.rand(count).to(x), x))


def _mild_moves(choices: Tensor, x: Tensor) -> Tensor:
    """For choices 0 to 4: a turn, a shear along either axis, and a shift along either."""
    count, matrices = len(choices), torch.eye(2, 3).repeat(len(choices), 1, 1)
    level = _level(count) * _signs(count)
    angle = (3 * level).trunc().deg2rad() * (choices == 0)
    matrices[:, 0, 0] = matrices[:, 1, 1] = angle.cos()
    matrices[:, 0, 1] = 0.03 * level * (choices == 1) - angle.sin()
    matrices[:, 1, 0] = 0.03 * level * (choices == 2) + angle.sin()
    pixels = (level[:, None] * _extent(x) / 30).trunc()
    matrices[:, :, 2] = pixels * 2 / _extent(x) * (choices[:, None] == torch.tensor([3, 4]))
    return matrices


def _extent(x: Tensor) -> Tensor:
    return torch.tensor([x.shape[3], x.shape[2]])


def _level(count: int) -> Tensor:
    return torch.empty(count).uniform_(0.1, 1)


def _signs(count: int) -> Tensor:
    return torch.randint(2, (count,)) * 2.0 - 1


def _autocontrast(x: Tensor) -> Tensor:
    low, high = x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
    return torch.where(high > low, (x - low) / (high - low).clamp(min=1e-6), x)


def _equalise(x: Tensor) -> Tensor:
    """Each level goes to the share of its channel that is darker."""
    levels = (255 * x.detach().flatten(2)).round().long().clamp(0, 255)
    counts = levels.new_zeros(*x.shape[:2], 256).scatter_add(2, levels, torch.ones_like(levels))
    darker = (counts.cumsum(2) - counts).gather(2, levels)
    most = darker.amax(2, keepdim=True)
    return torch.where(most > 0, darker / most.clamp(min=1), x.flatten(2)).view_as(x).to(x)


def _solarise(x: Tensor) -> Tensor:
    threshold = (256 - (25.6 * _level(len(x))).trunc()) / 255
    return torch.where(x < per_row(threshold.to(x), x), x, 1 - x)


def _posterise(x: Tensor) -> Tensor:
    return ((255 * x).round() / 16).floor() * 16 / 255


def _warp(x: Tensor, matrices: Tensor, outside: str) -> Tensor:
    """Each image, read at the points that its affine matrix gives."""
    wide = torch.promote_types(x.dtype, torch.float32)
    grid = F.affine_grid(matrices.to(wide), list(x.shape), align_corners=False)
    return F.grid_sample(x.to(wide), grid.to(wide), "bilinear", outside, False).to(x.dtype)


def _grey(x: Tensor) -> Tensor:
    if x.shape[1] != 3:
        return x.mean(1, keepdim=True)
    return (x * x.new_tensor(_YIQ[0]).view(3, 1, 1)).sum(1, keepdim=True)


def _turn_hue(x: Tensor, angle: float) -> Tensor:
    if x.shape[1] != 3:
        return x
    cos, sin, yiq = math.cos(angle), math.sin(angle), torch.tensor(_YIQ)
    turn = yiq.inverse() @ torch.tensor([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ yiq
    return torch.einsum("ij,njhw->nihw", turn.to(x), x).to(x.dtype)


def _blur(x: Tensor, deviation: float) -> Tensor:
    """A Gaussian so narrow that only the next pixels count."""
    side = math.exp(-0.5 / deviation**2)
    wide = F.pad(x, (1, 1, 1, 1), "replicate")
    tall = wide[..., 1:-1] + side * (wide[..., 2:] + wide[..., :-2])
    return (tall[:, :, 1:-1] + side * (tall[:, :, 2:] + tall[:, :, :-2])) / (1 + 2 * side) ** 2
