"""The `ebs` driver: an EC2 machine's slots, and the disks and interfaces that take them."""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from drivers import cloud
from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.findings import Device, Finding, MachineLimit, NodeView, Reading
from nodeagent.host import sysfs

EBS_MODEL = "Amazon Elastic Block Store"
INSTANCE_STORE_MODEL = "Amazon EC2 NVMe Instance Storage"
INTERFACE_IDS = {"1d0f:ec20", "1d0f:ec21", "1d0f:0ec2", "1d0f:1ec2", "1d0f:0051", "8086:10ed"}
EFA_IDS = {"1d0f:efa0", "1d0f:efa1", "1d0f:efa2", "1d0f:efa3", "1d0f:efa4"}

XEN_NOTE = "On Xen, EBS and instance-store disks look alike, so both count."
EFA_NOTE = "An EFA's use of slots is not confirmed. Each EFA beyond the number of ordinary interfaces counts as a slot."
NO_ROOT_NOTE = "No EBS disk is visible in sysfs, so one root volume is assumed."

# Made by generate.py. The present rows are from the copy of DescribeInstanceTypes in moto 5.2.7, not from AWS itself.
TABLE = Path(__file__).with_name("instance-types.csv")
HEADER = "name,slots,kind,max_interfaces"
XEN_SLOTS = 39  # As the EBS driver has it today. Its older releases count one more.
XEN_MOST_VOLUMES = 40  # What AWS supports, the root volume included.


class InstanceType(Record):
    """One row of the table of EC2 instance types."""

    name: str
    slots: int  # Already allows for the first interface, GPUs and instance store.
    kind: str  # shared (with interfaces), dedicated or xen.
    max_interfaces: int  # On the first network card.

    @property
    def basis(self) -> str:
        shared = "shared with network interfaces" if self.kind == "shared" else "not shared with network interfaces"
        return f"slots on {self.name}, {shared}"

    def to_row(self) -> str:
        return f"{self.name},{self.slots},{self.kind},{self.max_interfaces}"


def from_row(row: str) -> InstanceType:
    name, slots, kind, max_interfaces = row.split(",")
    return InstanceType(name, int(slots), kind, int(max_interfaces))


def from_api(described: Json) -> InstanceType | None:
    """One item of DescribeInstanceTypes, or None where it gives no limit."""
    name, ebs, network = described["InstanceType"], described.get("EbsInfo", {}), described["NetworkInfo"]
    max_interfaces = (network.get("NetworkCards") or [network])[0]["MaximumNetworkInterfaces"]
    if described.get("Hypervisor") == "xen":  # The API calls these shared, but their interfaces take no slot.
        return InstanceType(name, XEN_SLOTS, "xen", max_interfaces)
    if not ebs.get("MaximumEbsAttachments"):
        return None
    kind = "dedicated" if ebs.get("AttachmentLimitType") == "dedicated" else "shared"
    return InstanceType(name, ebs["MaximumEbsAttachments"], kind, max_interfaces)


def _all_types() -> Iterator[InstanceType]:
    return map(from_row, TABLE.read_text().splitlines()[1:])


@functools.cache
def _types_by_name() -> dict[str, InstanceType]:
    return {instance_type.name: instance_type for instance_type in _all_types()}


def find_instance_type(name: str) -> InstanceType | None:
    """The instance type of that name, or None. An agent needs one type, and does not keep the table."""
    return next((instance_type for instance_type in _all_types() if instance_type.name == name), None)


