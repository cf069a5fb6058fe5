"""The one way to declare a record. Only the driver interface uses dataclasses, since drivers rely on that."""

from typing import TypeVar, dataclass_transform

import msgspec

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Record(msgspec.Struct, frozen=True, rename="camel"):
    """An immutable value, with camelCase names in JSON.

    `msgspec.structs.replace` copies one. A subclass says `order=True` to be sortable, and `dict=True` to have cached
    properties. A record that changes is a plain `msgspec.Struct`.
    """
