"""Frozen values that check their fields, and their JSON."""

import functools
from typing import Any, dataclass_transform

import pydantic
from pydantic.alias_generators import to_camel

from nodeagent.base.objects import Json
from nodeagent.base.records import T

_CONFIG = pydantic.ConfigDict(alias_generator=to_camel, validate_by_name=True, defer_build=True)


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
