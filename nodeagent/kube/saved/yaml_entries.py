"""Reads YAML documents, an item at a time, into the values that their JSON would have.

PyYAML's loaders build a whole document first, which for a large cluster takes gigabytes.
"""

import re
from collections.abc import Iterator
from typing import Any, TextIO

import yaml

from nodeagent.kube.saved.entries import Entry, Mark, SyntaxFaultError

MOST_REPEATED = 2**24  # Characters that the aliases of one item may stand for.
# kubectl puts quotes around any text that looks like one of these, or like any other number.
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,18})")


def yaml_entries(file: TextIO) -> Iterator[Entry]:
    try:
        yield from _Events(file).entries()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SyntaxFaultError(line, f"not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise ValueError(f"not a text file: {error.reason}") from None


class _Events:
    def __init__(self, file: TextIO) -> None:
        self._events: Iterator[Any] = iter(yaml.CBaseLoader(file).get_event, None)
        self._anchors: dict[str, tuple[Any, int]] = {}  # Each value with its size.
        self._size = 0  # Of all that was read, with its aliases expanded.
        self._repeated = 0

    def entries(self) -> Iterator[Entry]:
        for event in self._events:
            if isinstance(event, yaml.MappingStartEvent):
                yield from self._fields()
            elif isinstance(event, yaml.SequenceStartEvent):
                yield from self._items()
            elif isinstance(event, yaml.DocumentEndEvent):
                yield Mark.END, None

    def _fields(self) -> Iterator[Entry]:
        for key in self._members():
            name, event = self._name(key), next(self._events)
            if name == "items" and isinstance(event, yaml.SequenceStartEvent):
                yield name, []
                yield from self._items()
            else:
                yield name, self._whole(event)

    def _items(self) -> Iterator[Entry]:
        for event in self._members():
            yield Mark.ITEM, self._whole(event)

    def _members(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield event

    def _whole(self, event: Any) -> Any:
        self._repeated = 0
        return self._value(event)

    def _name(self, event: Any) -> str:
        if isinstance(event, yaml.ScalarEvent):
            return event.value.removeprefix("\ufeff")  # Files that were joined may each have had that mark.
        return str(self._value(event))

    def _value(self, event: Any) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._repeat(event)
        size_before = self._size
        self._size += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = event.value if event.style else _plain(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(each) for each in self._members()]
        else:
            value = _merged({self._name(key): self._value(next(self._events)) for key in self._members()})
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        return value

    def _repeat(self, alias: Any) -> Any:
        line = alias.start_mark.line + 1
        if alias.anchor not in self._anchors:
            raise SyntaxFaultError(line, f"*{alias.anchor} names no anchor")
        value, size = self._anchors[alias.anchor]
        self._size += size
        self._repeated += size
        if self._repeated > MOST_REPEATED:
            raise SyntaxFaultError(line, "too large once its aliases are expanded")
        return value


def _plain(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    return int(text) if _INTEGER.fullmatch(text) else text


def _merged(fields: dict[str, Any]) -> dict[str, Any]:
    bases = fields.pop("<<", None)
    for base in bases if isinstance(bases, list) else [bases]:
        if isinstance(base, dict):
            fields = base | fields
    return fields
