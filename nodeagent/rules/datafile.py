"""Checks a YAML document that people type against a model, with errors that name the line and the field."""

import difflib
from collections.abc import Sequence
from typing import Any, TypeVar

import pydantic
from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from nodeagent.base.yamltext import Located, TextError, read_documents

_PLAIN_WORDS = {
    "missing": "is required",
    "model_type": "must be a mapping of fields",
    "dict_type": "must be a mapping",
    "list_type": "must be a list",
    "string_type": "must be a single value",
    "int_type": "must be a whole number",
    "int_parsing": "must be a whole number",
}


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


M = TypeVar("M", bound=Strict)


class FileError(ValueError):
    def __init__(self, errors: list[TextError]) -> None:
        more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
        super().__init__(f"{errors[0]}{more}")
        self.errors = errors


def parse_file(text: bytes, model: type[M]) -> M:
    """Parses a file of one document into the model, or raises FileError."""
    try:
        documents = [document for document in read_documents(text) if document.data is not None]
        if len(documents) != 1 or not isinstance(documents[0].data, dict):
            raise TextError(1, "expected one mapping of fields, starting with `version: 1`")
        return model.model_validate(documents[0].data)
    except TextError as error:
        raise FileError([error]) from None
    except pydantic.ValidationError as invalid:
        raise FileError([_describe(details, documents[0]) for details in invalid.errors()]) from None


def path_and_message(details: ErrorDetails) -> tuple[tuple[str | int, ...], str]:
    path = tuple(step for step in details["loc"] if step != "[key]")
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, FieldError):
        return (*path, cause.field), str(cause)
    if cause:
        return path, str(cause)
    return path, with_input(_PLAIN_WORDS.get(details["type"], details["msg"].replace("Input should", "must")), details)


def with_input(message: str, details: ErrorDetails) -> str:
    return f"{message}, not {details['input'][:40]!r}" if isinstance(details["input"], str) else message


def field_text(path: Sequence[str | int]) -> str:
    return f"field {'.'.join(map(str, path))[:80]!r}"


def _describe(details: ErrorDetails, document: Located) -> TextError:
    path, message = path_and_message(details)
    return TextError(document.line_of(path), f"{field_text(path)}: {message}" if path else message)
