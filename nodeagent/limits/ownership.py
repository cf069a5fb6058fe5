"""Tells the disks that Kubernetes attached from foreign ones, without flapping while one comes or goes.

A disk and its volume come and go up to a *grace* apart, in either order. A disk with an id is matched with its volume,
and is in one of the states of `DiskState`. Disks with no id can only be counted, which `_UnnamedDisks` does.

A restarted agent knows only the last foreign disks, and nothing of a volume that has left the Node's lists. So a disk
whose VolumeAttachment ended just before the restart counts as foreign until it leaves. A detaching disk with no id, or
with only part of its handle, may count too if it stays for another grace.
"""

import bisect
import enum
import math
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import msgspec

from nodeagent.findings import Device
from nodeagent.limits.volumes import AttachmentState, FollowedVolume, ListedHandles, VolumeState

UNNAMED_DISK = Device("disk", "")
LEADING_NUMBER = "[0-9]*"  # At the start of a pattern, it stands for digits only.

_DiskKey = tuple[str, int, int]  # A disk's name, its generation, and its place among the disks of that name.


class DiskState(enum.Enum):
    """Whose a disk with an id is. A new disk is UNDECIDED, unless it is among the last foreign disks.

    any        -> KUBERNETES  a volume matches it
    KUBERNETES -> UNDECIDED   that volume has gone
    UNDECIDED  -> FOREIGN     its grace is over, or it has no VolumeAttachment
    """

    UNDECIDED = enum.auto()
    KUBERNETES = enum.auto()
    FOREIGN = enum.auto()


class _NamedDisk(msgspec.Struct):
    """A disk with an id, which gives its volume's handle or a pattern for that handle."""

    device: Device
    arrived: float
    state: DiskState
    unattached_at: dict[str, float] = {}  # When a handle had no VolumeAttachment.

    @property
    def unasked_handles(self) -> list[str]:
        """The handles whose VolumeAttachments would say whose the disk is, and have not been found absent."""
        if "*" not in self.device.handle:
            handles = [] if self.state is DiskState.KUBERNETES else [self.device.handle]
        else:
            handles = list(self.device.likely_handles) if self.state is DiskState.UNDECIDED else []
        return [handle for handle in handles if handle not in self.unattached_at]

    def see_match(self, has_volume: bool) -> None:
        if has_volume:
            self.state, self.unattached_at = DiskState.KUBERNETES, {}
        elif self.state is DiskState.KUBERNETES:
            self.state = DiskState.UNDECIDED

    def end_wait(self, by: float, grace: float) -> None:
        if self.state is DiskState.UNDECIDED and self.foreign_from(grace) <= by:
            self.state = DiskState.FOREIGN

    def foreign_from(self, grace: float) -> float:
        """The time from which the disk counts as foreign, if no volume matches it.

        A scan from then on must still show the disk: a disk with no VolumeAttachment may have just been detached.
        """
        if self.device.handle in self.unattached_at:
            return min(self.arrived + grace, self.unattached_at[self.device.handle])
        # That a guessed handle has none proves less, so the grace runs from then.
        return min(self.unattached_at.values(), default=self.arrived) + grace


