"""What an error of the cloud's means, where it does not mean a full node."""

import enum
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from nodeagent.base.quantities import DriverName
from nodeagent.rules.datafile import Strict, as_list, parse_file

BUILT_IN = Path(__file__).with_name("attach_errors.yaml")

# A shorter one would match errors of every kind.
Fragment = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=6)]
AllOf = Annotated[list[Fragment], BeforeValidator(as_list), Field(min_length=1)]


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
    known = _built_in()
    tables = (*known.drivers.get(driver, {}).items(), *known.any_driver.items())
    return next((cause for cause, entries in tables if matches(entries, text)), AttachCause.OTHER)


def matches(entries: Iterable[AllOf], text: str) -> bool:
    """Whether the text, which is in lower case, has all the fragments of one entry."""
    return any(all(fragment in text for fragment in entry) for entry in entries)


@functools.cache
def _built_in() -> _ErrorFile:
    return parse_file(BUILT_IN.read_bytes(), _ErrorFile)
