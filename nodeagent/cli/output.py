"""`-o`: a command makes a value, and the printer of the chosen format shows it."""

import itertools
import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, Self, TypeVar

import click
import yaml

from nodeagent.base.objects import Json
from nodeagent.base.records import T
from nodeagent.base.text import printable
from nodeagent.cli.options import F, cluster_field

BAR_WIDTH = 10
WIDTH = 100  # The most. A narrower terminal gets shorter lines.
NARROWEST = 30
PROGRESS_EVERY, PROGRESS_EVERY_BYTES = 500, 4 * 2**20


class Styled(str):
    """Text that is already safe, and may hold colour. click drops the colour where there is no terminal."""


def coloured(text: str, colour: str) -> Styled:
    safe = printable(text)
    return Styled(safe if os.environ.get("NO_COLOR") else click.style(safe, fg=colour))


def _safe(cell: object) -> str:
    return cell if isinstance(cell, Styled) else printable("-" if cell is None else str(cell))


def echo_line(text: str = "", indent: int = 0) -> None:
    click.echo(" " * indent + _safe(text))


def echo_paragraph(text: str, indent: int = 0, colour: str | None = None, label: str = "") -> None:
    """Wraps the text. `label` stands before its first line, and the other lines are indented as far."""
    width = min(shutil.get_terminal_size().columns, WIDTH) if sys.stdout.isatty() else WIDTH
    for position, line in enumerate(wrapped(text, width - indent - len(label))):
        labelled = (" " * len(label) if position else label) + line
        echo_line(coloured(labelled, colour) if colour else labelled, indent)


def wrapped(text: str, width: int) -> list[str]:
    """The text's lines. A command in backticks stays on one line, so that it can be copied."""
    joined = printable(text)
    for command in ("`kubectl [^`]*`", "`[^`]*`"):  # In that order, since a cloud's error may have a lone backtick.
        joined = re.sub(command, lambda found: found[0].replace(" ", "\0"), joined)
    lines = textwrap.wrap(joined, max(width, NARROWEST), break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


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
    """Counts large files and long listings on standard error. Listings may run side by side."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._bytes = 0
        self._is_shown = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_shown:
            click.echo("\r\x1b[K", nl=False, err=True)

    def counting(self, items: Iterable[T], what: str) -> Iterator[T]:
        for count, item in enumerate(items, start=1):
            if count % PROGRESS_EVERY == 0:
                self._counts[what] = count
                self._show(f"Reading the cluster: {sum(self._counts.copy().values())} objects")
            yield item

    def add_bytes(self, count: int) -> None:
        before, self._bytes = self._bytes, self._bytes + count
        if before // PROGRESS_EVERY_BYTES != self._bytes // PROGRESS_EVERY_BYTES and sys.stderr.isatty():
            self._show(f"Reading the files: {self._bytes >> 20} MiB")

    def _show(self, text: str) -> None:
        self._is_shown = True
        click.echo(f"\r{text}", nl=False, err=True)


class Printable(Protocol):
    def document(self) -> Json:
        """The report as plain data. Scripts rely on its fields."""


Shown = TypeVar("Shown", bound=Printable)


def show_json(report: Printable) -> None:
    click.echo(json.dumps(cluster_field() | report.document(), indent=2))


def show_yaml(report: Printable) -> None:
    click.echo(yaml_text(cluster_field() | report.document()), nl=False)


# The formats that every report has.
PRINTERS: dict[str, Callable[[Printable], None]] = {"json": show_json, "yaml": show_yaml}


def output_option(*own_formats: str) -> Callable[[F], F]:
    """The -o option of a command. `own_formats` are the formats that this command alone has, beside text."""
    formats = click.Choice(["text", *own_formats, *PRINTERS])
    return click.option("-o", "--output", type=formats, default="text", help="The format.")


def show(report: Shown, output: str, **own_printers: Callable[[Shown], None]) -> None:
    """Prints the report. The command gives the printer of `text`, and of each format of its own."""
    {**PRINTERS, **own_printers}[output](report)


# PyYAML that was built from source may lack the faster one.
class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


# Text that helm, kubectl or yq would read as a boolean or a number must get quotes, though PyYAML would not.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"[yYnN]$"), list("yYnN"))
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(0[oOxXbB][0-9a-fA-F_]+|(\.[0-9]|[0-9][0-9_]*\.?)[0-9_]*([eE][-+]?[0-9]+)?)$"),
    list("-+.0123456789"),
)


def yaml_text(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False)