class _UnnamedDisks(msgspec.Struct):
    """The disks with no id, which are judged together, by their number and their ages.

    The evidence gives only a least and a most number of foreign disks. The count moves when it falls outside them.
    Volumes that keep arriving less than a grace apart delay both the counting of a foreign disk and its release.
    """

    grace: float
    arrivals: dict[_DiskKey, float] = {}
    departures: list[float] = []  # When each disk left that may have been a volume's, with an id or without.
    volumes: list[FollowedVolume] = []  # The volumes that match no disk with an id.

    @property
    def surplus(self) -> int:
        """The number of foreign disks, if nothing is in transit."""
        return max(0, len(self.arrivals) - sum(volume.state is VolumeState.ATTACHED for volume in self.volumes))

    @property
    def grace_ends(self) -> list[float]:
        return sorted(arrived + self.grace for arrived in self.arrivals.values())

    def recount(self, counted: int, undecided: int, now: float, waits_end_by: float) -> int:
        """Returns the number of foreign disks, which was `counted`. `undecided` disks have an id and no owner yet."""
        self.departures = [left for left in self.departures if now < left + self.grace]
        least = self._least(now, waits_end_by)
        if least > max(counted, self.surplus):
            # A new disk has taken an old one's name between two scans, so their ages prove nothing.
            self.arrivals, least = dict.fromkeys(self.arrivals, now), 0
        # A foreign disk that has just got its id, or lost it, must stay counted.
        return min(max(counted, least), self._most(now) + undecided)

    def _least(self, now: float, waits_end_by: float) -> int:
        """The least number of disks that are foreign.

        A disk can belong only to a volume that showed by the end of its grace. So newer volumes hide no disk.
        """
        volumes = sorted(volume.first_seen for volume in self.volumes if volume.may_have_a_disk(now, self.grace))
        shortfalls = (
            disks - bisect.bisect_right(volumes, end)
            for disks, end in enumerate(self.grace_ends, start=1)
            if end <= waits_end_by
        )
        return max([0, *shortfalls])

    def _most(self, now: float) -> int:
        """The most disks that can be foreign.

        A volume that has been attached for a grace has its disk among the disks seen in that time.
        """
        attached = (volume for volume in self.volumes if volume.state is VolumeState.ATTACHED)
        present, settled = len(self.arrivals), sum(volume.since + self.grace <= now for volume in attached)
        return max(0, min(present, present + len(self.departures) - settled))


