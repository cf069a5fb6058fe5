"""Reads YAML with every scalar kept as typed, with line numbers, and within bounds.

A stock loader would turn the label value `1.10` into 1.1, keep the last of two equal keys in silence,
and expand aliases without end.
"""

from collections.abc import Iterator
from typing import Any

import yaml
from msgspec.structs import replace

from nodeagent.base.records import Record

MAX_CHARACTERS = 8 * 2**20
_NULLS = ("", "~", "null", "Null", "NULL")


class Bounds(Record):
    """They hold with every alias expanded."""

    values: int = 100_000
    characters: int = MAX_CHARACTERS
    depth: int = 30
    allows_duplicate_keys: bool = False


_USUAL_BOUNDS = Bounds()


class TextError(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")
        self.line = line
        self.message = message


class Located(Record):
    """A value, and where it and its children stand in the text."""

    data: Any
    line: int
    children: dict[str | int, "Located"]
    is_block: bool = False  # A `|` scalar, whose text starts on the next line.

    def line_of(self, path: tuple[str | int, ...]) -> int:
        """The line of the value at `path`, or of its nearest parent."""
        if path and path[0] in self.children:
            return self.children[path[0]].line_of(path[1:])
        return self.line


def read_documents(text: bytes, bounds: Bounds = _USUAL_BOUNDS) -> list[Located]:
    try:
        return _Reader(yaml.parse(text, Loader=yaml.CBaseLoader), bounds).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.count(b"\n", 0, error.position) + 1
        raise TextError(line, f"not plain UTF-8 text: {error.reason}") from None


def _syntax_error(text: bytes, error: yaml.MarkedYAMLError) -> TextError:
    index = error.problem_mark.line if error.problem_mark else 0
    source = b"".join(text.splitlines()[index : index + 1])
    if b"\t" in source[: len(source) - len(source.lstrip(b" \t-"))]:
        return TextError(index + 1, "indented with a tab; YAML allows only spaces")
    if "\N{NO-BREAK SPACE}".encode() in b"".join(text.splitlines()[max(0, index - 1) : index + 1]):
        return TextError(index + 1, "this line or the one above has a no-break space, as text from a web page may")
    if "alias" in (error.context or ""):
        return TextError(index + 1, "a value that starts with * must be in quotes")
    context = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
    return TextError(index + 1, f"not valid YAML: {error.problem}{context}")


class _Anchored(Record):
    """A value that aliases may repeat, and what each of them then adds."""

    located: Located
    values: int
    characters: int
    levels: int


class _Reader:
    def __init__(self, events: Iterator[Any], bounds: Bounds) -> None:
        self._bounds = bounds
        self._events = events
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._characters = 0
        self._deepest = 0  # Within the value that is being read.

    def documents(self) -> list[Located]:
        return [self._read(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]

    def _read(self, event: Any, depth: int) -> Located:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise TextError(line, f"*{event.anchor} names no anchor; a glob that starts with * must be in quotes")
            anchored = self._anchors[str(event.anchor)]
            self._count(line, anchored.values, anchored.characters, depth + anchored.levels)
            return anchored.located

        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        located = self._read_written(event, line, depth)
        if event.anchor:
            added = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = _Anchored(located, *added)
        self._deepest = max(self._deepest, deepest)
        return located

    def _read_written(self, event: Any, line: int, depth: int) -> Located:
        if isinstance(event, yaml.ScalarEvent):
            self._count(line, 1, len(event.value), depth)
            is_null = not event.style and event.value in _NULLS
            return Located(None if is_null else event.value, line, {}, is_block=event.style == "|")
        self._count(line, 1, 0, depth)
        if isinstance(event, yaml.SequenceStartEvent):
            items = list(self._children(depth))
            return Located([item.data for item in items], line, dict(enumerate(items)))
        fields = self._fields(depth)
        return Located({name: item.data for name, item in fields.items()}, line, fields)

    def _children(self, depth: int) -> Iterator[Located]:
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield self._read(event, depth + 1)

    def _fields(self, depth: int) -> dict[str | int, Located]:
        fields: dict[str | int, Located] = {}
        children = self._children(depth)
        for name, item in zip(children, children, strict=False):
            if not isinstance(name.data, str):
                raise TextError(name.line, "a field's name must be text; is there a stray colon or an unfilled {{ }}?")
            if name.data in fields and not self._bounds.allows_duplicate_keys:
                raise TextError(name.line, f"duplicate key {name.data[:80]!r}, first on line {fields[name.data].line}")
            fields[name.data] = replace(item, line=name.line)
        if merge := fields.pop("<<", None):
            for base in merge.children.values() if isinstance(merge.data, list) else [merge]:
                if not isinstance(base.data, dict):
                    raise TextError(merge.line, "<< takes a mapping or a list of mappings")
                fields = base.children | fields
        return fields

    def _count(self, line: int, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        bounds = self._bounds
        if self._values > bounds.values:
            raise TextError(line, f"more than {bounds.values} values once aliases are expanded")
        if self._characters > bounds.characters:
            raise TextError(line, f"more than {bounds.characters // 2**20} MiB of text once aliases are expanded")
        if depth > bounds.depth:
            raise TextError(line, f"nested more than {bounds.depth} levels deep")
