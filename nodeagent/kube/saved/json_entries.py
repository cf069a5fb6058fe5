"""Reads JSON documents that follow each other, an item at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from nodeagent.kube.saved.entries import Entry, Mark, SyntaxFaultError

CHUNK = 2**20
LONGEST_VALUE = 2**26  # etcd stores no object of more than a few MiB.
_NOT_SPACE = re.compile(r"[^ \t\r\n\ufeff]")  # Files that were joined may each have had a byte-order mark.
_decode = json.JSONDecoder().raw_decode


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
