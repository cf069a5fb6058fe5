"""Reads the objects in one JSON or YAML file, an item at a time, so that a long list is never in memory whole.

PyYAML's loaders build a whole document first, which for a large cluster takes gigabytes.
"""

import enum
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, TextIO, cast

import msgspec
import yaml

from nodeagent.base.objects import Json

CHUNK = 2**20
LONGEST_VALUE = 2**26  # etcd stores no object of more than a few MiB.
_NOT_SPACE = re.compile(r"[^ \t\r\n\ufeff]")  # Files that were joined may each have had a byte-order mark.
_decode = json.JSONDecoder().raw_decode

MOST_REPEATED = 2**24  # Characters that the aliases of one item may stand for.
# kubectl puts quotes around any text that looks like one of these, or like any other number.
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,18})")


class Mark(enum.Enum):
    ITEM = enum.auto()  # Its value is one of a document's `items`, or an element of a document that is a list.
    END = enum.auto()  # Of a document.


Entry = tuple[str | Mark, Any]  # A mark, or a top-level field of a document. `items` comes empty, before its items.


class SyntaxFaultError(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")


def json_entries(file: TextIO) -> Iterator[Entry]:
    text = _Text(file)
    while first := text.peek():
        if first == "[":
            yield from _items(text)
        else:
            yield from _fields(text)
        yield Mark.END, None


def _fields(text: "_Text") -> Iterator[Entry]:
    for _ in text.members("{", "}"):
        name = str(text.value())
        text.take(":")
        if name == "items" and text.peek() == "[":
            yield name, []
            yield from _items(text)
        else:
            yield name, text.value()


def _items(text: "_Text") -> Iterator[Entry]:
    for _ in text.members("[", "]"):
        yield Mark.ITEM, text.value()


class _Text:
    """A window on a file, which moves on as values are taken."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._window = ""
        self._position = 0
        self._lines_before = 0

    def peek(self) -> str:
        """The next character that is no space. Empty at the end."""
        while not (found := _NOT_SPACE.search(self._window, self._position)):
            if not self._read_on():
                return ""
        self._position = found.start()
        return found[0]

    def take(self, expected: str) -> None:
        if (found := self.peek()) != expected:
            raise self._fault(self._position, f"expected {expected}" if found else "the file is cut off")
        self._position += 1

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Yields once before each member of an object or an array, which the caller then takes."""
        self.take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self.take(",")
                yield
        self.take(closing)

    def value(self) -> Any:
        while True:
            self.peek()
            try:
                value, end = _decode(self._window, self._position)
            except json.JSONDecodeError as error:
                if len(self._window) > LONGEST_VALUE or not self._read_on():
                    raise self._fault(error.pos, f"{error.msg.removesuffix(' at')}. Is the file cut off?") from None
                continue
            may_go_on = end == len(self._window)  # As a number does.
            if not (may_go_on and self._read_on()):
                self._position = end
                return value

    def _read_on(self) -> bool:
        more = self._file.read(max(CHUNK, len(self._window) - self._position))
        if more:
            self._lines_before += self._window.count("\n", 0, self._position)
            self._window, self._position = self._window[self._position :] + more, 0
        return bool(more)

    def _fault(self, position: int, message: str) -> SyntaxFaultError:
        line = self._lines_before + self._window.count("\n", 0, position) + 1
        return SyntaxFaultError(line, f"not valid JSON: {message}")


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


def objects_in(file: BinaryIO) -> Iterator[Json]:
    """Each object, and after a list's items the list itself without them. Raises ValueError for a broken file."""
    buffered = io.BufferedReader(cast(io.RawIOBase, file))
    start = buffered.peek()
    encoding = json.detect_encoding(start)  # Windows PowerShell writes UTF-16.
    is_json = start.decode(encoding, errors="replace").lstrip().startswith(("{", "["))
    with io.TextIOWrapper(buffered, encoding, errors="replace") as text:
        yield from _objects(json_entries(text) if is_json else yaml_entries(text))


def _objects(entries: Iterable[Entry]) -> Iterator[Json]:
    fields: Json = {}
    kindless: list[bytes] = []  # The items of a NodeList or the like, whose kind may come after them.
    for name, value in entries:
        # Outputs that were appended to one YAML file have nothing between them, so a field repeats.
        if name is Mark.END or name in fields:
            yield from _at_the_end(fields, kindless)
            fields, kindless = {}, []
        if isinstance(name, str):
            fields[name] = value
        elif name is Mark.ITEM and isinstance(value, dict):
            if isinstance(value.get("items"), list):  # As `jq --slurp` makes of several lists.
                yield from _objects([*value.items(), *((Mark.ITEM, each) for each in value["items"]), (Mark.END, None)])
            elif "kind" in value:
                yield value
            else:
                kindless.append(msgspec.json.encode(value))


def _at_the_end(fields: Json, kindless: Iterable[bytes]) -> Iterator[Json]:
    if "apiVersion" in fields and "items" in fields and "kind" not in fields:
        raise ValueError("the file is cut off: its list has no `kind`, which comes after the items")
    of_its_items = {"apiVersion": fields.get("apiVersion"), "kind": str(fields.get("kind")).removesuffix("List")}
    for text in kindless:
        yield msgspec.json.decode(text) | of_its_items
    yield fields
