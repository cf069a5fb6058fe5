"""Every whole disk of a machine, with what sysfs says to tell it from others. No device is opened."""

import errno
import functools
import re
from collections.abc import Iterator
from pathlib import Path

from nodeagent.host import sysfs

# With NVMe multipath, nvme0c0n1 is a hidden second view of nvme0n1.
_WHOLE_DISK = re.compile(r"(sd|vd|xvd)[a-z]+|nvme\d+n\d+")
_HEADER_BYTES = 4  # Of a SCSI page, and of each designator in page 0x83.
_VENDOR_SPECIFIC, _WORLD_WIDE_NAME = 0, 3  # Types of designator.


class Disk:
    """A whole disk in sysfs. Each value is read when it is first asked for, and is empty where the disk has none."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.path = f"{folder}/{name}"
        self._is_scsi = name.startswith("sd")

    @functools.cached_property
    def vendor(self) -> str:
        return sysfs.read(self.path, "device/vendor") if self._is_scsi else ""

    @functools.cached_property
    def model(self) -> str:
        return sysfs.read(self.path, "device/model")

    @functools.cached_property
    def serial(self) -> str:
        if self._is_scsi:
            return _as_text(self._page("vpd_pg80"))
        return _as_text(sysfs.read_bytes(self.path, "device/serial" if self.name.startswith("nvme") else "serial"))

    @property
    def page83(self) -> str:
        """What a hypervisor calls a SCSI disk. The kernel's `wwid` leaves this out."""
        return _as_text(self._designators.get(_VENDOR_SPECIFIC, b""))

    @property
    def world_wide_name(self) -> bytes:
        """A SCSI disk's world-wide name, which is the same on every path to the disk."""
        return self._designators.get(_WORLD_WIDE_NAME, b"")

    @functools.cached_property
    def _designators(self) -> dict[int, bytes]:
        """The designators in page 83 that are of the disk itself, by type. Others are of its port or its target."""
        designators: dict[int, bytes] = {}
        rest = self._page("vpd_pg83") if self._is_scsi else b""
        while len(rest) >= _HEADER_BYTES:
            association, kind, end = rest[1] >> 4 & 3, rest[1] & 15, _HEADER_BYTES + rest[3]
            if association == 0:
                designators.setdefault(kind, rest[_HEADER_BYTES:end])
            rest = rest[end:]
        return designators

    def _page(self, name: str) -> bytes:
        try:
            return sysfs.read_bytes(self.path, "device", name)[_HEADER_BYTES:]
        except OSError as error:
            if error.errno == errno.EINVAL:  # The kernel's word for a page that the disk does not have.
                return b""
            raise


def _as_text(padded: bytes) -> str:
    return padded.decode(errors="replace").strip("\0 \n")


def whole_disks(root: Path) -> Iterator[Disk]:
    folder = root / "sys/block"
    return (Disk(folder, name) for name in sysfs.entries(folder) if _WHOLE_DISK.fullmatch(name))
