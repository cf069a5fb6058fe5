"""The parts in which a saved file is read, so that a long list is never in memory whole."""

import enum
from typing import Any


class Mark(enum.Enum):
    ITEM = enum.auto()  # Its value is one of a document's `items`, or an element of a document that is a list.
    END = enum.auto()  # Of a document.


Entry = tuple[str | Mark, Any]  # A mark, or a top-level field of a document. `items` comes empty, before its items.


class SyntaxFaultError(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")
