"""Who uses a disk on this host: its mounts, its I/O, and whether the kubelet has staged it."""

import json
import re
from collections import defaultdict
from pathlib import Path

import psutil

from nodeagent.fleet.reports.explain_node import Activity
from nodeagent.host import sysfs
from nodeagent.limits.volumes import ListedHandles

SECTOR_BYTES = 512  # Whatever the disk's own.


class DiskActivity:
    """The mounts and the I/O of the host's disks.

    The agent's pod has no `proc/` of the host's. There this sees no mounts, and takes the I/O from sysfs.
    """

    def __init__(self, root: Path) -> None:
        self._mounts = []
        self._traffic = _traffic_in_sysfs(root)
        own_proc, psutil.PROCFS_PATH = psutil.PROCFS_PATH, str(root / "proc")
        try:
            if (root / "proc/self/mounts").exists():
                self._mounts = psutil.disk_partitions(all=True)
            if (root / "proc/diskstats").exists():
                counters = psutil.disk_io_counters(perdisk=True, nowrap=False)
                self._traffic |= {disk: (io.read_bytes, io.write_bytes) for disk, io in counters.items()}
        finally:
            psutil.PROCFS_PATH = own_proc

    def of(self, name: str) -> Activity:
        """The mounts and the I/O of one device. `name` is a disk (sdb, nvme0n2) or an NVMe controller (nvme1)."""
        whole = re.escape(name) + (r"n\d+" if re.fullmatch(r"nvme\d+", name) else "")
        partition = r"(p\d+)?" if name[-1:].isdigit() else r"\d*"
        mounts = [mount.mountpoint for mount in self._mounts if re.fullmatch(f"/dev/{whole}{partition}", mount.device)]
        traffic = [amounts for disk, amounts in self._traffic.items() if re.fullmatch(whole, disk)]
        if not traffic:
            return Activity(tuple(mounts), None, None)
        return Activity(tuple(mounts), sum(read for read, _ in traffic), sum(written for _, written in traffic))


def _traffic_in_sysfs(root: Path) -> dict[str, tuple[int, int]]:
    """The bytes read and written, by disk."""
    stats = {path.parent.name: sysfs.read(path).split() for path in root.glob("sys/block/*/stat")}
    return {disk: (int(stat[2]) * SECTOR_BYTES, int(stat[6]) * SECTOR_BYTES) for disk, stat in stats.items() if stat}


def staged_volumes(kubelet_dir: Path) -> dict[str, ListedHandles]:
    """The CSI volumes that the kubelet has set up, by driver. It stands in for the Node where there is no cluster."""
    handles = defaultdict(set)
    folder = kubelet_dir / "plugins/kubernetes.io/csi"
    for path in (*folder.glob("*/*/vol_data.json"), *folder.glob("volumeDevices/*/data/vol_data.json")):
        try:
            volume = json.loads(sysfs.read(path))
            handles[volume["driverName"]].add(volume["volumeHandle"])
        except (ValueError, KeyError):  # The kubelet is writing or removing it.
            continue
    return {driver: ListedHandles(attached=frozenset(staged)) for driver, staged in handles.items()}
