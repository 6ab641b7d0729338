"""The base of every small frozen settings object: attacks, defenses and recipes."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from countermove.errors import InputError


class Settings(BaseModel):
    """Keyword-only, immutable, and checked when made."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False
    )

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            problem, kind = error.errors()[0], type(self)
            name = problem["loc"][0]
            if problem["type"] == "extra_forbidden":
                known = ", ".join(kind.model_fields) or "none"
                message = f"{kind.__name__} has no setting {name!r}. Its settings: {known}."
            else:
                message = f"{name}={problem['input']!r} is not valid. {problem['msg']}."
            raise InputError(message) from None

    def __str__(self) -> str:
        return repr(self)
