"""The volumes that take slots, and what a snapshot keeps of a PersistentVolume and its topology."""

import enum
import itertools
import re
import sys
from collections.abc import Mapping, Set

import msgspec
from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, reader_of
from nodeagent.fleet.model.selectors import NodeSelector, SelectorFields, Term, selector_in, shared
from nodeagent.limits.volumes import is_counted
from nodeagent.rules.rule import Expression

ZONE, REGION = names.ZONE_LABEL, "topology.kubernetes.io/region"
BETA_ZONE, BETA_REGION = "failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region"
_TOPOLOGY_LABELS = (ZONE, REGION, BETA_ZONE, BETA_REGION)
_SUCCESSORS = {BETA_ZONE: ZONE, BETA_REGION: REGION}
_SEPARATOR = "__"  # Between the zones of a regional disk.

# The node label that stands for the zone of a migrated volume. Other drivers' affinity is taken as it is.
CSI_ZONE_LABELS = {
    names.EBS: "topology.ebs.csi.aws.com/zone",
    names.GCE: "topology.gke.io/zone",
    names.CINDER: "topology.cinder.csi.openstack.org/zone",
}

_MIGRATED_GCE_DISK = "projects/UNSPECIFIED/"


def zone_selector(labels: Mapping[str, str]) -> NodeSelector | None:
    """The nodes that the scheduler's VolumeZone filter passes for a volume with those labels. None is all."""
    choices = []
    for key in _TOPOLOGY_LABELS:
        places = tuple(labels.get(key, "").split(_SEPARATOR))
        if all(places):  # The scheduler passes over a label with an empty part.
            choices.append(_ways_to_match(key, places))
    if not choices:
        return None
    matching = (tuple(itertools.chain(*terms)) for terms in itertools.product(*choices))
    has_no_topology = tuple(Expression(key, "DoesNotExist", ()) for key in _TOPOLOGY_LABELS)
    return shared((*matching, has_no_topology))


def _ways_to_match(key: str, places: tuple[str, ...]) -> list[Term]:
    ways: list[Term] = [(Expression(key, "In", places),)]
    if key in _SUCCESSORS:
        ways.append((Expression(key, "DoesNotExist", ()), Expression(_SUCCESSORS[key], "In", places)))
    return ways


def migrated_affinity(driver: str, affinity: NodeSelector | None, labels: Mapping[str, str]) -> NodeSelector | None:
    """An in-tree volume's node affinity, as the scheduler translates it for the CSI driver."""
    csi_zone = CSI_ZONE_LABELS.get(driver)
    if csi_zone is None:
        return affinity
    keys = {expression.key for term in affinity or () for expression in term}
    # The affinity comes before the labels, and in each today's key before the beta one.
    zone_key = next((key for source in (keys, labels) for key in (ZONE, BETA_ZONE) if key in source), None)
    if zone_key is None:
        return affinity

    renamed = {zone_key: csi_zone}
    if zone_key == BETA_ZONE:
        renamed[BETA_REGION] = REGION
    terms = [
        tuple(replace(expression, key=renamed.get(expression.key, expression.key)) for expression in term)
        for term in affinity or ()
    ]
    zones = tuple(filter(None, labels.get(zone_key, "").split(_SEPARATOR)))
    if zones and zone_key not in keys:
        terms = [(*term, Expression(csi_zone, "In", zones)) for term in terms or [()]]
    return shared(tuple(terms)) or None


class Volume(Record, order=True, array_like=True):  # As quota's ledger stores it.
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


class PersistentVolume(Record):
    volume: Volume | None  # None for a kind that no CSI driver serves, such as NFS.
    is_migrated: bool
    topology: NodeSelector | None
    claim_namespace: str | None
    zones: NodeSelector | None = None  # By its labels, which bind as well as its node affinity does.
    access: Access = Access.ONE_NODE  # The attach/detach controller goes by this, and not by the claim's modes.
    storage_class: str = ""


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
    storage_class_name: str = ""


class VolumeObject(ApiObject):
    spec: _VolumeSpec = _VolumeSpec()


@reader_of(VolumeObject)
def read_volume(persistent_volume: VolumeObject) -> PersistentVolume:
    spec, labels = persistent_volume.spec, persistent_volume.metadata.labels
    topology, zones = selector_in(spec.node_affinity.required), zone_selector(labels) if labels else None
    access, storage_class = access_of(spec.access_modes), sys.intern(spec.storage_class_name)
    if spec.csi:
        volume = Volume(sys.intern(spec.csi.driver), spec.csi.volume_handle)
        return PersistentVolume(volume, False, topology, spec.claim_ref.namespace, zones, access, storage_class)
    if migrated := spec.migrated():
        topology = migrated_affinity(migrated.driver, topology, labels)
    return PersistentVolume(migrated, True, topology, spec.claim_ref.namespace, zones, access, storage_class)


def comparable_handle(handle: str) -> str:
    """The handle without a migrated GCE disk's zone or region, which a Node lists and the volume's source lacks."""
    return re.sub(r"^projects/UNSPECIFIED/\w+/[^/]+/", "projects/UNSPECIFIED/zones/UNSPECIFIED/", handle)