class Ownership:
    """Follows one CSI driver's disks. At each step: `see`, then `see_attachment` for each of `lookups`, then `judge`.

    `remembered` is the foreign devices of the last report. With no report, what is there at first gets no grace.
    """

    def __init__(self, grace: float, remembered: Sequence[Device] | None = None) -> None:
        self.foreign: tuple[Device, ...] = tuple(_slot_disks(remembered or ()))
        self._grace = grace
        self._recheck = min(max(grace / 4, 0.25), 30)
        self._has_history = remembered is not None
        self._named: dict[_DiskKey, _NamedDisk] = {}
        self._unnamed = _UnnamedDisks(grace)
        self._volumes: dict[str, FollowedVolume] = {}
        self._matched: set[str] = set()  # The handles that match a disk with an id.
        self._judged_at = -math.inf

    def see(self, devices: Sequence[Device], listed: ListedHandles, now: float) -> None:
        self._see_volumes(listed, now)
        self._see_disks(_slot_disks(devices), now)
        self._match()

    def lookups(self, now: float) -> list[str]:
        """The handles whose VolumeAttachments could change the result. A transit that is over soon needs none."""
        handles = [handle for disk in self._named.values() for handle in disk.unasked_handles]
        asked_before = now - self._recheck if self._has_history else now
        handles += [handle for handle, volume in self._relied_on().items() if volume.last_news <= asked_before]
        return list(dict.fromkeys(handles))

    def see_attachment(self, handle: str, attachment: AttachmentState, now: float) -> None:
        if attachment is not AttachmentState.ABSENT:
            self._volumes.setdefault(handle, FollowedVolume(VolumeState.UNLISTED, now, now))
        if handle in self._volumes:
            self._volumes[handle].see_attachment(attachment, now)
        for disk in self._named.values():
            if attachment is AttachmentState.ABSENT and handle in disk.unasked_handles:
                disk.unattached_at[handle] = now

    def judge(self, scanned_at: float) -> None:
        """Sets `foreign`. A disk's wait counts as over only if the scan that showed it began after that."""
        for handle, volume in list(self._volumes.items()):
            if volume.is_over(scanned_at, self._grace):
                del self._volumes[handle]
        self._match()
        waits_end_by = scanned_at if self._has_history else math.inf
        for disk in self._named.values():
            disk.end_wait(waits_end_by, self._grace)

        named = [replace(disk.device, generation=0, likely_handles=()) for disk in self._in_state(DiskState.FOREIGN)]
        counted, undecided = max(0, len(self.foreign) - len(named)), len(self._in_state(DiskState.UNDECIDED))
        unnamed = self._unnamed.recount(counted, undecided, scanned_at, waits_end_by)
        self.foreign = (*named, *[UNNAMED_DISK] * unnamed)
        self._has_history, self._judged_at = True, scanned_at

    def foreign_among(self, devices: Sequence[Device]) -> tuple[Device, ...]:
        """All that holds a slot for someone other than Kubernetes."""
        return (*self.foreign, *(device for device in devices if device.takes_slot and device.kind != "disk"))

    @property
    def next_scan(self) -> float | None:
        """When time alone may change the result."""
        wait_ends = [disk.foreign_from(self._grace) for disk in self._in_state(DiskState.UNDECIDED)]
        if self._unnamed.surplus != self.foreign.count(UNNAMED_DISK):
            wait_ends += self._unnamed.grace_ends
        is_lingering = any(self._volumes[handle].state is VolumeState.GONE for handle in self._matched)
        if not wait_ends and not is_lingering and not self._relied_on():
            return None
        return min([self._judged_at + self._recheck, *(end for end in wait_ends if end > self._judged_at)])

    def _see_volumes(self, listed: ListedHandles, now: float) -> None:
        for handle in listed.handles:
            state = VolumeState.ATTACHED if handle in listed.attached else VolumeState.ATTACHING
            self._volumes.setdefault(handle, FollowedVolume(state, now, now)).enter(state, now)
        for handle in self._volumes.keys() - listed.handles:
            if self._volumes[handle].state is not VolumeState.GONE:
                self._volumes[handle].enter(VolumeState.UNLISTED, now)

    def _see_disks(self, devices: Sequence[Device], now: float) -> None:
        """Sorts the disks by whether they have an id. A disk that gains or loses its id keeps its age."""
        earlier_named, self._named = self._named, {}
        earlier_unnamed, self._unnamed.arrivals = self._unnamed.arrivals, {}
        foreign_handles = {device.handle for device in self.foreign}
        namesakes: Counter[str] = Counter()
        for device in devices:
            namesakes[device.name] += 1
            key = (device.name, device.generation, namesakes[device.name])
            disk, arrived = earlier_named.pop(key, None), earlier_unnamed.pop(key, now)
            if not device.handle:
                self._unnamed.arrivals[key] = disk.arrived if disk else arrived
            elif disk and disk.device.handle == device.handle:
                self._named[key] = msgspec.structs.replace(disk, device=device)
            else:
                state = DiskState.FOREIGN if device.handle in foreign_handles else DiskState.UNDECIDED
                self._named[key] = _NamedDisk(device, arrived, state)
        departed = len(earlier_unnamed) + sum(disk.state is not DiskState.FOREIGN for disk in earlier_named.values())
        self._unnamed.departures += [now] * departed

    def _match(self) -> None:
        """Matches the disks that have an id with their volumes, and leaves the other volumes to the other disks."""
        self._matched = set()
        for disk in self._named.values():
            handles = matching_handles(disk.device, self._volumes)
            disk.see_match(bool(handles))
            self._matched |= handles
            for handle in handles:  # So that the volume still explains its disk, should the disk lose its id.
                self._volumes[handle].first_seen = min(self._volumes[handle].first_seen, disk.arrived)
        self._unnamed.volumes = [volume for handle, volume in self._volumes.items() if handle not in self._matched]

    def _in_state(self, state: DiskState) -> list[_NamedDisk]:
        return [disk for disk in self._named.values() if disk.state is state]

    def _relied_on(self) -> dict[str, FollowedVolume]:
        """The volumes in transit that may be keeping a disk from being counted."""
        surplus = self._unnamed.surplus

        def is_relied_on(handle: str, volume: FollowedVolume) -> bool:
            if volume.state is VolumeState.UNLISTED:
                return handle in self._matched or surplus > 0
            is_attaching = volume.state is VolumeState.ATTACHING and handle not in self._matched
            return is_attaching and surplus > self.foreign.count(UNNAMED_DISK)

        return {handle: volume for handle, volume in self._volumes.items() if is_relied_on(handle, volume)}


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
