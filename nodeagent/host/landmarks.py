"""Tells an emptied sysfs from a machine whose devices have left. To a driver, both look like free slots."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

from nodeagent.host import sysfs

SYS, DMI, BLOCK, NVME, PCI = "sys", "sys/class/dmi/id", "sys/block", "sys/class/nvme", "sys/bus/pci/devices"
FOLDERS = (DMI, BLOCK, NVME, PCI)
# Without these a cloud's driver would take the machine for another cloud's, and fall silent.
PRODUCT, ASSET_TAG = f"{DMI}/product_name", f"{DMI}/chassis_asset_tag"
FILES = (f"{DMI}/sys_vendor", f"{DMI}/bios_version", PRODUCT, ASSET_TAG)


class Landmarks:
    """The folders and files of sysfs that have had content on this machine."""

    def __init__(self, root: Path, seen: Iterable[str] = ()) -> None:
        self.seen = frozenset(seen) & {SYS, *FOLDERS, *FILES}
        self._root = root
        self._lock = threading.Lock()

    def check(self) -> None:
        """Raises OSError where sysfs cannot be trusted."""
        filled = {folder for folder in FOLDERS if _has_entries(f"{self._root}/{folder}")}
        filled |= {file for file in FILES if sysfs.read(self._root, file)}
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
            return BLOCK in filled and not sysfs.entries(self._root / BLOCK, "nvme")
        if path == PCI:  # Hyper-V takes a machine's only PCI device away during maintenance.
            return NVME not in filled and (self._root / PCI).is_dir()
        if path == ASSET_TAG:  # An EC2 machine may be resized to a Xen type, which has none.
            return sysfs.dmi(self._root, "sys_vendor") == "Xen"
        return False


def _has_entries(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(entries)
    except FileNotFoundError:
        return False
