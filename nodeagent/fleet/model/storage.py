"""From a pod, through its claims, to the volumes that take slots."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.base.objects import Json, annotations_of, dig, labels_of
from nodeagent.fleet.model.selectors import Expression, NodeSelector, Term, read_selector
from nodeagent.fleet.model.topology import migrated_affinity, zone_selector
from nodeagent.limits.volumes import is_counted

PORTWORX = "pxd.portworx.com"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"

# By an in-tree source's field: the CSI driver that serves it, and the field that names the disk.
_MIGRATED_SOURCES = {
    "awsElasticBlockStore": (names.EBS, "volumeID"),
    "gcePersistentDisk": (names.GCE, "pdName"),
    "azureDisk": (names.AZURE, "diskURI"),
    "cinder": (names.CINDER, "volumeID"),
    "portworxVolume": (PORTWORX, "volumeID"),
    "vsphereVolume": (names.VSPHERE, "volumePath"),
}
_MIGRATED_PROVISIONERS = {
    "kubernetes.io/aws-ebs": names.EBS,
    "kubernetes.io/gce-pd": names.GCE,
    "kubernetes.io/azure-disk": names.AZURE,
    "kubernetes.io/cinder": names.CINDER,
    "kubernetes.io/portworx-volume": PORTWORX,
}


class Volume(NamedTuple):
    driver: str
    handle: str  # For a claim with no volume yet, a stand-in made from its name.

    @property
    def is_counted(self) -> bool:
        """By the scheduler."""
        return is_counted(self.driver, self.handle)


class Claim(NamedTuple):
    volume_name: str
    storage_class: str | None  # None is not yet defaulted; "" is no class.
    attributes_classes: frozenset[str]


class PersistentVolume(NamedTuple):
    volume: Volume | None  # None for a kind that no CSI driver serves, such as NFS.
    is_migrated: bool
    topology: NodeSelector | None
    claim_namespace: str | None
    zones: NodeSelector | None = None  # By its labels, which bind as well as its node affinity does.


class StorageClass(NamedTuple):
    driver: str
    is_default: bool
    created: str
    topology: NodeSelector | None = None
    disk_type: str = ""


class PodVolume(NamedTuple):
    """One entry of a pod's `volumes` that may take a slot."""

    claim: str = ""  # namespace/name
    template: Claim | None = None  # Of an ephemeral volume, whose claim comes after its pod.
    inline: Volume | None = None


def is_live(pod: Json) -> bool:
    return dig(pod, "status", "phase") not in ("Succeeded", "Failed")


def pod_volumes(pod: Json) -> Iterator[PodVolume]:
    namespace, pod_name = pod["metadata"]["namespace"], pod["metadata"].get("name", "")
    for volume in dig(pod, "spec", "volumes") or ():
        if claim_name := dig(volume, "persistentVolumeClaim", "claimName"):
            yield PodVolume(claim=f"{namespace}/{claim_name}")
        elif template := dig(volume, "ephemeral", "volumeClaimTemplate"):
            yield PodVolume(claim=f"{namespace}/{pod_name}-{volume['name']}", template=read_claim(template))
        elif inline := _migrated(volume):  # An inline CSI volume is never attached.
            yield PodVolume(inline=inline)


def read_claim(claim: Json) -> Claim:
    spec = claim.get("spec") or {}
    attributes_classes = {
        spec.get("volumeAttributesClassName"),
        dig(claim, "status", "currentVolumeAttributesClassName"),
        dig(claim, "status", "modifyVolumeStatus", "targetVolumeAttributesClassName"),
    }
    storage_class = annotations_of(claim).get("volume.beta.kubernetes.io/storage-class", spec.get("storageClassName"))
    return Claim(spec.get("volumeName") or "", storage_class, frozenset(filter(None, attributes_classes)))


def read_selected_node(claim: Json) -> str | None:
    """The node for which the scheduler has asked that the claim's volume be made, until there is a volume."""
    return None if dig(claim, "spec", "volumeName") else annotations_of(claim).get(SELECTED_NODE)


