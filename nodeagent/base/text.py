"""Words for messages, and outside text made safe to show."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

MAX_MESSAGE_LENGTH = 600


def printable(text: str) -> str:
    """Escapes control characters, so that outside text cannot forge a log line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def brief(text: str) -> str:
    """One printable line, short enough for an Event or the report."""
    text = printable(text[: MAX_MESSAGE_LENGTH + 1])
    return text if len(text) <= MAX_MESSAGE_LENGTH else text[: MAX_MESSAGE_LENGTH - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def some_of(names: Sequence[str], most: int = 3) -> str:
    """Lists the first names, and says how many more there are."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def byte_size(amount: int) -> str:
    power = min(max(amount.bit_length() - 1, 0) // 10, 5)
    return f"{amount / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def mark_of(name: str) -> str:
    """A short hash, to store in the place of a name that can be hundreds of characters long."""
    return hashlib.sha256(name.encode()).hexdigest()[:12]


def date_and_time(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%d %H:%M UTC")


def clock_time(unix_time: float, now: float) -> str:
    """The time of day, with the date where that is not plain."""
    is_near = abs(unix_time - now) < timedelta(hours=12).total_seconds()
    return datetime.fromtimestamp(unix_time, UTC).strftime("%H:%M UTC") if is_near else date_and_time(unix_time)
