"""The `gce` driver: a Compute Engine machine's slots, and the disks that take them."""

import functools
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

from drivers import cloud
from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import byte_size
from nodeagent.findings import Device, Finding, MachineLimit, NodeView, Reading
from nodeagent.host import sysfs

GKE_OVERRIDE_LABEL = "node-restriction.kubernetes.io/gke-volume-attach-limit-override"
GKE_OVERRIDE_MAX = 127
PERSISTENT_MODELS = ("PersistentDisk", "nvme_card-pd")
LOCAL_SSD_MODEL = re.compile(r"EphemeralDisk|nvme_card\d*")
API_NOTE = "The figure is from the Compute API and is an upper bound: some disk types stop lower."

TEBIBYTE = 2**40
LARGE_FROM_VCPUS = 32
SHAPES = ("standard", "highmem", "highcpu")
USUAL_SIZES = ("2", "4", "8", "16", "32", "64")


class MachineType(Record):
    """What a GCE machine type can attach."""

    disks: int  # Beside the boot disk.
    capacity_bytes: int | None  # With the boot disk.
    shared_core: bool = False
    notes: tuple[str, ...] = ()
    hyperdisk_balanced: int | None = None  # Where that disk type stops lower.


@functools.cache
def _table() -> Json:
    table: Json = yaml.safe_load(Path(__file__).with_name("machine-types.yaml").read_text())
    return table


def find_machine_type(name: str) -> MachineType | None:
    table = _table()
    if any(fnmatchcase(name, glob) for glob in (*table["sharedCore"]["types"], *table["sharedCore"]["custom"])):
        return MachineType(table["sharedCore"]["disks"], table["sharedCore"]["tebibytes"] * TEBIBYTE, shared_core=True)
    fields = name.split("-")
    family = table["families"].get(fields[0])
    if family is None or len(fields) < 3:
        return None

    size_match = re.fullmatch(r"([0-9]+)g?", fields[2])
    size = int(size_match[1]) if size_match else None
    is_metal = fields[-1] == "metal"
    disks = family.get("metal") if is_metal else _for_size(family["disks"], size)
    if disks is None:
        return None

    is_large = size is not None and size >= LARGE_FROM_VCPUS and "largeTebibytes" in family
    notes = []
    has_ceiling = not is_metal and fields[1] in family.get("hyperdiskShapes", [fields[1]])
    balanced = _for_size(family.get("hyperdiskBalanced"), size) if has_ceiling else None
    if balanced:
        notes.append(
            f"With Hyperdisk Balanced, {name} stops at {balanced} disks. "
            "The host cannot tell disk types apart: if you use them, set a rule."
        )
    tebibytes = family["largeTebibytes"] if is_large else table["tebibytes"]
    return MachineType(disks, tebibytes * TEBIBYTE, notes=tuple(notes), hyperdisk_balanced=balanced)


def _for_size(steps: int | dict[int, int] | None, size: int | None) -> int | None:
    if not isinstance(steps, dict):
        return steps
    if size is None:
        return None
    return steps[min((up_to for up_to in steps if size <= up_to), default=max(steps))]


def _unknown_family(name: str) -> str | None:
    """The family of a well-formed name, if the table lacks it.

    No other family's types are then offered for the name.
    """
    parts = re.fullmatch(r"([a-z]+\d[a-z]*)-(standard|\w+(cpu|mem|gpu))-\d.*", name)
    return parts[1] if parts and parts[1] not in _table()["families"] else None


class GceDriver:
    def __init__(self) -> None:
        self._cloud = cloud.CloudLookup("drivers.gce.cloud_api", lambda name: find_machine_type(name) is not None)

    def inspect(self, node: NodeView) -> Iterable[Reading]:
        if sysfs.dmi(node.host_root, "product_name") != "Google Compute Engine":
            return []
        name = node.instance_type or node.labels.get(names.INSTANCE_TYPE_LABEL, "")
        memo, failures = self._cloud.resolve(node, name)
        name = memo.get(cloud.MACHINE_TYPE, name) or cloud.last_machine_type(node)
        machine = find_machine_type(name) or _from_memo(memo)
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
        machine = find_machine_type(machine_type)
        if machine is None:
            if family := _unknown_family(machine_type):
                raise LookupError(f"The table of GCE has no figures for the family {family}.")
            return None
        notes = (
            f"Beside the boot disk, and {byte_size(machine.capacity_bytes or 0)} in all.",
            *machine.notes,
            "The limit is derived from the family and size. This exact machine type may not exist.",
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
        """Known types that a mistyped name or a glob may mean. GCE has no list of names, but they follow a pattern."""
        fields = like.split("-")
        typed_size = re.sub(r"\D", "", fields[-1] if len(fields) > 1 else like[-3:])
        sizes = [typed_size] if typed_size else USUAL_SIZES
        families = _table()["families"]
        patterned = [f"{family}-{shape}-{size}" for family in families for shape in SHAPES for size in sizes]
        return [*_table()["sharedCore"]["types"], *patterned]


def _from_memo(memo: Json) -> MachineType | None:
    if "disks" not in memo:
        return None
    capacity = memo["gibibytes"] * 2**30 if "gibibytes" in memo else None
    return MachineType(memo["disks"] - 1, capacity, notes=(API_NOTE,))  # The API counts the boot disk.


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
