"""What the error of a failed mount, or of a claim that gets no volume, means. wait_errors.yaml has the words."""

import enum
import functools
from pathlib import Path
from typing import Literal

from nodeagent.rules.attach_errors import AllOf, matches
from nodeagent.rules.datafile import Strict, parse_file

KNOWN_ERRORS = Path(__file__).with_name("wait_errors.yaml")


class MountCause(enum.StrEnum):
    """Why a volume does not mount. Scripts rely on the values."""

    OWNERSHIP_CHANGE = "ownershipChange"
    STILL_IN_USE = "stillInUse"
    FILE_SYSTEM = "fileSystem"
    SOURCE_MISSING = "sourceMissing"
    SUB_PATH = "subPath"
    UNREACHABLE = "unreachable"
    OTHER = "other"


class ClaimCause(enum.StrEnum):
    """Why a claim has no volume that a pod can use. Scripts rely on the values."""

    NO_DEFAULT_CLASS = "noDefaultClass"
    CLASS_MISSING = "classMissing"
    NO_CAPACITY = "noCapacity"
    NO_VOLUME_LEFT = "noVolumeLeft"
    SNAPSHOT_NOT_READY = "snapshotNotReady"
    ACCOUNT_QUOTA = "accountQuota"
    NODE_GONE = "nodeGone"
    DELETING = "deleting"
    OTHER = "other"


class _ErrorFile(Strict):
    version: Literal["1"]
    mounts: dict[MountCause, list[AllOf]] = {}
    claims: dict[ClaimCause, list[AllOf]] = {}
    not_of_a_volume: list[AllOf] = []


def mount_cause_in(message: str) -> MountCause:
    text, known = message.lower(), _known_errors().mounts
    return next((cause for cause, entries in known.items() if matches(entries, text)), MountCause.OTHER)


def claim_cause_in(message: str) -> ClaimCause:
    text, known = message.lower(), _known_errors().claims
    return next((cause for cause, entries in known.items() if matches(entries, text)), ClaimCause.OTHER)


def is_not_of_a_volume(container_error: str) -> bool:
    """Whether it is known that this failure to create a container has another cause than a volume."""
    return matches(_known_errors().not_of_a_volume, container_error.lower())


@functools.cache
def _known_errors() -> _ErrorFile:
    return parse_file(KNOWN_ERRORS.read_bytes(), _ErrorFile)
