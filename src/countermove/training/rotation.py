"""The self-supervised task of TTT (Sun et al., 2020): by how many quarter turns was it rotated?"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from countermove.errors import InputError
from countermove.runtime.predictor import Labelled, Predictor, logits_of


def rotated(x: Tensor) -> Labelled:
    """Each square image turned at random, and its number of quarter turns."""
    turns = torch.randint(4, (len(x),), device=x.device)
    views = torch.stack([x.rot90(k, (2, 3)) for k in range(4)])
    return views[turns, torch.arange(len(x), device=x.device)], turns


def rotation_loss(rotation_logits: Predictor, x: Tensor) -> Tensor:
    images, turns = rotated(x)
    return F.cross_entropy(logits_of(rotation_logits, images), turns)


def check_rotation_head(model: nn.Module) -> None:
    if not hasattr(model, "rotation_logits"):
        raise InputError(
            "To train a rotation head, the outermost module needs a method rotation_logits(x), "
            "as cm.models.TwoHeadedResNet has."
        )


def check_square(x: Tensor) -> None:
    if x.ndim != 4 or x.shape[2] != x.shape[3]:
        raise InputError(f"Rotation needs square images, and these are {tuple(x.shape[1:])}.")
