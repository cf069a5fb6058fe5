"""Text for a terminal."""

import itertools
import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import click

from nodeagent.base.text import printable
from nodeagent.base.values import T

BAR_WIDTH = 10
WIDTH = 80
PROGRESS_EVERY = 500


class Styled(str):
    """Text that is already safe, and may hold colour. click drops the colour where there is no terminal."""


def coloured(text: str, colour: str) -> Styled:
    safe = printable(text)
    return Styled(safe if os.environ.get("NO_COLOR") else click.style(safe, fg=colour))


def _safe(cell: object) -> str:
    return cell if isinstance(cell, Styled) else printable("-" if cell is None else str(cell))


def echo_line(text: str = "", indent: int = 0) -> None:
    click.echo(" " * indent + _safe(text))


def echo_paragraph(text: str, indent: int = 0, colour: str | None = None) -> None:
    """Wraps the text. A command in backticks stays on one line, so that it can be copied."""
    joined = printable(text)
    for command in ("`kubectl [^`]*`", "`[^`]*`"):  # In that order, since a cloud's error may have a lone backtick.
        joined = re.sub(command, lambda found: found[0].replace(" ", "\0"), joined)
    for wrapped in textwrap.wrap(joined, WIDTH - indent, break_long_words=False, break_on_hyphens=False):
        line = wrapped.replace("\0", " ")
        echo_line(coloured(line, colour) if colour else line, indent)


def echo_table(headers: Sequence[str], rows: Iterable[Sequence[object]], indent: int = 0) -> None:
    """Prints a table, with its columns two spaces apart.

    A library's search for numbers and colours took 0.3 s at 5,000 rows.
    """
    table = [[_safe(cell) for cell in row] for row in (headers, *rows)]
    widths = [max(map(_width, column)) for column in itertools.zip_longest(*table, fillvalue="")]
    padded = ([cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=False)] for row in table)
    click.echo("\n".join(" " * indent + "  ".join(cells).rstrip() for cells in padded))


def _width(cell: str) -> int:
    return len(click.unstyle(cell) if isinstance(cell, Styled) else cell)


def bar(used: int, limit: int) -> Styled:
    """A gauge of the used slots. It is full only when nothing is free."""
    filled = BAR_WIDTH if used >= limit else used * BAR_WIDTH // limit
    colour = "red" if used >= limit else "yellow" if filled >= BAR_WIDTH - 2 else "green"
    return coloured(f"[{'#' * filled:.<{BAR_WIDTH}}]", colour)


class Progress:
    """Counts long listings on standard error. They may run side by side."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._counts:
            click.echo("\r\x1b[K", nl=False, err=True)

    def counting(self, items: Iterable[T], what: str) -> Iterator[T]:
        for count, item in enumerate(items, start=1):
            if count % PROGRESS_EVERY == 0:
                self._counts[what] = count
                total = sum(self._counts.copy().values())
                click.echo(f"\rReading the cluster: {total} objects", nl=False, err=True)
            yield item
