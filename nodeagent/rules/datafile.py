"""Reads a YAML document that people type into records, with errors that name the line and the field.

A format is declared by the annotations of its records. The functions in an `Annotated` field run in order on the value
as typed, where every scalar is text. Each returns the value for the next, or raises ValueError with a message for the
admin. A check that spans fields goes into the record's `__post_init__`.
"""

import difflib
import enum
import functools
import re
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args, get_origin

from msgspec.structs import FieldInfo, fields

from nodeagent.base.names import check_driver_name
from nodeagent.base.quantities import MAX_COUNT
from nodeagent.base.records import Record
from nodeagent.base.yamltext import Located, TextError, read_documents

FieldPath = tuple[str | int, ...]

_WHOLE_NUMBER = re.compile(r"([-+]?[0-9]+(?:_[0-9]+)*)(?:\.0+)?")
_TRUE_WORDS = ("true", "t", "yes", "y", "on", "1")
_FALSE_WORDS = ("false", "f", "no", "n", "off", "0")


class Strict(Record):
    """A mapping in a file that people type. An unknown field is an error."""

    # Values that no field may have. Read as "not given", an empty selector would match everything.
    empty_values: ClassVar[tuple[object, ...]] = ()


S = TypeVar("S", bound=Strict)


class FieldError(ValueError):
    """An error found on a whole mapping that belongs to one of its fields."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class FileError(ValueError):
    """Every error in a file."""

    def __init__(self, errors: list[TextError]) -> None:
        more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
        super().__init__(f"{errors[0]}{more}")
        self.errors = errors


def must(requirement: str, given: object) -> ValueError:
    """An error that says what a value must be or have, and quotes the value if it is text."""
    return ValueError(f"must {requirement}, not {given[:40]!r}" if isinstance(given, str) else f"must {requirement}")


def as_text(given: object) -> str:
    if not isinstance(given, str):
        raise must("be a single value", given)
    return given


def as_list(given: object) -> object:
    """Lets a single value stand for a list of one."""
    return [given] if isinstance(given, str) else given


def not_empty(given: object) -> object:
    if given in ([], {}):
        raise must("have at least 1 item", given)
    return given


def whole_number(least: int, most: int | None = MAX_COUNT) -> Callable[[object], int]:
    def read(given: object) -> int:
        typed = _WHOLE_NUMBER.fullmatch(given.strip()) if isinstance(given, str) else None
        if typed is None:
            raise must("be a whole number", given)
        number = int(typed[1])
        if number < least:
            raise must(f"be greater than or equal to {least}", given)
        if most is not None and number > most:
            raise must(f"be less than or equal to {most}", given)
        return number

    return read


DriverName = Annotated[str, as_text, check_driver_name]


def parse_file(text: bytes, model: type[S]) -> S:
    """Parses a file of one document, or raises FileError."""
    documents = documents_in(text)
    if len(documents) != 1 or not isinstance(documents[0].data, dict):
        raise FileError([TextError(1, "expected one mapping of fields, starting with `version: 1`")])
    return parse_document(documents[0], model, describe_field)


def documents_in(text: bytes) -> list[Located]:
    """Returns the documents that are not empty, or raises FileError."""
    try:
        return [document for document in read_documents(text) if document.data is not None]
    except TextError as error:
        raise FileError([error]) from None


def parse_document(document: Located, model: type[S], describe: Callable[[FieldPath], str]) -> S:
    """Reads a document into its record, or raises FileError. `describe` names the place of an error."""
    reader = _RecordReader()
    record: S = reader.read(document.data, model, ())
    errors = [
        TextError(document.line_of(path), f"{describe(path)}: {message}" if path else message)
        for path, message in reader.errors
    ]
    if errors:
        raise FileError(errors)
    return record


def describe_field(path: FieldPath) -> str:
    return f"field {'.'.join(map(str, path))[:80]!r}"


class _RecordReader:
    """Reads values by their annotations. It goes on after an error, so that an admin sees all of them at once."""

    def __init__(self) -> None:
        self.errors: list[tuple[FieldPath, str]] = []

    def read(self, given: Any, annotation: Any, path: FieldPath) -> Any:
        """Returns the value, which is of no use if `errors` has grown."""
        try:
            return self._convert(given, annotation, path)
        except FieldError as error:
            self.errors.append(((*path, error.field), str(error)))
        except ValueError as error:
            self.errors.append((path, str(error)))
        return None

    def _convert(self, given: Any, annotation: Any, path: FieldPath) -> Any:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            for step in arguments[1:]:
                given = step(given)
            return self._convert(given, arguments[0], path)
        if NoneType in arguments:
            return None if given is None else self._convert(given, arguments[0], path)
        if origin is list:
            return self._list(given, arguments[0], path)
        if origin is dict:
            return self._dict(given, arguments[0], arguments[1], path)
        if origin is Literal:
            return _one_of(given, arguments)
        if isinstance(annotation, enum.EnumType):
            return _one_of(given, list(annotation))
        if annotation is str:
            return as_text(given)
        if annotation is bool:
            return _as_bool(given)
        if isinstance(annotation, type) and issubclass(annotation, Strict):
            return self._record(given, annotation, path)
        return given  # A value of any other type was made by the functions in its `Annotated`.

    def _list(self, given: object, item_type: Any, path: FieldPath) -> list[Any]:
        if not isinstance(given, list):
            raise must("be a list", given)
        return [self.read(item, item_type, (*path, index)) for index, item in enumerate(given)]

    def _dict(self, given: object, key_type: Any, value_type: Any, path: FieldPath) -> dict[Any, Any]:
        if not isinstance(given, dict):
            raise must("be a mapping", given)
        return {
            self.read(key, key_type, (*path, key)): self.read(value, value_type, (*path, key))
            for key, value in given.items()
        }

    def _record(self, given: object, model: type[S], path: FieldPath) -> S | None:
        if not isinstance(given, dict):
            raise must("be a mapping of fields", given)
        known = _fields_of(model)
        for name in given:
            if name not in known:
                nearest = difflib.get_close_matches(name[:60], known, n=1, cutoff=0)[0]
                raise FieldError(name, f"unknown field; the nearest valid one is {nearest!r}")

        values, errors_before = {}, len(self.errors)
        for name, field in known.items():
            if name not in given:
                if field.required:
                    self.errors.append(((*path, name), "is required"))
            elif given[name] in model.empty_values:
                self.errors.append(((*path, name), "is empty; give it a value or remove it"))
            else:
                values[field.name] = self.read(given[name], field.type, (*path, name))
        return model(**values) if len(self.errors) == errors_before else None


@functools.cache
def _fields_of(model: type[Strict]) -> dict[str, FieldInfo]:
    """A record's fields, by their names in a file."""
    return {field.encode_name: field for field in fields(model)}


def _one_of(given: object, choices: Sequence[str]) -> str:
    if given in choices:
        return choices[choices.index(given)]
    *others, last = (repr(str(choice)) for choice in choices)
    raise must(f"be {', '.join(others)} or {last}" if others else f"be {last}", given)


def _as_bool(given: object) -> bool:
    word = given.lower() if isinstance(given, str) else None
    if word not in (*_TRUE_WORDS, *_FALSE_WORDS):
        raise must("be true or false", given)
    return word in _TRUE_WORDS
