"""The `azure` driver: data disks attached outside Kubernetes, which Azure's CSI driver does not count."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path

import yaml

from nodeagent.base import names
from nodeagent.findings import Device, Finding, MachineLimit, NodeView, Reading
from nodeagent.host import sysfs

ASSET_TAG = "7783-7084-3265-9085-8269-3286-77"
SCSI_MODEL = "Virtual Disk"
REMOTE_NVME_MODEL = "MSFT NVMe Accelerator v1.0"
LOCAL_NVME_MODEL = "Microsoft NVMe Direct Disk"
# Of the OS disk, the temporary disk, and the volume that holds the key of an encrypted machine.
# That the key's volume takes no slot is unconfirmed.
SYSTEM_CONTROLLERS = ("{00000000-0000-", "{00000000-0001-", "{00000001-0001-", "{f8b3781a-")
UNKNOWN_SIZE_NOTE = (
    "The VM size is not known, so foreign disks come off even if --reserved-data-disk-slot-num already allows for them."
)

TABLE = Path(__file__).with_name("vm-sizes.yaml")
# A size with constrained vCPUs, such as Standard_E8-4s_v5, takes as many disks as Standard_E8s_v5.
_SIZE = re.compile(r"standard_(?P<family>[a-z]+)(?P<number>\d+)(?:-\d+)?(?P<rest>.*)")


@functools.lru_cache(maxsize=1)  # An agent keeps its own size's figure, and not the table.
def most_data_disks(vm_size: str) -> int | None:
    """The most data disks that a VM of this size takes, or None for a size that is not in the table."""
    size = _SIZE.fullmatch(vm_size.lower())
    if size is None:
        return None
    series = f"{size['family']}#{size['rest']}"
    groups = yaml.load(TABLE.read_bytes(), Loader=yaml.CSafeLoader)
    disks: dict[int, int] = next((group["disks"] for group in groups if series in group["series"]), {})
    return disks.get(int(size["number"]))


class AzureDriver:
    def inspect(self, node: NodeView) -> Iterable[Reading]:
        if sysfs.dmi(node.host_root, "chassis_asset_tag") != ASSET_TAG:
            return []
        devices = tuple(filter(None, map(_classify, sysfs.block_devices(node.host_root))))
        slots = most_data_disks(node.instance_type or node.labels.get(names.INSTANCE_TYPE_LABEL, ""))
        finding = Finding(
            names.AZURE,
            slots=slots,
            basis="slots for data disks",
            origin="deduction",
            devices=devices,
            machine_type=node.instance_type,
            notes=(UNKNOWN_SIZE_NOTE,) if slots is None else (),
        )
        return [finding]

    def lookup(self, machine_type: str) -> MachineLimit | None:
        if machine_type.startswith("standard_"):
            raise LookupError("On Azure the CSI driver knows the sizes: use `explain NODE`.")
        return None

    def machine_types(self, like: str) -> Iterable[str]:
        return []


def _classify(disk: sysfs.BlockDevice) -> Device | None:
    if disk.model.startswith(LOCAL_NVME_MODEL):
        return Device("disk", disk.name, takes_slot=False)
    if disk.model == REMOTE_NVME_MODEL:
        namespace = int(sysfs.read(disk.path, "nsid") or disk.name.rpartition("n")[2])
        return _data_disk(disk, str(namespace - 2)) if namespace >= 2 else Device("disk", disk.name, takes_slot=False)
    if disk.model != SCSI_MODEL:
        return None

    scsi_device = Path(disk.path, "device").resolve()
    ids = (sysfs.read(folder, "device_id") for folder in (scsi_device, *scsi_device.parents))
    controller = next(filter(None, ids), "").lower()
    is_root_controller = not controller.startswith("{f8b3781a-") or scsi_device.name.endswith((":0", ":1"))
    if controller.startswith(SYSTEM_CONTROLLERS) and is_root_controller:
        return Device("disk", disk.name, takes_slot=False)
    # A disk on a controller that we do not know counts as a data disk, which errs toward the lower limit.
    return _data_disk(disk, scsi_device.name.rpartition(":")[2])


def _data_disk(disk: sysfs.BlockDevice, lun: str) -> Device:
    disk_id = f"LUN {lun}" if re.fullmatch(r"\d+", lun) else ""
    return Device("disk", disk.name, id=disk_id, generation=sysfs.generation(disk.path))
