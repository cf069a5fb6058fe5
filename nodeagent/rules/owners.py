"""Which kinds of owner recreate an evicted pod."""

import functools
import re
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from nodeagent.base.records import Record
from nodeagent.rules.datafile import Strict, parse_file

BUILT_IN = Path(__file__).with_name("owners.yaml")
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9]*(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


class OwnerKind(Strict):
    """How one kind of owner treats an evicted pod. owners.yaml explains the fields."""

    replaces: bool = False
    loss: str = ""
    keeps_name: bool = False
    is_ordered: bool = False
    waits_for_pending: bool = False


class _OwnerFile(Strict):
    version: Literal["1"]
    owners: dict[str, OwnerKind]


class Owners(Record):
    """The built-in table of owner kinds, with the kinds that an admin has added."""

    added: frozenset[str] = frozenset()  # The kinds that an admin vouches for, in lower case.

    def describe(self, kind: str, is_vouched_for: bool = False) -> OwnerKind:
        known = _built_in().get(kind) or OwnerKind()
        return replace(known, replaces=True) if is_vouched_for or kind.lower() in self.added else known


def check_kind(kind: str) -> str:
    """Checks a Kind.group, and returns it as `Owners.added` holds it."""
    if not _KIND.fullmatch(kind.strip()):
        raise ValueError(f"{kind[:80]!r} is not Kind.group, as in Cluster.postgresql.cnpg.io")
    return kind.strip().lower()


def built_in_kinds() -> set[str]:
    return set(_built_in())


@functools.cache
def _built_in() -> dict[str, OwnerKind]:
    return parse_file(BUILT_IN.read_bytes(), _OwnerFile).owners
