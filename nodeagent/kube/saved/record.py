"""What a dump says of itself: that which its objects cannot show. docs/reference/formats.md describes it."""

from datetime import datetime
from typing import Annotated

import msgspec

from nodeagent.base.schema import Fields
from nodeagent.kube.saved.kinds import CONFIG_MAP

RECORD_FIELD = "volumeLimitsDump"  # Of the List, beside `items`.
FORMAT_VERSION = 1

_Number = Annotated[str, msgspec.Meta(pattern=r"^\d+\+?$")]
_NumberOrNone = Annotated[str, msgspec.Meta(pattern=r"^(\d+\+?)?$")]


class ServerVersion(Fields, frozen=True):
    major: _Number
    minor: _Number
    git_version: str
    emulation_major: _NumberOrNone = ""
    emulation_minor: _NumberOrNone = ""


class DumpRecord(Fields, frozen=True):
    version: int
    taken_at: datetime
    namespace: str  # The product's own.
    server: ServerVersion
    counts: dict[str, int]  # By the name of each list that was read, how many of its objects the dump has.
    forbidden: dict[str, str]  # By the same names, the API server's words.
    not_served: list[str]  # Kinds.
    leases: dict[str, bool]  # By path, whether a live replica held it.


def list_name(kind: str, namespace: str) -> str:
    """The name of a list. Only ConfigMaps are listed by namespace."""
    return f"{kind}/{namespace}" if kind == CONFIG_MAP else kind
