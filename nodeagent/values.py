"""What all plain values share: validation, JSON, quantities and safe text."""

import functools
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any, TypeVar, dataclass_transform

import pydantic
from pydantic.alias_generators import to_camel

from nodeagent.client_library import kubernetes

Json = dict[str, Any]
T = TypeVar("T")

MAX_COUNT = 999_999_999  # A pin has at most nine digits.
KUBELET_MAX_COUNT = 2**31 - 1  # The kubelet records any larger answer as this.
NO_LIMIT = -1  # Stands for a CSINode count that is unset, where 0 is a count of none.
MAX_MESSAGE_LENGTH = 600
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", re.IGNORECASE | re.ASCII)
_CONFIG = pydantic.ConfigDict(alias_generator=to_camel, validate_by_name=True, defer_build=True)


def is_dns_name(name: str, longest: int = 253) -> bool:
    return len(name) <= longest and bool(_DNS_NAME.fullmatch(name))


def check_driver_name(name: str) -> str:
    if not is_dns_name(name, longest=63):
        raise ValueError(f"{name[:80]!r} is not a valid CSI driver name")
    return name


DriverName = Annotated[str, pydantic.AfterValidator(check_driver_name)]
Count = Annotated[int, pydantic.Field(ge=0, le=MAX_COUNT)]
Bytes = Annotated[int, pydantic.Field(ge=0, lt=2**63)]


@dataclass_transform(frozen_default=True)
def value(cls: type[T]) -> type[T]:
    """Makes a frozen dataclass that checks its fields and has camelCase names in JSON."""
    return pydantic.dataclasses.dataclass(frozen=True, config=_CONFIG)(cls)  # type: ignore[return-value]


@functools.cache
def adapter(cls: type) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(cls)


def to_json(item: object, *, compact: bool = False) -> Json:
    cls: type = type(item)
    dumped: Json = adapter(cls).dump_python(item, mode="json", by_alias=True, exclude_defaults=compact)
    return dumped


def quantity(text: object) -> Decimal:
    """Parses a Kubernetes quantity such as `1k`, `500m` or `10Ti`, or raises ValueError."""
    amount: Decimal = kubernetes.utils.parse_quantity(str(text))
    if not amount.is_finite():
        raise ValueError(f"{text!r} is not a quantity")
    return amount


def printable(text: str) -> str:
    """Escapes control characters, so that outside text cannot forge a log line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def brief(text: str) -> str:
    """One printable line, short enough for an Event or the report."""
    text = printable(text[: MAX_MESSAGE_LENGTH + 1])
    return text if len(text) <= MAX_MESSAGE_LENGTH else text[: MAX_MESSAGE_LENGTH - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def dig(item: Any, *path: str) -> Any:
    """Follows a path through nested dicts. The API omits empty fields or sends null: both give None."""
    for step in path:
        if item is None:
            return None
        item = item.get(step)
    return item


def name_of(item: Json) -> str:
    return str(item["metadata"]["name"])


def labels_of(item: Json | None) -> dict[str, str]:
    return dig(item, "metadata", "labels") or {}


def annotations_of(item: Json | None) -> dict[str, str]:
    return dig(item, "metadata", "annotations") or {}


def version_of(item: Json) -> int:
    return int(item["metadata"]["resourceVersion"])


def is_terminating(item: Json | None) -> bool:
    return bool(dig(item, "metadata", "deletionTimestamp"))


def owner_reference(kind: str, owner: Json) -> Json:
    return {"apiVersion": "v1", "kind": kind, "name": name_of(owner), "uid": owner["metadata"]["uid"]}


def some_of(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
