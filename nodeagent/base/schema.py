"""Typed views of Kubernetes objects. A schema names the fields that we read, and decoding skips all the others."""

import logging
import types
from collections.abc import Callable
from datetime import datetime
from typing import Any, Generic, TypeVar, get_args, get_origin

import msgspec

from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import printable

log = logging.getLogger(__name__)


class Fields(Record, gc=False):
    """The base of a schema. Give every field a default, which stands for a missing or undecodable value."""


class Metadata(Fields):
    name: str = ""
    namespace: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class OwnerReference(Fields):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class OwnedMetadata(Metadata):
    owner_references: tuple[OwnerReference, ...] = ()


class ApiObject(Fields):
    metadata: Metadata = Metadata()


class ManagedFieldsEntry(Fields):
    """The API server's record of who wrote which fields. Long lists decode less of it, with schemas of their own."""

    manager: str = ""
    time: datetime | None = None
    fields_v1: Json = {}


class TaintFields(Fields):
    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: datetime | None = None


class Condition(Fields):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


Schema = TypeVar("Schema", bound=ApiObject)
Kept = TypeVar("Kept", covariant=True)
OnDecodeError = Callable[[str, str], None]  # Takes the object's key, and what is wrong with it.


def unix_time(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0


def condition_of(conditions: tuple[Condition, ...], wanted: str) -> Condition:
    """The condition of that type, or an empty one."""
    for condition in conditions:
        if condition.type == wanted:
            return condition
    return _NO_CONDITION


_NO_CONDITION = Condition()


def log_decode_error(key: str, message: str) -> None:
    log.warning("%s", printable(f"{key}: {message}"))


def typed(item: object, schema: type[Schema], on_error: OnDecodeError = log_decode_error) -> Schema:
    """Reads parsed JSON by the schema. A field of another type is reported, and skipped."""
    result, decode_errors = with_decode_errors(item, schema)
    if decode_errors:
        on_error(result.metadata.key, f"skipped what has an unexpected type: {', '.join(decode_errors)}")
    return result


def with_decode_errors(item: object, schema: type[Schema]) -> tuple[Schema, list[str]]:
    """The typed object, and the paths of the fields that could not be decoded."""
    try:
        return msgspec.convert(item, schema), []
    except msgspec.ValidationError:
        decode_errors: list[str] = []
        return msgspec.convert(_fitting(item, schema, "", decode_errors) or {}, schema), decode_errors


def _fitting(given: object, wanted: Any, path: str, decode_errors: list[str]) -> object:
    """Returns the parts of `given` that are of the wanted type, or None. A null is no error."""
    if get_origin(wanted) is types.UnionType:
        wanted = get_args(wanted)[0]  # The other is None.
    container, contents = get_origin(wanted), get_args(wanted)

    if isinstance(given, list) and container is tuple:
        items = (_fitting(item, contents[0], f"{path}[{index}]", decode_errors) for index, item in enumerate(given))
        return [item for item in items if item is not None]
    if isinstance(given, dict) and (container is dict or _is_schema(wanted)):
        if container is dict:
            field_types = dict.fromkeys(given, contents[1])
        else:
            field_types = {field.encode_name: field.type for field in msgspec.structs.fields(wanted)}
        parts = {
            name: _fitting(given.get(name), kind, f"{path}.{name}", decode_errors) for name, kind in field_types.items()
        }
        return {name: part for name, part in parts.items() if part is not None}
    try:
        msgspec.convert(given, wanted | None)
    except msgspec.ValidationError:
        if given != "null":  # As some tools save a null.
            decode_errors.append(path or ".")
        return None
    return given


def _is_schema(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Fields)


class Reader(Generic[Schema, Kept]):
    """Cuts one kind of object down to what we keep of it. Call it with parsed JSON, or `read` with a typed object."""

    def __init__(self, schema: type[Schema], read: Callable[[Schema], Kept]) -> None:
        self.schema = schema
        self.read = read

    def __call__(self, item: Json) -> Kept:
        return self.read(typed(item, self.schema))


def reader_of(schema: type[Schema]) -> Callable[[Callable[[Schema], Kept]], Reader[Schema, Kept]]:
    """A decorator that makes a Reader of a function."""
    return lambda read: Reader(schema, read)
