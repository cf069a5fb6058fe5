"""Text for a terminal."""

import os
from collections.abc import Iterable, Sequence

import click
from tabulate import tabulate

from nodeagent.values import printable


class Styled(str):
    """Text that is already safe, and may hold colour. click drops the colour where there is no terminal."""


def coloured(text: str, colour: str) -> Styled:
    safe = printable(text)
    return Styled(safe if os.environ.get("NO_COLOR") else click.style(safe, fg=colour))


def _safe(cell: object) -> str:
    return cell if isinstance(cell, Styled) else printable("-" if cell is None else str(cell))


def echo_line(text: str = "", indent: int = 0) -> None:
    click.echo(" " * indent + _safe(text))


def echo_table(headers: Sequence[str], rows: Iterable[Sequence[object]], indent: int = 0) -> None:
    table = tabulate([[_safe(cell) for cell in row] for row in rows], headers, "plain", disable_numparse=True)
    click.echo("\n".join(" " * indent + line.rstrip() for line in table.splitlines()))


def byte_size(amount: int) -> str:
    power = min(max(amount.bit_length() - 1, 0) // 10, 5)
    return f"{amount / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"
