"""The `ebs` driver: an EC2 machine's slots, and the disks and interfaces that take them."""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from drivers import cloud
from drivers.ebs import table
from nodeagent.base import names
from nodeagent.findings import Device, Finding, NodeView, Reading
from nodeagent.host import sysfs

EBS_MODEL = "Amazon Elastic Block Store"
INSTANCE_STORE_MODEL = "Amazon EC2 NVMe Instance Storage"
INTERFACE_IDS = {"1d0f:ec20", "1d0f:ec21", "1d0f:0ec2", "1d0f:1ec2", "1d0f:0051", "8086:10ed"}
EFA_IDS = {"1d0f:efa0", "1d0f:efa1", "1d0f:efa2", "1d0f:efa3"}

XEN_NOTE = "On Xen, EBS and instance-store disks look alike, so both count."
EFA_NOTE = "What an EFA takes is not confirmed. Each EFA beyond the number of ordinary interfaces counts as one more."
NO_ROOT_NOTE = "No EBS disk is visible in sysfs, so one root volume is assumed."


class EbsDriver:
    def __init__(self) -> None:
        self._find_type = functools.cache(table.find)
        self._lookup = cloud.CloudLookup("drivers.ebs.cloud_api", lambda name: self._find_type(name) is not None)

    def inspect(self, node: NodeView) -> Iterable[Reading]:
        root = node.host_root
        product = sysfs.dmi(root, "product_name")
        on_xen = product == "HVM domU" and "amazon" in sysfs.dmi(root, "bios_version").lower()
        if not on_xen and sysfs.dmi(root, "sys_vendor") != "Amazon EC2":
            return []

        from_dmi = product if re.fullmatch(r"[a-z0-9-]+\.[a-z0-9-]+", product) else ""
        name = node.instance_type or from_dmi or node.labels.get(names.INSTANCE_TYPE_LABEL, "")
        memo, failures = self._lookup.resolve(node, name)
        name = memo.get(cloud.MACHINE_TYPE, name) or cloud.last_machine_type(node)
        machine = table.from_row(memo["row"]) if "row" in memo else self._find_type(name)
        shares_slots = machine is not None and machine.kind == "shared"

        interfaces, has_efa = _interfaces(root, shares_slots)
        devices = [*_nvme_disks(root), *_xen_disks(root), *interfaces]
        notes = [XEN_NOTE] * on_xen + [EFA_NOTE] * (has_efa and shares_slots)
        if not any(device.kind == "disk" and device.takes_slot for device in devices):
            devices.append(Device("disk", "root", handle="root"))
            notes.append(NO_ROOT_NOTE)

        finding = Finding(
            names.EBS,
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


def _nvme_disks(root: Path) -> Iterator[Device]:
    folder = root / "sys/class/nvme"
    for controller in sysfs.entries(folder, "nvme"):
        model = sysfs.read(folder, controller, "model")
        serial = sysfs.read(folder, controller, "serial")
        if model == INSTANCE_STORE_MODEL:
            yield Device("disk", controller, id=serial, takes_slot=False)
        elif model == EBS_MODEL:
            volume_id = re.sub(r"^vol-?", "vol-", serial)
            yield Device("disk", controller, id=volume_id, handle=volume_id)


def _xen_disks(root: Path) -> Iterator[Device]:
    folder = root / "sys/block"
    return (Device("disk", name, generation=sysfs.generation(folder / name)) for name in sysfs.entries(folder, "xvd"))


def _interfaces(root: Path, take_slots: bool) -> tuple[list[Device], bool]:
    # From PCI, because sys/class/net hides the interfaces of other network namespaces.
    functions = list(sysfs.pci_functions(root, vendors={"1d0f", "8086"}))
    ordinary = [function for function in functions if function[1] in INTERFACE_IDS]
    efas = [function for function in functions if function[1] in EFA_IDS]
    # An EFA interface also shows an ordinary function, unless it is EFA-only.
    counted = ordinary + efas[len(ordinary) :]
    return [Device("interface", address, id=ids, takes_slot=take_slots) for address, ids in counted], bool(efas)
