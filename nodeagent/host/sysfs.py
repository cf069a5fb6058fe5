"""Raw facts about the machine's devices, from sysfs and udev's database. No device is opened."""

import errno
import functools
import os
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from nodeagent.base.records import Record

_VANISHED = (errno.ENOENT, errno.ENODEV, errno.ENXIO)

# With NVMe multipath, nvme0c0n1 is a hidden second view of nvme0n1.
_WHOLE_DISK = re.compile(r"(sd|vd|xvd)[a-z]+|nvme\d+n\d+")
_HEADER_BYTES = 4  # Of a SCSI page, and of each designator in page 0x83.
_VENDOR_SPECIFIC, _WORLD_WIDE_NAME = 0, 3  # Types of designator.

SYS, DMI, BLOCK, NVME, PCI = "sys", "sys/class/dmi/id", "sys/block", "sys/class/nvme", "sys/bus/pci/devices"
FOLDERS = (DMI, BLOCK, NVME, PCI)
# Without these a cloud's driver would take the machine for another cloud's, and fall silent.
PRODUCT, ASSET_TAG = f"{DMI}/product_name", f"{DMI}/chassis_asset_tag"
FILES = (f"{DMI}/sys_vendor", f"{DMI}/bios_version", PRODUCT, ASSET_TAG)


def read(*path: str | Path) -> str:
    return read_bytes(*path).decode(errors="replace").strip()


def read_bytes(*path: str | Path) -> bytes:
    """Reads a file of up to 64 KiB. It makes no file object, which would double the cost of a scan."""
    try:
        descriptor = os.open("/".join(map(str, path)), os.O_RDONLY)
        try:
            return os.read(descriptor, 65536)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _VANISHED:
            return b""
        raise


def entries(folder: Path, prefix: str = "") -> list[str]:
    """The names in a folder, with nvme2 before nvme10."""
    try:
        return sorted((name for name in os.listdir(folder) if name.startswith(prefix)), key=lambda n: (len(n), n))
    except FileNotFoundError:
        return []


def generation(device: str | Path) -> int:
    """The inode number of a device's folder, or 0 where the folder has gone.

    sysfs gives each new device's folder a new inode number, also where the device takes an old device's name.
    """
    try:
        return os.stat(device).st_ino
    except FileNotFoundError:
        return 0


def dmi(root: Path, field: str) -> str:
    return read(root, DMI, field)


def pci_functions(root: Path, vendors: set[str]) -> Iterator[tuple[str, str]]:
    """The address and `vendor:device` of each PCI function from the given vendors."""
    folder = root / PCI
    for address in entries(folder):
        vendor = read(folder, address, "vendor").removeprefix("0x")
        if vendor in vendors:
            yield address, f"{vendor}:{read(folder, address, 'device').removeprefix('0x')}"


class BlockDevice(Record):
    """A whole SCSI disk or NVMe namespace."""

    name: str
    model: str
    path: str


def block_devices(root: Path) -> Iterator[BlockDevice]:
    folder = root / BLOCK
    for name in entries(folder):
        if name.startswith(("sd", "nvme")) and _WHOLE_DISK.fullmatch(name):
            model = read(folder, name, "device/model")
            if not model and name.startswith("nvme"):
                model = read(root, NVME, name.rpartition("n")[0], "model")
            yield BlockDevice(name, model, os.path.join(folder, name))


def udev_property(root: Path, disk: BlockDevice, name: str) -> str:
    """A property of the disk, from udev's database.

    Empty where the database cannot be read, as under SELinux. Disks can then still be counted.
    """
    prefix, number = f"E:{name}=", read(disk.path, "dev")
    try:
        lines = read(root, "run/udev/data", f"b{number}").splitlines()
    except OSError:
        return ""
    return next((line.removeprefix(prefix) for line in lines if line.startswith(prefix)), "")


class Disk:
    """A whole disk in sysfs. Each value is read when it is first asked for, and is empty where the disk has none."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.path = f"{folder}/{name}"
        self._is_scsi = name.startswith("sd")

    @functools.cached_property
    def vendor(self) -> str:
        return read(self.path, "device/vendor") if self._is_scsi else ""

    @functools.cached_property
    def model(self) -> str:
        return read(self.path, "device/model")

    @functools.cached_property
    def serial(self) -> str:
        if self._is_scsi:
            return _as_text(self._page("vpd_pg80"))
        return _as_text(read_bytes(self.path, "device/serial" if self.name.startswith("nvme") else "serial"))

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
            return read_bytes(self.path, "device", name)[_HEADER_BYTES:]
        except OSError as error:
            if error.errno == errno.EINVAL:  # The kernel's word for a page that the disk does not have.
                return b""
            raise


def _as_text(padded: bytes) -> str:
    return padded.decode(errors="replace").strip("\0 \n")


def whole_disks(root: Path) -> Iterator[Disk]:
    folder = root / BLOCK
    return (Disk(folder, name) for name in entries(folder) if _WHOLE_DISK.fullmatch(name))


class Landmarks:
    """The folders and files of sysfs that have had content on this machine."""

    def __init__(self, root: Path, seen: Iterable[str] = ()) -> None:
        self.seen = frozenset(seen) & {SYS, *FOLDERS, *FILES}
        self._root = root
        self._lock = threading.Lock()

    def check(self) -> None:
        """Raises OSError where sysfs cannot be trusted."""
        filled = {folder for folder in FOLDERS if _has_entries(f"{self._root}/{folder}")}
        filled |= {file for file in FILES if read(self._root, file)}
        # With no such folder at all, sysfs was left out on purpose.
        if not filled and (self.seen or (self._root / SYS).exists()):
            raise OSError(f"{self._root / SYS} shows no devices; is sysfs mounted and readable?")
        for path in sorted(self.seen - filled - {SYS}):
            if not self._may_be_empty(path, filled):
                raise OSError(f"{self._root / path} has become empty; is sysfs readable?")
        with self._lock:
            self.seen |= filled

    def _may_be_empty(self, path: str, filled: set[str]) -> bool:
        if path == NVME:  # The last NVMe disk may be detached from a machine that boots from another kind.
            return BLOCK in filled and not entries(self._root / BLOCK, "nvme")
        if path == PCI:  # Hyper-V takes a machine's only PCI device away during maintenance.
            return NVME not in filled and (self._root / PCI).is_dir()
        if path == ASSET_TAG:  # An EC2 machine may be resized to a Xen type, which has none.
            return dmi(self._root, "sys_vendor") == "Xen"
        return False


def _has_entries(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(entries)
    except FileNotFoundError:
        return False
