"""The volumes that take slots, and what a snapshot keeps of a PersistentVolume."""

import enum
import re
import sys
from collections.abc import Set
from typing import NamedTuple

import msgspec

from nodeagent.base import names
from nodeagent.base.schema import ApiObject, Fields, reader_of
from nodeagent.fleet.model.selectors import NodeSelector, SelectorFields, selector_in
from nodeagent.fleet.model.topology import migrated_affinity, zone_selector
from nodeagent.limits.volumes import is_counted

_MIGRATED_GCE_DISK = "projects/UNSPECIFIED/"


class Volume(NamedTuple):
    driver: str
    handle: str  # For a claim with no volume yet, a stand-in made from its name.

    @property
    def is_counted(self) -> bool:
        """Whether the scheduler counts it."""
        return is_counted(self.driver, self.handle)

    def is_among(self, handles: Set[str]) -> bool:
        """Whether one of a Node's lists has it."""
        if self.handle.startswith(_MIGRATED_GCE_DISK):
            return comparable_handle(self.handle) in map(comparable_handle, handles)
        return self.handle in handles


class Access(enum.Enum):
    """Who may have a volume at one time."""

    MANY_NODES = enum.auto()
    ONE_NODE = enum.auto()
    ONE_POD = enum.auto()


def access_of(modes: tuple[str, ...]) -> Access:
    if "ReadWriteMany" in modes or "ReadOnlyMany" in modes:
        return Access.MANY_NODES
    return Access.ONE_POD if "ReadWriteOncePod" in modes else Access.ONE_NODE


class PersistentVolume(NamedTuple):
    volume: Volume | None  # None for a kind that no CSI driver serves, such as NFS.
    is_migrated: bool
    topology: NodeSelector | None
    claim_namespace: str | None
    zones: NodeSelector | None = None  # By its labels, which bind as well as its node affinity does.
    access: Access = Access.ONE_NODE  # The attach/detach controller goes by this, and not by the claim's modes.


class _InTreeDisk(Fields):
    """The disk of an in-tree source. Each kind of source names its disk in one of these fields."""

    volume_id: str = msgspec.field(default="", name="volumeID")
    disk_uri: str = msgspec.field(default="", name="diskURI")
    pd_name: str = ""
    volume_path: str = ""


class InTreeSources(Fields):
    """The sources, in a pod's volume or a PersistentVolume, that CSI drivers have taken over."""

    aws_elastic_block_store: _InTreeDisk | None = None
    gce_persistent_disk: _InTreeDisk | None = None
    azure_disk: _InTreeDisk | None = None
    cinder: _InTreeDisk | None = None
    portworx_volume: _InTreeDisk | None = None
    vsphere_volume: _InTreeDisk | None = None

    def migrated(self) -> Volume | None:
        """The volume as its CSI driver knows it."""
        if disk := self.aws_elastic_block_store:
            return Volume(names.EBS, disk.volume_id.rpartition("/")[2])
        if disk := self.gce_persistent_disk:
            return Volume(names.GCE, f"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/{disk.pd_name}")
        if disk := self.azure_disk:
            return Volume(names.AZURE, disk.disk_uri)
        if disk := self.cinder:
            return Volume(names.CINDER, disk.volume_id)
        if disk := self.portworx_volume:
            return Volume(names.PORTWORX, disk.volume_id)
        if disk := self.vsphere_volume:
            return Volume(names.VSPHERE, disk.volume_path)
        return None


class _CsiSource(Fields):
    driver: str = ""
    volume_handle: str = ""


class _NodeAffinity(Fields):
    required: SelectorFields | None = None


class _ClaimReference(Fields):
    namespace: str | None = None


class _VolumeSpec(InTreeSources):
    csi: _CsiSource | None = None
    node_affinity: _NodeAffinity = _NodeAffinity()
    claim_ref: _ClaimReference = _ClaimReference()
    access_modes: tuple[str, ...] = ()


class VolumeObject(ApiObject):
    spec: _VolumeSpec = _VolumeSpec()


@reader_of(VolumeObject)
def read_volume(persistent_volume: VolumeObject) -> PersistentVolume:
    spec, labels = persistent_volume.spec, persistent_volume.metadata.labels
    topology, zones = selector_in(spec.node_affinity.required), zone_selector(labels) if labels else None
    access = access_of(spec.access_modes)
    if spec.csi:
        volume = Volume(sys.intern(spec.csi.driver), spec.csi.volume_handle)
        return PersistentVolume(volume, False, topology, spec.claim_ref.namespace, zones, access)
    if migrated := spec.migrated():
        topology = migrated_affinity(migrated.driver, topology, labels)
    return PersistentVolume(migrated, True, topology, spec.claim_ref.namespace, zones, access)


def comparable_handle(handle: str) -> str:
    """The handle without a migrated GCE disk's zone or region, which a Node lists and the volume's source lacks."""
    return re.sub(r"^projects/UNSPECIFIED/\w+/[^/]+/", "projects/UNSPECIFIED/zones/UNSPECIFIED/", handle)
