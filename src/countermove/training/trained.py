"""What training gives back, and its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from safetensors.torch import save
from torch import nn

from countermove.errors import InputError
from countermove.models.checkpoints import load_weights
from countermove.store.files import write_whole
from countermove.store.run import SUMMARY
from countermove.training.collapse import Check
from countermove.training.course import FORMAT, Epoch, check_format

WEIGHTS = "weights.safetensors"


class Summary(BaseModel, frozen=True):
    format: int = FORMAT
    settings: dict[str, Any]
    history: list[Epoch]
    checks: list[Check]  # Of one-step training
    collapsed: bool
    kept_step: int  # The step that the weights are from: the last, unless training collapsed
    test_accuracy: float | None  # Of those weights, on clean inputs


@dataclass(frozen=True)
class Trained:
    model: nn.Module  # In evaluation mode
    summary: Summary

    def write(self, folder: Path) -> None:
        weights = {  # Copies, since safetensors refuses tied weights
            name: value.to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, value in self.model.state_dict().items()
        }
        write_whole(folder / WEIGHTS, save(weights, {"format": "pt", "countermove": str(FORMAT)}))
        write_whole(folder / SUMMARY, self.summary.model_dump_json(indent=1).encode())

    @classmethod
    def read(cls, folder: Path, model: nn.Module) -> Trained:
        try:
            summary = Summary.model_validate_json((folder / SUMMARY).read_bytes())
        except OSError, ValueError:
            raise InputError(f"{folder / SUMMARY} can't be read. Choose a new folder.") from None
        check_format(summary.format, str(folder))
        return cls(load_weights(model, folder / WEIGHTS), summary)
