"""The self-supervised task of TTT (Sun et al., 2020): by how many quarter turns was it rotated?"""

import torch
import torch.nn.functional as F
from torch import Tensor

from countermove.runtime.predictor import Labelled, Predictor, logits_of


def rotated(x: Tensor) -> Labelled:
    """Each square image turned at random, and its number of quarter turns."""
    turns = torch.randint(4, (len(x),), device=x.device)
    views = torch.stack([x.rot90(k, (2, 3)) for k in range(4)])
    return views[turns, torch.arange(len(x), device=x.device)], turns


def rotation_loss(rotation_logits: Predictor, x: Tensor) -> Tensor:
    images, turns = rotated(x)
    return F.cross_entropy(logits_of(rotation_logits, images), turns)
