"""Tells the disks that Kubernetes attached from foreign ones, without flapping while one comes or goes.

A disk and its volume come and go up to a *grace* apart, in either order. So the evidence gives only a least and a most
number of foreign disks, and the count moves when it falls outside them.
"""

import bisect
import enum
import math
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from nodeagent.findings import Device
from nodeagent.limits.volumes import AttachmentState, FollowedVolume, ListedHandles, VolumeState

UNNAMED_DISK = Device("disk", "")
LEADING_NUMBER = "[0-9]*"  # At the start of a pattern, it stands for digits only.


class DiskState(enum.Enum):
    UNNAMED = enum.auto()  # It has no handle. Such disks are judged together, by their number and their ages.
    UNDECIDED = enum.auto()  # No volume matches it, but one still may.
    KUBERNETES = enum.auto()  # A volume matches it.
    FOREIGN = enum.auto()  # None does, and its grace is over or it has no VolumeAttachment.


@dataclass
class _Disk:
    device: Device
    arrived: float
    state: DiskState = DiskState.UNDECIDED
    unattached_at: dict[str, float] = field(default_factory=dict)  # When a handle had no VolumeAttachment.

    @property
    def is_exact(self) -> bool:
        return "*" not in self.device.handle

    @property
    def unasked_handles(self) -> list[str]:
        if self.is_exact:
            handles = [self.device.handle] if self.state in (DiskState.UNDECIDED, DiskState.FOREIGN) else []
        else:
            handles = list(self.device.likely_handles) if self.state is DiskState.UNDECIDED else []
        return [handle for handle in handles if handle not in self.unattached_at]

    def foreign_from(self, grace: float) -> float:
        """The time from which the disk counts as foreign, if no volume matches it.

        A scan from then on must still show the disk: a disk with no VolumeAttachment may have just been detached.
        """
        if self.device.handle in self.unattached_at:
            return min(self.arrived + grace, self.unattached_at[self.device.handle])
        # That a guessed handle has none proves less, so the grace runs from then.
        return min(self.unattached_at.values(), default=self.arrived) + grace


def matching_handles(disk: Device, handles: Iterable[str]) -> frozenset[str]:
    if "*" not in disk.handle:
        return frozenset({disk.handle}.intersection(handles))
    return frozenset(handle for handle in handles if _fits(handle, disk.handle))


def _fits(handle: str, pattern: str) -> bool:
    if pattern.startswith(LEADING_NUMBER):
        return handle[:1].isdigit() and fnmatchcase(handle.lstrip(string.digits), pattern.removeprefix(LEADING_NUMBER))
    return fnmatchcase(handle, pattern)


def _slot_disks(devices: Iterable[Device]) -> list[Device]:
    return [device for device in devices if device.kind == "disk" and device.takes_slot]


