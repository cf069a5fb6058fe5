"""The base of the models that people type: it rejects a field that it does not know."""

import difflib
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel


class FieldError(ValueError):
    """An error found on a whole mapping that belongs to one of its fields."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class Strict(BaseModel):
    """Rejects an unknown field, and names the nearest valid one."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_fields(cls, given: Any) -> Any:
        valid = [to_camel(name) for name in cls.model_fields]
        for name in given if isinstance(given, dict) else ():
            if name not in valid:
                nearest = difflib.get_close_matches(name[:60], valid, n=1, cutoff=0)[0]
                raise FieldError(name, f"unknown field; the nearest valid one is {nearest!r}")
        return given


def as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given
