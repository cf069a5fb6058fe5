"""Which attach errors mean that the node is full."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from nodeagent.base.dns import DriverName
from nodeagent.rules.datafile import parse_file
from nodeagent.rules.strict import Strict, as_list

BUILT_IN = Path(__file__).with_name("refusals.yaml")
RESOURCE_EXHAUSTED = 8
_NOT_OF_THE_NODE = re.compile(
    r"quota|(?<![a-z])rate(?![a-z])|rate.?(limit|exceed)|throttl|too.?many.?requests|request.?limit"
)

# A shorter one would match errors of every kind.
_Fragment = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=6)]
_AllOf = Annotated[list[_Fragment], BeforeValidator(as_list), Field(min_length=1)]


class RefusalFile(Strict):
    version: Literal["1"]
    refusals: dict[DriverName, Annotated[list[_AllOf], BeforeValidator(as_list)]]


@dataclass(frozen=True)
class Refusals:
    added: tuple[RefusalFile, ...] = ()  # By admins, to the built-in table.

    def mean_full(self, driver: str, message: str, code: int | None) -> bool:
        text = message.lower()
        tables = [file.refusals[driver] for file in (_built_in(), *self.added) if driver in file.refusals]
        if tables:  # The code alone would mislead: GCE's ResourceExhausted is about quotas.
            return any(all(fragment in text for fragment in entry) for table in tables for entry in table)
        is_exhausted = code == RESOURCE_EXHAUSTED or "resourceexhausted" in text
        return is_exhausted and not _NOT_OF_THE_NODE.search(text)


def well_known_drivers() -> set[str]:
    return set(_built_in().refusals)


def parse_refusals(text: bytes) -> RefusalFile:
    return parse_file(text, RefusalFile)


@functools.cache
def _built_in() -> RefusalFile:
    return parse_refusals(BUILT_IN.read_bytes())
