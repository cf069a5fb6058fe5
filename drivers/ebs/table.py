"""EC2 instance types and their attachment slots."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nodeagent.base.objects import Json

TABLE = Path(__file__).with_name("instance-types.csv")
HEADER = "name,slots,kind,max_interfaces"
XEN_SLOTS = 39  # As the EBS driver has it today. Its older releases count one more.
XEN_MOST_VOLUMES = 40  # What AWS supports, the root volume included.


@dataclass(frozen=True)
class InstanceType:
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


def all_types() -> Iterator[InstanceType]:
    return map(from_row, TABLE.read_text().splitlines()[1:])


@functools.cache
def by_name() -> dict[str, InstanceType]:
    return {instance_type.name: instance_type for instance_type in all_types()}


def find(name: str) -> InstanceType | None:
    """The instance type of that name, or None. An agent needs one type, and does not keep the table."""
    return next((instance_type for instance_type in all_types() if instance_type.name == name), None)