class Ownership:
    """Follows one CSI driver's disks. At each step: `see`, then `see_attachment` for each of `lookups`, then `judge`.

    `remembered` is the foreign devices of the last report. With no report, what is there at first gets no grace.
    """

    def __init__(self, grace: float, remembered: Sequence[Device] | None = None) -> None:
        self.foreign: tuple[Device, ...] = tuple(_slot_disks(remembered or ()))
        self._grace = grace
        self._recheck = min(max(grace / 4, 0.25), 30)
        self._has_history = remembered is not None
        self._disks: dict[tuple[str, int, int], _Disk] = {}
        self._departures: list[float] = []
        self._volumes: dict[str, FollowedVolume] = {}
        self._matched: set[str] = set()
        self._judged_at = -math.inf

    def see(self, devices: Sequence[Device], listed: ListedHandles, now: float) -> None:
        self._see_volumes(listed, now)
        self._see_disks(_slot_disks(devices), now)
        self._match()

    def lookups(self, now: float) -> list[str]:
        """The handles whose VolumeAttachments could change the result. A transit that is over soon needs none."""
        handles = [handle for disk in self._disks.values() for handle in disk.unasked_handles]
        asked_before = now - self._recheck if self._has_history else now
        handles += [handle for handle, volume in self._relied_on().items() if volume.last_news <= asked_before]
        return list(dict.fromkeys(handles))

    def see_attachment(self, handle: str, attachment: AttachmentState, now: float) -> None:
        if attachment is not AttachmentState.ABSENT:
            self._volumes.setdefault(handle, FollowedVolume(VolumeState.UNLISTED, now, now))
        if handle in self._volumes:
            self._volumes[handle].see_attachment(attachment, now)
        for disk in self._disks.values():
            if attachment is AttachmentState.ABSENT and handle in disk.unasked_handles:
                disk.unattached_at[handle] = now

    def judge(self, scanned_at: float) -> None:
        """Sets `foreign`. A disk's wait counts as over only if the scan that showed it began after that."""
        for handle, volume in list(self._volumes.items()):
            if volume.is_over(scanned_at, self._grace):
                del self._volumes[handle]
        self._departures = [left for left in self._departures if scanned_at < left + self._grace]
        self._match()
        waits_end_by = scanned_at if self._has_history else math.inf
        for disk in self._in_state(DiskState.UNDECIDED):
            if disk.foreign_from(self._grace) <= waits_end_by:
                disk.state = DiskState.FOREIGN

        named = [replace(disk.device, generation=0, likely_handles=()) for disk in self._in_state(DiskState.FOREIGN)]
        counted = max(0, len(self.foreign) - len(named))
        least = self._least_unnamed(scanned_at, waits_end_by)
        if least > max(counted, self._unnamed_surplus()):
            # A new disk has taken an old one's name between two scans, so their ages prove nothing.
            for disk in self._in_state(DiskState.UNNAMED):
                disk.arrived = scanned_at
            least = 0
        # A foreign disk that has just got its name, or lost it, must stay counted.
        most = self._most_unnamed(scanned_at) + len(self._in_state(DiskState.UNDECIDED))
        self.foreign = (*named, *[UNNAMED_DISK] * min(max(counted, least), most))
        self._has_history, self._judged_at = True, scanned_at

    def foreign_among(self, devices: Sequence[Device]) -> tuple[Device, ...]:
        """All that holds a slot for someone other than Kubernetes."""
        return (*self.foreign, *(device for device in devices if device.takes_slot and device.kind != "disk"))

    @property
    def next_scan(self) -> float | None:
        """When time alone may change the result."""
        waiting = self._in_state(DiskState.UNDECIDED)
        if self._unnamed_surplus() != self.foreign.count(UNNAMED_DISK):
            waiting += self._in_state(DiskState.UNNAMED)
        is_lingering = any(self._volumes[handle].state is VolumeState.GONE for handle in self._matched)
        if not waiting and not is_lingering and not self._relied_on():
            return None
        ends = (disk.foreign_from(self._grace) for disk in waiting)
        return min([self._judged_at + self._recheck, *(end for end in ends if end > self._judged_at)])

    def _see_volumes(self, listed: ListedHandles, now: float) -> None:
        for handle in listed.handles:
            state = VolumeState.ATTACHED if handle in listed.attached else VolumeState.ATTACHING
            self._volumes.setdefault(handle, FollowedVolume(state, now, now)).enter(state, now)
        for handle in self._volumes.keys() - listed.handles:
            if self._volumes[handle].state is not VolumeState.GONE:
                self._volumes[handle].enter(VolumeState.UNLISTED, now)

    def _see_disks(self, devices: Sequence[Device], now: float) -> None:
        earlier, self._disks = self._disks, {}
        counted_handles = {device.handle for device in self.foreign}
        namesakes: Counter[str] = Counter()
        for device in devices:
            namesakes[device.name] += 1
            key = (device.name, device.generation, namesakes[device.name])
            disk = earlier.pop(key, None)
            if disk is None or disk.device.handle != device.handle:
                is_same_disk = disk is not None and not (disk.device.handle and device.handle)
                state = DiskState.FOREIGN if device.handle in counted_handles else DiskState.UNDECIDED
                disk = _Disk(device, disk.arrived if disk and is_same_disk else now, state)
            disk.device = device
            self._disks[key] = disk
        self._departures += [now for disk in earlier.values() if disk.state is not DiskState.FOREIGN]

    def _match(self) -> None:
        self._matched = set()
        for disk in self._disks.values():
            if not disk.device.handle:
                disk.state = DiskState.UNNAMED
            elif handles := matching_handles(disk.device, self._volumes):
                self._matched |= handles
                disk.state, disk.unattached_at = DiskState.KUBERNETES, {}
                for handle in handles:  # So that it still explains its disk, should that lose its name.
                    self._volumes[handle].first_seen = min(self._volumes[handle].first_seen, disk.arrived)
            elif disk.state is DiskState.KUBERNETES:
                disk.state = DiskState.UNDECIDED

    def _in_state(self, state: DiskState) -> list[_Disk]:
        return [disk for disk in self._disks.values() if disk.state is state]

    def _unmatched(self) -> list[FollowedVolume]:
        return [volume for handle, volume in self._volumes.items() if handle not in self._matched]

    def _relied_on(self) -> dict[str, FollowedVolume]:
        """The volumes in transit that may be keeping a disk from being counted."""
        surplus = self._unnamed_surplus()

        def is_relied_on(handle: str, volume: FollowedVolume) -> bool:
            if volume.state is VolumeState.UNLISTED:
                return handle in self._matched or surplus > 0
            is_attaching = volume.state is VolumeState.ATTACHING and handle not in self._matched
            return is_attaching and surplus > self.foreign.count(UNNAMED_DISK)

        return {handle: volume for handle, volume in self._volumes.items() if is_relied_on(handle, volume)}

    def _unnamed_surplus(self) -> int:
        """The number of foreign disks among the unnamed disks, if nothing is in transit."""
        attached = sum(volume.state is VolumeState.ATTACHED for volume in self._unmatched())
        return max(0, len(self._in_state(DiskState.UNNAMED)) - attached)

    def _least_unnamed(self, now: float, waits_end_by: float) -> int:
        """The least number of unnamed disks that are foreign.

        A disk can belong only to a volume that showed by the end of its grace. So newer volumes hide no disk.
        """
        volumes = sorted(volume.first_seen for volume in self._unmatched() if volume.may_have_a_disk(now, self._grace))
        grace_ends = sorted(disk.arrived + self._grace for disk in self._in_state(DiskState.UNNAMED))
        shortfalls = (
            disks - bisect.bisect_right(volumes, end)
            for disks, end in enumerate(grace_ends, start=1)
            if end <= waits_end_by
        )
        return max([0, *shortfalls])

    def _most_unnamed(self, now: float) -> int:
        """The most unnamed disks that can be foreign.

        A volume that has been attached for a grace has its disk among the disks seen in that time.
        """
        present = len(self._in_state(DiskState.UNNAMED))
        settled = sum(v.state is VolumeState.ATTACHED and v.since + self._grace <= now for v in self._unmatched())
        return max(0, min(present, present + len(self._departures) - settled))
