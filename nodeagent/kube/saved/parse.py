"""Reads the objects in one JSON or YAML file, an item at a time, so that a long list is never in memory whole.

PyYAML's loaders build a whole document first, which for a large cluster takes gigabytes.
"""

import enum
import io
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, BinaryIO, TextIO, cast

import ijson
import msgspec
import yaml

from nodeagent.base.objects import Json

CHUNK = 2**16
# Files that were joined may each have had one, which then starts a line or follows the end of a document.
_BYTE_ORDER_MARK = re.compile(r"\ufeff(?<![^\n}\]]\ufeff)")
_MANY_DIGITS = b"0" * 2000  # Python converts up to 4300, and a number may span two chunks.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_ESCAPE_IN_A_NUMBER = re.compile(r"[0-9]{20}\\u003")
_END_OF_MAP, _END_OF_ARRAY = ("end_map", None), ("end_array", None)
_JsonEvents = Iterator[tuple[str, Any]]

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


def json_entries(file: TextIO, by_line: bool = False) -> Iterator[Entry]:
    """Yields the entries of JSON documents that follow each other.

    ijson's errors have no position, so a broken file is read again `by_line`, which is slower. A pipe is read only so.
    """
    by_line, line = by_line or not file.seekable(), 1

    def pieces() -> Iterator[bytes]:
        nonlocal line
        while text := file.read(CHUNK):
            chunk = _with_long_numbers_broken(_BYTE_ORDER_MARK.sub("", text).encode())
            for piece in chunk.splitlines(keepends=True) if by_line else [chunk]:
                yield piece
                line += piece.endswith(b"\n")

    # Not `use_float`, with which an integer beyond 64 bits is an error.
    events = ijson.basic_parse(ijson.from_iter(pieces()), multiple_values=True)
    try:
        for event, _ in events:
            if event == "start_map":
                yield from _json_fields(events)
            elif event == "start_array":
                yield from _json_items(events)
            yield Mark.END, None
    except (ijson.JSONError, ArithmeticError) as error:
        if not by_line:
            file.seek(0)
            deque(json_entries(file, by_line=True), maxlen=0)
        raise SyntaxFaultError(line, _cause_of(error)) from None


def _with_long_numbers_broken(chunk: bytes) -> bytes:
    """Returns the chunk with an escaped digit in each very long run: the same text in a string, an error in a number.

    ijson's C backend can crash the process on an integer that Python refuses to convert, so it must never see one.
    """
    if _MANY_DIGITS not in chunk.translate(_DIGITS_TO_ZERO):  # Far faster than the search below.
        return chunk
    return re.sub(rb"([0-9]{%d})([0-9])" % len(_MANY_DIGITS), rb"\1\\u003\2", chunk)


def _cause_of(error: Exception) -> str:
    text = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
    if isinstance(error, ArithmeticError) or _ESCAPE_IN_A_NUMBER.search(text):
        return "a number is out of range"
    cause = text.splitlines()[0].partition("error: ")[2].rstrip(".")  # The other lines quote the file.
    return f"not valid JSON: {cause}. Is the file cut off?"


def _json_fields(events: _JsonEvents) -> Iterator[Entry]:
    for _, name in iter(events.__next__, _END_OF_MAP):
        event, scalar = next(events)
        if name == "items" and event == "start_array":
            yield name, []
            yield from _json_items(events)
        else:
            yield name, _json_value(event, scalar, events)


def _json_items(events: _JsonEvents) -> Iterator[Entry]:
    for event, scalar in iter(events.__next__, _END_OF_ARRAY):
        yield Mark.ITEM, _json_value(event, scalar, events)


def _json_value(event: str, scalar: Any, events: _JsonEvents) -> Any:
    """The value that begins with the event."""
    if event == "start_map":
        fields: Json = {}
        for event, name in events:
            if event == "end_map":
                return fields
            event, scalar = next(events)
            fields[name] = scalar if event == "string" else _json_value(event, scalar, events)
    if event == "start_array":
        return [_json_value(event, scalar, events) for event, scalar in iter(events.__next__, _END_OF_ARRAY)]
    return float(scalar) if isinstance(scalar, Decimal) else scalar


def yaml_entries(file: TextIO) -> Iterator[Entry]:
    try:
        yield from _YamlReader(file).entries()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SyntaxFaultError(line, f"not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise ValueError(f"not a text file: {error.reason}") from None


class _YamlReader:
    """Builds values from the events of PyYAML's parser."""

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
            value = [self._value(member) for member in self._members()]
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
                yield from _objects([*value.items(), *((Mark.ITEM, item) for item in value["items"]), (Mark.END, None)])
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