class EbsDriver:
    def __init__(self) -> None:
        self._find_type = functools.cache(find_instance_type)
        self._cloud = cloud.CloudLookup("drivers.ebs.cloud_api", lambda name: self._find_type(name) is not None)

    def inspect(self, node: NodeView) -> Iterable[Reading]:
        if not _is_xen(node.host_root) and sysfs.dmi(node.host_root, "sys_vendor") != "Amazon EC2":
            return []
        name = _named_type(node)
        memo, failures = self._cloud.resolve(node, name)
        name = memo.get(cloud.MACHINE_TYPE, name) or cloud.last_machine_type(node)
        machine = from_row(memo["row"]) if "row" in memo else self._find_type(name)
        shares_slots = machine is not None and machine.kind == "shared"

        devices, notes = _devices_and_notes(node.host_root, shares_slots)
        finding = Finding(
            names.EBS_AUTO_MODE if _is_in_auto_mode(node) else names.EBS,
            slots=machine.slots if machine else None,
            basis=machine.basis if machine else "slots",
            devices=tuple(devices),
            max_interfaces=machine.max_interfaces if machine and shares_slots else None,
            machine_type=name,
            unknown_type=machine is None,
            notes=tuple(notes),
            memo=memo or None,
        )
        return [finding, *failures]

    def lookup(self, machine_type: str) -> MachineLimit | None:
        machine = _types_by_name().get(machine_type)
        if machine is None:
            return None
        limit, least = machine.slots - 1, None
        notes = [f"{machine.slots} {machine.basis}, less the root volume."]
        if machine.kind == "shared":
            least = max(0, limit - (machine.max_interfaces - 1))
            notes.append(f"Each interface beyond the first takes a slot: {least} with all {machine.max_interfaces}.")
        details = {"slots": machine.slots, "kind": machine.kind, "maxInterfaces": machine.max_interfaces}
        return MachineLimit(
            names.EBS,
            limit,
            tuple(notes),
            details,
            least,
            other_drivers=(names.EBS_AUTO_MODE,),
            highest_safe_count=XEN_MOST_VOLUMES - 1 if machine.kind == "xen" else None,
            driver_setting="the EBS driver's flag --volume-attach-limit",
        )

    def machine_types(self, like: str) -> Iterable[str]:
        return _types_by_name()


def _is_in_auto_mode(node: NodeView) -> bool:
    return names.EBS_AUTO_MODE in node.present_drivers or node.labels.get(names.EKS_COMPUTE_LABEL) == "auto"


def _is_xen(root: Path) -> bool:
    return sysfs.dmi(root, "product_name") == "HVM domU" and "amazon" in sysfs.dmi(root, "bios_version").lower()


def _named_type(node: NodeView) -> str:
    if node.instance_type:
        return node.instance_type
    product = sysfs.dmi(node.host_root, "product_name")
    if re.fullmatch(r"[a-z0-9-]+\.[a-z0-9-]+", product):
        return product
    return node.labels.get(names.INSTANCE_TYPE_LABEL, "")


def _devices_and_notes(root: Path, interfaces_take_slots: bool) -> tuple[list[Device], list[str]]:
    interfaces, has_efa = _interfaces(root, interfaces_take_slots)
    devices = [*_nvme_disks(root), *_xen_disks(root), *interfaces]
    notes = []
    if _is_xen(root):
        notes.append(XEN_NOTE)
    if has_efa and interfaces_take_slots:
        notes.append(EFA_NOTE)
    if not any(device.kind == "disk" and device.takes_slot for device in devices):
        devices.append(Device("disk", "root", handle="root"))
        notes.append(NO_ROOT_NOTE)
    return devices, notes


def _nvme_disks(root: Path) -> Iterator[Device]:
    folder = root / sysfs.NVME
    for controller in sysfs.entries(folder, "nvme"):
        model = sysfs.read(folder, controller, "model")
        serial = sysfs.read(folder, controller, "serial")
        if model == INSTANCE_STORE_MODEL:
            yield Device("disk", controller, id=serial, takes_slot=False)
        elif model == EBS_MODEL:
            volume_id = re.sub(r"^vol-?", "vol-", serial)
            yield Device("disk", controller, id=volume_id, handle=volume_id)


def _xen_disks(root: Path) -> Iterator[Device]:
    folder = root / sysfs.BLOCK
    return (Device("disk", name, generation=sysfs.generation(folder / name)) for name in sysfs.entries(folder, "xvd"))


def _interfaces(root: Path, take_slots: bool) -> tuple[list[Device], bool]:
    # From PCI, because sys/class/net hides the interfaces of other network namespaces.
    functions = list(sysfs.pci_functions(root, vendors={"1d0f", "8086"}))
    ordinary = [function for function in functions if function[1] in INTERFACE_IDS]
    efas = [function for function in functions if function[1] in EFA_IDS]
    # An EFA interface also shows an ordinary function, unless it is EFA-only.
    counted = ordinary + efas[len(ordinary) :]
    return [Device("interface", address, id=ids, takes_slot=take_slots) for address, ids in counted], bool(efas)
