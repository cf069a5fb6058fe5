"""The causes of attach errors, other than a full node."""

import enum
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from nodeagent.rules.datafile import DriverName, Strict, as_list, as_text, must, not_empty, parse_file

KNOWN_ERRORS = Path(__file__).with_name("attach_errors.yaml")
SHORTEST_FRAGMENT = 6  # A shorter fragment would match errors of every kind.


def _fragment(given: object) -> str:
    fragment = as_text(given).strip()
    if len(fragment) < SHORTEST_FRAGMENT:
        raise must(f"have at least {SHORTEST_FRAGMENT} characters", given)
    return fragment.lower()


Fragment = Annotated[str, _fragment]
AllOf = Annotated[list[Fragment], as_list, not_empty]


class AttachCause(enum.StrEnum):
    """Why an attach fails. Scripts rely on the values."""

    THROTTLED = "throttled"
    ACCOUNT_QUOTA = "accountQuota"
    WRONG_ZONE = "wrongZone"
    WRONG_DISK_TYPE = "wrongDiskType"
    ATTACHED_ELSEWHERE = "attachedElsewhere"
    HUNG = "hung"
    OTHER = "other"

    @property
    def may_hide_a_full_node(self) -> bool:
        return self in (AttachCause.HUNG, AttachCause.OTHER)


class _ErrorFile(Strict):
    version: Literal["1"]
    drivers: dict[DriverName, dict[AttachCause, list[AllOf]]]
    any_driver: dict[AttachCause, list[AllOf]]


def cause_in(driver: str, message: str) -> AttachCause:
    """Why an attach failed, by its error message."""
    text = message.lower().replace("rate limiter", "")  # That is client-go's own, and not the cloud's rate limit.
    known = _known_errors()
    tables = (*known.drivers.get(driver, {}).items(), *known.any_driver.items())
    return next((cause for cause, entries in tables if matches(entries, text)), AttachCause.OTHER)


def matches(entries: Iterable[AllOf], text: str) -> bool:
    """Whether the text, which is in lower case, has all the fragments of one entry."""
    return any(all(fragment in text for fragment in entry) for entry in entries)


@functools.cache
def _known_errors() -> _ErrorFile:
    return parse_file(KNOWN_ERRORS.read_bytes(), _ErrorFile)
