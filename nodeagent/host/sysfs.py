"""Raw facts from sysfs and udev's database. What has vanished reads as empty; any other error is raised."""

import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_VANISHED = (errno.ENOENT, errno.ENODEV, errno.ENXIO)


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
    return read(root, "sys/class/dmi/id", field)


def pci_functions(root: Path, vendors: set[str]) -> Iterator[tuple[str, str]]:
    """The address and `vendor:device` of each PCI function from those vendors."""
    folder = root / "sys/bus/pci/devices"
    for address in entries(folder):
        vendor = read(folder, address, "vendor").removeprefix("0x")
        if vendor in vendors:
            yield address, f"{vendor}:{read(folder, address, 'device').removeprefix('0x')}"


@dataclass(frozen=True)
class BlockDevice:
    """A whole SCSI disk or NVMe namespace."""

    name: str
    model: str
    path: str


def block_devices(root: Path) -> Iterator[BlockDevice]:
    folder = root / "sys/block"
    for name in entries(folder):
        # With NVMe multipath, nvme0c0n1 is a hidden second view of nvme0n1.
        if name.startswith("sd") or (name.startswith("nvme") and "c" not in name):
            model = read(folder, name, "device/model")
            if not model and name.startswith("nvme"):
                model = read(root, "sys/class/nvme", name.rpartition("n")[0], "model")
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
