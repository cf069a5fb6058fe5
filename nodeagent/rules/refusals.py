"""Which attach errors mean that the node is full, and what else they tell."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from nodeagent.base.dns import DriverName
from nodeagent.rules.attach_errors import AllOf, Fragment, cause_in, matches
from nodeagent.rules.datafile import parse_file
from nodeagent.rules.strict import Strict, as_list

BUILT_IN = Path(__file__).with_name("refusals.yaml")
RESOURCE_EXHAUSTED = 8
# What else can be exhausted, in words too vague for attach_errors.yaml to name a cause.
_NOT_OF_THE_NODE = re.compile(
    r"quota|(?<![a-z])rate(?![a-z])"
    r"|larger than max|message too large|grpc: |rst_stream"  # gRPC uses the same code for its own limits.
)


class RefusalFile(Strict):
    version: Literal["1"]
    refusals: dict[DriverName, Annotated[list[AllOf], BeforeValidator(as_list)]]


class _BuiltInFile(RefusalFile):
    """The built-in table of refusals.

    Admins' files lack these fields, since an earlier release must be able to read them.
    """

    maxima: dict[DriverName, re.Pattern[str]]
    disk_counts: dict[DriverName, re.Pattern[str]]
    disk_types: dict[DriverName, re.Pattern[str]]
    batches: dict[DriverName, list[Fragment]]


@dataclass(frozen=True)
class Refusal:
    """An attach error that means a full node."""

    maximum: int | None = None  # The disks that the machine holds, foreign ones too, where the error states that.
    disk_type: str = ""  # Where the error is of one type of disk alone.
    most_of_type: int | None = None
    is_of_a_batch: bool = False  # If several disks did not fit together, the node may have room for some.


@dataclass(frozen=True)
class Refusals:
    added: tuple[RefusalFile, ...] = ()  # By admins, to the built-in table.

    def read(self, driver: str, message: str, code: int | None, answer: int | None = None) -> Refusal | None:
        """Reads an attach error as a refusal.

        None for an error of any other cause than a full node. `answer` is the CSI driver's own limit for the node.
        """
        text, known = message.lower(), _built_in()
        if stated := _search(known.maxima.get(driver), text):
            return Refusal(maximum=int(stated["maximum"]), is_of_a_batch=attaches_in_batches(driver))
        if counted := _search(known.disk_counts.get(driver), text):
            return Refusal() if answer is not None and int(counted["disks"]) >= answer else None
        if typed := _search(known.disk_types.get(driver), text):
            return Refusal(disk_type=typed["type"], most_of_type=int(typed["most"]))
        return Refusal(is_of_a_batch=attaches_in_batches(driver)) if self._mean_full(driver, text, code) else None

    def _mean_full(self, driver: str, text: str, code: int | None) -> bool:
        tables = [file.refusals[driver] for file in (_built_in(), *self.added) if driver in file.refusals]
        if tables:  # The code alone would mislead: GCE's ResourceExhausted is about quotas.
            return any(matches(table, text) for table in tables)
        is_exhausted = code == RESOURCE_EXHAUSTED or "resourceexhausted" in text
        return is_exhausted and not _NOT_OF_THE_NODE.search(text) and cause_in(driver, text).may_hide_a_full_node


def attaches_in_batches(driver: str) -> bool:
    return driver in _built_in().batches


def failed_with_its_batch(driver: str, message: str) -> bool:
    """Whether the error says only that the attach was part of a batch that failed, for whatever cause."""
    return any(fragment in message.lower() for fragment in _built_in().batches.get(driver, ()))


def well_known_drivers() -> set[str]:
    return set(_built_in().refusals)


def parse_refusals(text: bytes) -> RefusalFile:
    return parse_file(text, RefusalFile)


def _search(pattern: re.Pattern[str] | None, text: str) -> re.Match[str] | None:
    return pattern.search(text) if pattern else None


@functools.cache
def _built_in() -> _BuiltInFile:
    return parse_file(BUILT_IN.read_bytes(), _BuiltInFile)
