"""The usual augmentation for CIFAR, on a whole minibatch at once."""

import torch
import torch.nn.functional as F
from torch import Tensor


def crop_and_flip(x: Tensor, padding: int = 4) -> Tensor:
    """Shift each image by up to `padding` pixels over zeros, and mirror every other at random."""
    count, _, height, width = x.shape
    top, left = torch.randint(2 * padding + 1, (2, count), device=x.device)
    windows = F.pad(x, [padding] * 4).unfold(2, height, 1).unfold(3, width, 1)
    crops = windows[torch.arange(count, device=x.device), :, top, left]
    mirrored = torch.rand(count, 1, 1, 1, device=x.device) < 0.5
    return torch.where(mirrored, crops.flip(3), crops)
