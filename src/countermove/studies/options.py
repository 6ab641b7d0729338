"""One cell's options. They are those of `countermove evaluate`, as it would be given them."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, PositiveInt

from countermove.loading.texts import as_command
from countermove.settings import Settings

Text = str | None
Texts = tuple[str, ...] | None


class CellOptions(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True, protected_namespaces=())

    model: str
    weights: Text = None
    model_set: Texts = None
    mean: Text = None
    std: Text = None
    defense: Text = None
    set_: Annotated[Texts, Field(alias="set")] = None
    test: str
    source: Text = None
    fresh: Text = None
    limit: PositiveInt | None = None
    classes: Text = None
    size: Text = None
    label: Text = None
    bounds: Text = None
    eps: str
    norm: str = "linf"
    game: Text = None
    batch_size: int | None = None
    order: str = "0"
    controlled: Text = None
    target: Text = None
    until: int | None = None
    sees: str = "batch"
    time_limit: float | None = None
    attacks: Texts = None
    trials: int = 3
    seed: int = 0
    device: Text = None
    bf16: bool = True
    png: bool = False
    fail_under: Text = None
    files: Texts = None  # The study's own: more files that the user's code reads

    def given(self) -> dict[str, Any]:
        """The options that the file sets, by its names for them."""
        return self.model_dump(by_alias=True, exclude_unset=True, exclude_none=True)

    def texts(self) -> dict[str, str]:
        return {
            key: " ".join(value) if isinstance(value, tuple) else str(value)
            for key, value in self.given().items()
        }

    def command(self) -> str:
        """What repeats this cell, from the study file's folder."""
        words = ["evaluate"]
        for key, value in self.given().items():
            name = key.replace("_", "-")
            if isinstance(value, bool):
                words += [f"--{name}" if value else f"--no-{name}"] * (value != FIELDS[key].default)
            elif key != "files":
                for each in value if isinstance(value, tuple) else [value]:
                    words += [f"--{name}", str(each)]
        return as_command(words)


FIELDS = {field.alias or name: field for name, field in CellOptions.model_fields.items()}
