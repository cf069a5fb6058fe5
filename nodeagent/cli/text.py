"""Text for a terminal."""

import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import click
from tabulate import tabulate

from nodeagent.base.text import printable
from nodeagent.base.values import T

BAR_WIDTH = 10
PARAGRAPH_WIDTH = 100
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


def echo_paragraph(text: str, indent: int = 0) -> None:
    for line in textwrap.wrap(printable(text), PARAGRAPH_WIDTH, break_long_words=False, break_on_hyphens=False):
        echo_line(line, indent)


def echo_table(headers: Sequence[str], rows: Iterable[Sequence[object]], indent: int = 0) -> None:
    table = tabulate([[_safe(cell) for cell in row] for row in rows], headers, "plain", disable_numparse=True)
    click.echo("\n".join(" " * indent + line.rstrip() for line in table.splitlines()))


def bar(used: int, limit: int) -> Styled:
    """Full only when nothing is free."""
    filled = BAR_WIDTH if used >= limit else used * BAR_WIDTH // limit
    colour = "red" if used >= limit else "yellow" if filled >= BAR_WIDTH - 2 else "green"
    return coloured(f"[{'#' * filled:.<{BAR_WIDTH}}]", colour)


def with_progress(items: Iterable[T], what: str) -> Iterator[T]:
    """Counts a long listing on standard error, where that is a terminal."""
    is_shown = False
    try:
        for count, item in enumerate(items, start=1):
            if count % PROGRESS_EVERY == 0 and sys.stderr.isatty():
                click.echo(f"\rReading {what}: {count}", nl=False, err=True)
                is_shown = True
            yield item
    finally:
        if is_shown:
            click.echo("\r\x1b[K", nl=False, err=True)
