"""Tells the disks that Kubernetes attached from foreign ones, without flapping while one comes or goes."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from nodeagent.findings import Device
from nodeagent.values import Json, dig

LONGEST_DETACH_SECONDS = 600
UNNAMED_DISK = Device("disk", "")
_CSI_VOLUME_PREFIX = "kubernetes.io/csi/"


@dataclass(frozen=True)
class Volumes:
    """The handles of one driver's volumes, as the Node lists them."""

    attached: frozenset[str] = frozenset()
    in_use: frozenset[str] = frozenset()  # Includes those that still wait to be attached.

    @property
    def handles(self) -> frozenset[str]:
        return self.attached | self.in_use


def listed_volumes(node: Json) -> dict[str, Volumes]:
    attached = _by_driver([volume["name"] for volume in dig(node, "status", "volumesAttached") or ()])
    in_use = _by_driver(dig(node, "status", "volumesInUse") or ())
    return {
        driver: Volumes(frozenset(attached.get(driver, ())), frozenset(in_use.get(driver, ())))
        for driver in attached.keys() | in_use.keys()
    }


def _by_driver(volume_names: Sequence[str]) -> dict[str, set[str]]:
    handles: dict[str, set[str]] = {}
    for name in volume_names:
        if name.startswith(_CSI_VOLUME_PREFIX):
            driver, _, handle = name.removeprefix(_CSI_VOLUME_PREFIX).partition("^")
            handles.setdefault(driver, set()).add(handle)
    return handles


def attachment_name(handle: str, driver: str, node_name: str) -> str:
    return "csi-" + hashlib.sha256(f"{handle}{driver}{node_name}".encode()).hexdigest()


def matching_handles(disk: Device, handles: frozenset[str]) -> frozenset[str]:
    if "*" not in disk.handle:
        return handles & {disk.handle}
    return frozenset(handle for handle in handles if fnmatchcase(handle, disk.handle))


class Ownership:
    """Follows one CSI driver's disks from scan to scan.

    Whatever is there at the first scan gets no grace, so a restart never forgets a foreign disk.
    """

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._kubernetes: set[Device] = set()
        self._without_attachment: set[Device] = set()
        self._foreign_from: dict[Device, float] = {}
        self._unnamed = _UnnamedDisks(grace)
        self._first_scan = True
        self.next_change: float | None = None

    def look_up(self, devices: Sequence[Device], volumes: Volumes, has_attachment: Callable[[str], bool]) -> bool:
        """Asks once about each new disk whose whole handle is known. True if one turned out to be foreign."""
        settled = self._kubernetes | self._without_attachment
        before = len(self._without_attachment)
        for disk in devices:
            if disk.takes_slot and _has_exact_handle(disk) and disk not in settled:
                is_ours = disk.handle in volumes.handles or has_attachment(disk.handle)
                (self._kubernetes if is_ours else self._without_attachment).add(disk)
        return len(self._without_attachment) > before

    def foreign(self, devices: Sequence[Device], volumes: Volumes, now: float) -> tuple[Device, ...]:
        """The devices that hold a slot for someone other than Kubernetes."""
        taking = [device for device in devices if device.takes_slot]
        named = [device for device in taking if device.kind == "disk" and device.handle]
        unnamed_count = sum(device.kind == "disk" for device in taking) - len(named)
        matches = {disk: matching_handles(disk, volumes.handles) for disk in named}

        self._kubernetes = {disk for disk in named if disk in self._kubernetes or matches[disk]}
        self._without_attachment &= set(named)
        self._foreign_from = {
            disk: self._foreign_from.get(disk, now + self._grace_for(disk))
            for disk in named
            if disk not in self._kubernetes
        }
        unnamed = self._unnamed.foreign_count(unnamed_count, volumes.attached.difference(*matches.values()), now)
        self._first_scan = False

        waiting = [when for when in (*self._foreign_from.values(), self._unnamed.settles_at) if when and when > now]
        self.next_change = min(waiting, default=None)
        return (
            *(disk for disk, when in self._foreign_from.items() if when <= now),
            *[UNNAMED_DISK] * unnamed,
            *(device for device in taking if device.kind != "disk"),
        )

    def _grace_for(self, disk: Device) -> float:
        return 0 if self._first_scan or _has_exact_handle(disk) else self._grace


def _has_exact_handle(disk: Device) -> bool:
    return bool(disk.handle) and "*" not in disk.handle


class _UnnamedDisks:
    """Counts the foreign ones among disks with no id: those on the host, less those that the Node lists."""

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._foreign: int | None = None
        self._listed: frozenset[str] = frozenset()
        self._unlisted_at: list[float] = []
        self._drift = 0  # The smallest difference from `_foreign` seen since it began to differ.
        self.settles_at: float | None = None

    def foreign_count(self, present: int, listed: frozenset[str], now: float) -> int:
        surplus = max(0, present - len(listed))
        foreign = surplus if self._foreign is None else min(self._foreign, present)

        # The Node stops listing a volume before its disk goes, and the disk is Kubernetes's until then.
        detaching = [now] * len(self._listed - listed) + self._unlisted_at
        self._unlisted_at = [at for at in detaching if now - at < LONGEST_DETACH_SECONDS][: max(0, surplus - foreign)]
        self._listed = listed

        drift = surplus - len(self._unlisted_at) - foreign
        if drift * self._drift <= 0:
            self._drift, self.settles_at = drift, now + self._grace if drift else None
        else:
            self._drift = min(drift, self._drift, key=abs)
        if self.settles_at is not None and now >= self.settles_at:
            foreign += self._drift
            self._drift = drift - self._drift
            self.settles_at = now + self._grace if self._drift else None
        self._foreign = foreign
        return foreign
