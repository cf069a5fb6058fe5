"""What the error of a failed attach means: that the node is full, or some other cause."""

import enum
import functools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Literal

from nodeagent.base.records import Record
from nodeagent.base.text import brief
from nodeagent.rules.datafile import DriverName, Strict, as_list, as_text, must, not_empty, parse_file

KNOWN_ERRORS = Path(__file__).with_name("attach_errors.yaml")
SHORTEST_FRAGMENT = 6  # A shorter fragment would match errors of every kind.

BUILT_IN = Path(__file__).with_name("refusals.yaml")
RESOURCE_EXHAUSTED = 8
# What else can be exhausted, in words too vague for attach_errors.yaml to name a cause.
_NOT_OF_THE_NODE = re.compile(
    r"quota|(?<![a-z])rate(?![a-z])"
    r"|larger than max|message too large|grpc: |rst_stream"  # gRPC uses the same code for its own limits.
)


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


def _pattern_with(*groups: str) -> Callable[[object], re.Pattern[str]]:
    """Returns a function that compiles a regular expression that must have these named groups."""

    def compile_pattern(given: object) -> re.Pattern[str]:
        if not isinstance(given, str):
            raise ValueError("must be a single regular expression, in quotes")
        try:
            pattern = re.compile(given, re.IGNORECASE)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        for group in groups:
            if group not in pattern.groupindex:
                raise ValueError(f"needs a group (?P<{group}>...)")
        return pattern

    return compile_pattern


class RefusalFile(Strict):
    """The built-in table of refusals, or an admin's."""

    version: Literal["1"]
    refusals: dict[DriverName, Annotated[list[AllOf], as_list]]
    maxima: dict[DriverName, Annotated[re.Pattern[str], _pattern_with("maximum")]] = {}
    disk_counts: dict[DriverName, Annotated[re.Pattern[str], _pattern_with("disks")]] = {}
    disk_types: dict[DriverName, Annotated[re.Pattern[str], _pattern_with("type", "most")]] = {}
    batches: dict[DriverName, Annotated[list[Fragment], as_list]] = {}


class Refusal(Record):
    """An attach error that means a full node."""

    maximum: int | None = None  # The disks that the machine holds, foreign ones too, where the error states that.
    disk_type: str = ""  # Where the error is of one type of disk alone.
    most_of_type: int | None = None
    is_of_a_batch: bool = False  # If several disks did not fit together, the node may have room for some.


class Refusals(Record):
    """The built-in table of refusals, with the files that admins have added."""

    added: tuple[RefusalFile, ...] = ()

    def read(self, driver: str, message: str, code: int | None, answer: int | None = None) -> Refusal | None:
        """Reads an attach error as a refusal.

        None for an error of any other cause than a full node. `answer` is the CSI driver's own limit for the node.
        """
        text, files, is_of_a_batch = message.lower(), self._files, self.attaches_in_batches(driver)
        if stated := _search((file.maxima.get(driver) for file in files), text, number="maximum"):
            return Refusal(maximum=int(stated["maximum"]) or None, is_of_a_batch=is_of_a_batch)
        if counted := _search((file.disk_counts.get(driver) for file in files), text, number="disks"):
            return Refusal() if answer is not None and int(counted["disks"]) >= answer else None
        if typed := _search((file.disk_types.get(driver) for file in files), text, number="most"):
            return Refusal(disk_type=brief(typed["type"] or ""), most_of_type=int(typed["most"]) or None)
        return Refusal(is_of_a_batch=is_of_a_batch) if self._mean_full(driver, text, code) else None

    def attaches_in_batches(self, driver: str) -> bool:
        return any(driver in file.batches for file in self._files)

    def failed_with_its_batch(self, driver: str, message: str) -> bool:
        """Whether the error says only that the attach was part of a batch that failed, for whatever cause."""
        return any(fragment in message.lower() for file in self._files for fragment in file.batches.get(driver, ()))

    @property
    def _files(self) -> tuple[RefusalFile, ...]:
        return (*self.added, _built_in())

    def _mean_full(self, driver: str, text: str, code: int | None) -> bool:
        tables = [file.refusals[driver] for file in self._files if driver in file.refusals]
        if tables:  # The code alone would mislead: GCE's ResourceExhausted is about quotas.
            return any(matches(table, text) for table in tables)
        is_exhausted = code == RESOURCE_EXHAUSTED or "resourceexhausted" in text
        return is_exhausted and not _NOT_OF_THE_NODE.search(text) and cause_in(driver, text).may_hide_a_full_node


def well_known_drivers() -> set[str]:
    return set(_built_in().refusals)


def parse_refusals(text: bytes) -> RefusalFile:
    return parse_file(text, RefusalFile)


def _search(patterns: Iterable[re.Pattern[str] | None], text: str, number: str) -> re.Match[str] | None:
    """The first match in which the group `number` is a plausible number of disks."""
    for pattern in filter(None, patterns):
        if (found := pattern.search(text)) and re.fullmatch(r"[0-9]{1,4}", found[number] or ""):
            return found
    return None


@functools.cache
def _built_in() -> RefusalFile:
    return parse_file(BUILT_IN.read_bytes(), RefusalFile)
