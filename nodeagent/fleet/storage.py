"""Which volumes take slots, counted as the scheduler counts them. `status`, `explain` and quota all use this."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.base.objects import Json, annotations_of, dig

PORTWORX = "pxd.portworx.com"

# By an in-tree source's field: the CSI driver that serves it, and the field that names the disk.
_MIGRATED_SOURCES = {
    "awsElasticBlockStore": (names.EBS, "volumeID"),
    "gcePersistentDisk": (names.GCE, "pdName"),
    "azureDisk": (names.AZURE, "diskURI"),
    "cinder": (names.CINDER, "volumeID"),
    "portworxVolume": (PORTWORX, "volumeID"),
}
_MIGRATED_PROVISIONERS = {
    "kubernetes.io/aws-ebs": names.EBS,
    "kubernetes.io/gce-pd": names.GCE,
    "kubernetes.io/azure-disk": names.AZURE,
    "kubernetes.io/cinder": names.CINDER,
    "kubernetes.io/portworx-volume": PORTWORX,
}
VOLUME_FIELDS = ("persistentVolumeClaim", "ephemeral", *_MIGRATED_SOURCES)


class Volume(NamedTuple):
    driver: str
    handle: str  # For a claim with no volume yet, a stand-in made from its name.


class Claim(NamedTuple):
    volume_name: str
    storage_class: str | None  # None is not yet defaulted; "" is no class.
    attributes_classes: frozenset[str]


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


def read_volume(persistent_volume: Json) -> Volume | None:
    """None for a kind that no CSI driver serves, such as NFS."""
    spec = persistent_volume["spec"]
    return Volume(spec["csi"]["driver"], spec["csi"]["volumeHandle"]) if "csi" in spec else _migrated(spec)


def read_provisioner(storage_class: Json) -> str:
    return _MIGRATED_PROVISIONERS.get(storage_class["provisioner"], str(storage_class["provisioner"]))


def _migrated(source: Json) -> Volume | None:
    for field, (driver, id_field) in _MIGRATED_SOURCES.items():
        if disk := dig(source, field, id_field):
            if driver == names.GCE:
                return Volume(driver, f"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/{disk}")
            return Volume(driver, disk.rpartition("/")[2] if driver == names.EBS else disk)
    return None


@dataclass(frozen=True)
class Storage:
    """Looks up claims (by namespace/name), PersistentVolumes and StorageClasses; each gives None if absent."""

    claim: Callable[[str], Claim | None]
    persistent_volume: Callable[[str], Json | None]
    storage_class: Callable[[str], Json | None]

    def resolve(self, claim_name: str, claim: Claim) -> Volume | None:
        if claim.volume_name and (bound := self.persistent_volume(claim.volume_name)):
            return read_volume(bound)
        if claim.storage_class and (storage_class := self.storage_class(claim.storage_class)):
            return Volume(read_provisioner(storage_class), f"claim {claim_name}")
        return None

    def volumes_of(self, entries: Iterable[PodVolume]) -> set[Volume]:
        """A claim that does not exist takes no slot on a node, since its pod cannot start."""
        volumes = set()
        for entry in entries:
            claim = self.claim(entry.claim) if entry.claim else None
            volumes.add(self.resolve(entry.claim, claim) if claim else entry.inline)
        return {volume for volume in volumes if volume}

    def attached_by(self, attachment: Json) -> Volume | None:
        """What a VolumeAttachment holds. From 1.32 on it takes a slot in any state, with or without a pod."""
        name = dig(attachment, "spec", "source", "persistentVolumeName")
        handle = dig(self.persistent_volume(name), "spec", "csi", "volumeHandle") if name else None
        return Volume(attachment["spec"]["attacher"], handle) if handle else None
