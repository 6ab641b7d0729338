"""Which rows the attacker owns."""

from typing import Any

import torch
from torch import Tensor

from countermove.data.arrays import as_tensor
from countermove.errors import InputError
from countermove.runtime.seeds import Seed


def owned_rows(controlled: Any, batches: list[Tensor], until: int | None) -> Tensor:
    """The mask of the attacker's rows. After `until` batches it has none."""
    count = sum(map(len, batches))
    if controlled is None:
        return torch.ones(count, dtype=torch.bool)
    given = as_tensor(controlled, "controlled")
    if given.ndim:
        if given.shape != (count,) or not ((given == 0) | (given == 1)).all():
            raise InputError(f"controlled must be a share, or a boolean mask of length {count}.")
        owned = given.bool().clone()
    else:
        share, owned = float(given), torch.zeros(count, dtype=torch.bool)
        if not 0 <= share <= 1:
            raise InputError(f"controlled={controlled!r} must be a share from 0 to 1, such as 0.2.")
        for index, rows in enumerate(batches):
            chosen = Seed(index).child("owned").permutation(len(rows))[: round(share * len(rows))]
            owned[rows.cpu()[chosen]] = True
        if share and not owned.any():
            raise InputError(f"controlled={share:g} of a batch of {len(batches[0])} is no input.")
    if until is not None:
        if until >= len(batches):
            raise InputError(
                f"until={until} leaves no batch after the poison: there are {len(batches)}."
            )
        owned[torch.cat(batches[until:]).to(owned.device)] = False
    if owned.all():
        raise InputError(
            "controlled= leaves no other inputs to measure accuracy on. Leave it out to attack "
            "and score them all."
        )
    return owned