def read_volume(persistent_volume: Json) -> PersistentVolume:
    spec = persistent_volume["spec"]
    csi, labels = spec.get("csi"), labels_of(persistent_volume)
    volume = Volume(sys.intern(csi["driver"]), csi["volumeHandle"]) if csi else _migrated(spec)
    affinity = read_selector(dig(spec, "nodeAffinity", "required"))
    return PersistentVolume(
        volume=volume,
        is_migrated=not csi,
        topology=migrated_affinity(volume.driver, affinity, labels) if volume and not csi else affinity,
        claim_namespace=dig(spec, "claimRef", "namespace"),
        zones=zone_selector(labels) if labels else None,
    )


def read_class(storage_class: Json) -> StorageClass:
    provisioner: str = storage_class["provisioner"]
    return StorageClass(
        driver=_MIGRATED_PROVISIONERS.get(provisioner, provisioner),
        is_default=annotations_of(storage_class).get(DEFAULT_CLASS) == "true",
        created=storage_class["metadata"].get("creationTimestamp", ""),
        topology=tuple(map(_read_allowed_topology, storage_class.get("allowedTopologies") or ())) or None,
        disk_type=(dig(storage_class, "parameters", "type") or "").lower(),
    )


def default_class_among(classes: Mapping[str, StorageClass]) -> str | None:
    """Of several, Kubernetes takes the newest."""
    defaults = sorted(name for name in classes if classes[name].is_default)
    return max(defaults, key=lambda name: classes[name].created, default=None)


def _read_allowed_topology(term: Json) -> Term:
    return tuple(
        Expression(each["key"], "In", tuple(each["values"])) for each in term.get("matchLabelExpressions") or ()
    )


def _migrated(source: Json) -> Volume | None:
    for field, (driver, id_field) in _MIGRATED_SOURCES.items():
        if disk := dig(source, field, id_field):
            if driver == names.GCE:
                return Volume(driver, f"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/{disk}")
            return Volume(driver, disk.rpartition("/")[2] if driver == names.EBS else disk)
    return None


def comparable_handle(handle: str) -> str:
    """A Node lists a migrated GCE disk with its zone, or its region, which the volume's source does not give."""
    return re.sub(r"^projects/UNSPECIFIED/\w+/[^/]+/", "projects/UNSPECIFIED/zones/UNSPECIFIED/", handle)


@dataclass(frozen=True)
class Storage:
    """Looks up claims (by namespace/name), PersistentVolumes and StorageClasses; each gives None if absent."""

    claim: Callable[[str], Claim | None]
    persistent_volume: Callable[[str], PersistentVolume | None]
    storage_class: Callable[[str], StorageClass | None]

    def resolve(self, claim_name: str, claim: Claim) -> Volume | None:
        if claim.volume_name and (bound := self.persistent_volume(claim.volume_name)):
            return bound.volume
        if claim.storage_class and (storage_class := self.storage_class(claim.storage_class)):
            return Volume(storage_class.driver, f"claim {claim_name}")
        return None

    def volume_of(self, entry: PodVolume) -> Volume | None:
        """A claim that does not exist takes no slot on a node, since its pod cannot start."""
        claim = self.claim(entry.claim) if entry.claim else None
        return self.resolve(entry.claim, claim) if claim else entry.inline

    def volumes_of(self, entries: Iterable[PodVolume]) -> set[Volume]:
        return {volume for volume in map(self.volume_of, entries) if volume}

    def topology_of(self, entry: PodVolume, for_replacement: bool) -> list[NodeSelector]:
        """Where the volume can be attached, or else where it can be made. A replacement's ephemeral one is new."""
        claim = self.claim(entry.claim) if entry.claim else None
        is_kept = not (for_replacement and entry.template)
        if claim and claim.volume_name and is_kept and (bound := self.persistent_volume(claim.volume_name)):
            return [selector for selector in (bound.topology, bound.zones) if selector is not None]
        if claim and claim.storage_class and (storage_class := self.storage_class(claim.storage_class)):
            return [storage_class.topology] if storage_class.topology else []
        return []
