"""A node's volumes, followed from the first sign of an attach until the last of the detach."""

import enum
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import msgspec

from nodeagent.base.names import VSPHERE
from nodeagent.base.records import Record
from nodeagent.limits.volume_attachment import Attachment
from nodeagent.rules.attach_errors import AttachCause

LONGEST_TRANSIT_SECONDS = 600  # For an attach or a detach that its VolumeAttachment does not confirm.
_CSI_VOLUME_PREFIX = "kubernetes.io/csi/"
_INTERRUPTED = re.compile(r"deadline|cancel|timed? ?out|rate limiter", re.IGNORECASE)


class ListedHandles(Record):
    """The handles of one driver's volumes, as the Node lists them."""

    attached: frozenset[str] = frozenset()
    in_use: frozenset[str] = frozenset()  # Includes those that still wait to be attached.

    @property
    def handles(self) -> frozenset[str]:
        return self.attached | self.in_use

    def without(self, globs: Sequence[str]) -> "ListedHandles":
        dropped = {handle for glob in globs for handle in self.handles if fnmatchcase(handle, glob)}
        return ListedHandles(self.attached - dropped, self.in_use - dropped)


def handles_by_driver(attached_names: Sequence[str], names_in_use: Sequence[str]) -> dict[str, ListedHandles]:
    """Reads a Node's two lists of volumes."""
    attached, in_use = _by_driver(attached_names), _by_driver(names_in_use)
    return {
        driver: ListedHandles(frozenset(attached.get(driver, ())), frozenset(in_use.get(driver, ())))
        for driver in attached.keys() | in_use.keys()
    }


def uncounted_volumes(volumes: Mapping[str, ListedHandles]) -> dict[str, int]:
    """By CSI driver, how many of the listed volumes the scheduler overlooks."""
    overlooked = (driver for driver in volumes for handle in volumes[driver].handles if not is_counted(driver, handle))
    return dict(Counter(overlooked))


def is_counted(driver: str, handle: str) -> bool:
    """Whether the scheduler counts it. It overlooks a migrated vSphere volume, whose handle is a datastore path."""
    return driver != VSPHERE or not (handle.startswith("[") or handle.endswith(".vmdk"))


def _by_driver(volume_names: Sequence[str]) -> dict[str, set[str]]:
    handles: dict[str, set[str]] = {}
    for name in volume_names:
        if name.startswith(_CSI_VOLUME_PREFIX):
            driver, _, handle = name.removeprefix(_CSI_VOLUME_PREFIX).partition("^")
            handles.setdefault(driver, set()).add(handle)
    return handles


class AttachmentState(enum.Enum):
    """What a VolumeAttachment says."""

    ABSENT = enum.auto()
    PENDING = enum.auto()
    FAILED = enum.auto()  # With an error that leaves no doubt that no disk came.
    ATTACHED = enum.auto()  # It says so until the detach has succeeded.


def attachment_state(attachment: Attachment | None) -> AttachmentState:
    if attachment is None:
        return AttachmentState.ABSENT
    if attachment.is_attached:
        return AttachmentState.ATTACHED
    message = attachment.error.message if attachment.error else ""
    # After throttling or an interrupted call, the cloud may have attached the disk all the same.
    if not message or attachment.cause is AttachCause.THROTTLED or _INTERRUPTED.search(message):
        return AttachmentState.PENDING
    return AttachmentState.FAILED


class VolumeState(enum.Enum):
    ATTACHING = enum.auto()  # Only in `volumesInUse`. Its disk may be there, may come, or may never come.
    ATTACHED = enum.auto()  # In `volumesAttached`. Its disk is there, give or take a grace.
    UNLISTED = enum.auto()  # In neither, with a VolumeAttachment as far as we know: detaching, or not listed yet.
    GONE = enum.auto()  # Its VolumeAttachment is gone too. Its disk may linger for a grace.


class FollowedVolume(msgspec.Struct):
    """A volume on its way onto a node, on it, or on its way off. Times are of the monotonic clock."""

    state: VolumeState
    first_seen: float
    since: float  # When it entered its state.
    attachment: AttachmentState | None = None  # None until it has been looked up in this state.
    looked_up_at: float = -math.inf

    def enter(self, state: VolumeState, now: float) -> None:
        if state is not self.state:
            self.state, self.since, self.attachment = state, now, None

    def see_attachment(self, attachment: AttachmentState, now: float) -> None:
        if attachment is AttachmentState.ABSENT and self.state is VolumeState.UNLISTED:
            self.enter(VolumeState.GONE, now)
        self.attachment, self.looked_up_at = attachment, now

    @property
    def is_in_transit(self) -> bool:
        return self.state in (VolumeState.ATTACHING, VolumeState.UNLISTED)

    @property
    def last_news(self) -> float:
        return max(self.since, self.looked_up_at)

    def is_over(self, now: float, grace: float) -> bool:
        if self.state is VolumeState.GONE:
            return now >= self.since + grace
        return self.state is VolumeState.UNLISTED and now >= self.last_news + max(grace, LONGEST_TRANSIT_SECONDS)

    def may_have_a_disk(self, now: float, grace: float) -> bool:
        """Whether a disk with no id may be this volume's.

        A volume that is stuck without a disk must not hide a foreign disk for ever.
        """
        if not self.is_in_transit:
            return True
        if self.attachment is AttachmentState.FAILED:
            return False
        vouched_at = self.last_news if self.attachment is AttachmentState.ATTACHED else self.since
        return now < vouched_at + max(grace, LONGEST_TRANSIT_SECONDS)
