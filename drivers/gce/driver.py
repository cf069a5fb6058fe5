"""The `gce` driver: a Compute Engine machine's slots, and the disks that take them."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from drivers import cloud
from drivers.gce import table
from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.text import byte_size
from nodeagent.findings import Device, Finding, MachineLimit, NodeView, Reading
from nodeagent.host import sysfs

GKE_OVERRIDE_LABEL = "node-restriction.kubernetes.io/gke-volume-attach-limit-override"
GKE_OVERRIDE_MAX = 127
PERSISTENT_MODELS = ("PersistentDisk", "nvme_card-pd")
LOCAL_SSD_MODEL = re.compile(r"EphemeralDisk|nvme_card\d*")
API_NOTE = "The figure is from the Compute API and is an upper bound: some disk types stop lower."


class GceDriver:
    def __init__(self) -> None:
        self._cloud = cloud.CloudLookup("drivers.gce.cloud_api", lambda name: table.find(name) is not None)

    def inspect(self, node: NodeView) -> Iterable[Reading]:
        if sysfs.dmi(node.host_root, "product_name") != "Google Compute Engine":
            return []
        name = node.instance_type or node.labels.get(names.INSTANCE_TYPE_LABEL, "")
        memo, failures = self._cloud.resolve(node, name)
        name = memo.get(cloud.MACHINE_TYPE, name) or cloud.last_machine_type(node)
        machine = table.find(name) or _from_memo(memo)
        devices = tuple(_disks(node.host_root, node.provider_id))

        slots, basis = machine.disks if machine else None, f"disks on {name}, beside the boot disk"
        notes = list(machine.notes if machine else ())
        if (label := node.labels.get(GKE_OVERRIDE_LABEL)) is not None:
            if machine and machine.shared_core:
                notes.append("GKE's override label does not apply to a shared-core type, and is ignored.")
            elif label.isdecimal() and 1 <= int(label) <= GKE_OVERRIDE_MAX:
                slots, basis = int(label), "disks by GKE's override label, beside the boot disk"
            else:
                notes.append(f"GKE's override label is {label!r}, not 1 to {GKE_OVERRIDE_MAX}, and is ignored.")

        finding = Finding(
            names.GCE,
            slots=slots,
            basis=basis,
            devices=devices,
            included_disks=1,
            capacity_bytes=machine.capacity_bytes if machine else None,
            machine_type=name,
            unknown_type=slots is None,
            notes=tuple(notes),
            memo=memo or None,
        )
        return [finding, *failures]

    def lookup(self, machine_type: str) -> MachineLimit | None:
        machine = table.find(machine_type)
        if machine is None:
            if family := table.unknown_family(machine_type):
                raise LookupError(f"The table of GCE has no figures for the family {family}.")
            return None
        notes = (
            f"Beside the boot disk, and {byte_size(machine.capacity_bytes or 0)} in all.",
            *machine.notes,
            "The figure goes by family and size; that this very type exists is not checked.",
        )
        return MachineLimit(
            names.GCE,
            machine.disks,
            notes,
            {"capacityBytes": machine.capacity_bytes},
            by_disk_type={"hyperdisk-balanced": machine.hyperdisk_balanced} if machine.hyperdisk_balanced else {},
            override_label="" if machine.shared_core else GKE_OVERRIDE_LABEL,
            driver_setting="" if machine.shared_core else f"the node label {GKE_OVERRIDE_LABEL}",
        )

    def machine_types(self, like: str) -> Iterable[str]:
        return table.names_like(like)


def _from_memo(memo: Json) -> table.MachineType | None:
    if "disks" not in memo:
        return None
    capacity = memo["gibibytes"] * 2**30 if "gibibytes" in memo else None
    return table.MachineType(memo["disks"] - 1, capacity, notes=(API_NOTE,))  # The API counts the boot disk.


def _disks(root: Path, provider_id: str) -> Iterator[Device]:
    for disk in sysfs.block_devices(root):
        if disk.model in PERSISTENT_MODELS:
            disk_name = sysfs.udev_property(root, disk, "ID_SERIAL_SHORT")
            # Until Google's udev rules have run, an NVMe disk shows its controller's serial.
            disk_name = "" if disk_name == disk.model else disk_name
            yield Device(
                "disk",
                disk.name,
                id=disk_name,
                handle=_handle(disk_name, "*", "*"),
                generation=sysfs.generation(disk.path),
                likely_handles=_likely_handles(disk_name, provider_id),
            )
        elif LOCAL_SSD_MODEL.fullmatch(disk.model):
            yield Device("disk", disk.name, takes_slot=False)


def _handle(disk_name: str, project: str, zone: str) -> str:
    if not disk_name:
        return ""
    if disk_name.endswith("_regional"):
        region = zone.rpartition("-")[0] or zone
        return f"projects/{project}/regions/{region}/disks/{disk_name.removesuffix('_regional')}"
    return f"projects/{project}/zones/{zone}/disks/{disk_name}"


def _likely_handles(disk_name: str, provider_id: str) -> tuple[str, ...]:
    """The handles that the disk probably has: as a disk in the machine's own project, or a migrated in-tree volume."""
    machine = re.fullmatch(r"gce://([^/]+)/([^/]+)/.+", provider_id)
    if not disk_name or machine is None:
        return ()
    project, zone = machine.groups()
    places = ((project, zone), ("UNSPECIFIED", zone), ("UNSPECIFIED", "UNSPECIFIED"))
    return tuple(_handle(disk_name, *place) for place in places)
