"""From a pod, through its claims, to the volumes that take slots."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nodeagent.base.schema import Fields, Metadata
from nodeagent.fleet.model.claims import Claim, ClaimObject, StorageClass, read_claim
from nodeagent.fleet.model.selectors import NodeSelector
from nodeagent.fleet.model.volumes import Access, InTreeSources, PersistentVolume, Volume


class PodVolume(NamedTuple):
    """One entry of a pod's `volumes` that may take a slot."""

    claim: str = ""  # namespace/name
    template: Claim | None = None  # Of an ephemeral volume, whose claim comes after its pod.
    inline: Volume | None = None


class _ClaimSource(Fields):
    claim_name: str = ""


class _EphemeralSource(Fields):
    volume_claim_template: ClaimObject | None = None


class PodVolumeFields(InTreeSources):
    name: str = ""
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: _EphemeralSource = _EphemeralSource()

    def read(self, pod: Metadata) -> PodVolume | None:
        """The entry as a PodVolume. None for a source that is never attached, such as an inline CSI volume."""
        if self.persistent_volume_claim:
            return PodVolume(f"{pod.namespace}/{self.persistent_volume_claim.claim_name}")
        if template := self.ephemeral.volume_claim_template:
            return PodVolume(f"{pod.namespace}/{pod.name}-{self.name}", template=read_claim.read(template))
        inline = self.migrated()
        return PodVolume(inline=inline) if inline else None


@dataclass(frozen=True)
class Storage:
    """Looks up claims (by namespace/name), PersistentVolumes and StorageClasses; each gives None if absent."""

    claim: Callable[[str], Claim | None]
    persistent_volume: Callable[[str], PersistentVolume | None]
    storage_class: Callable[[str], StorageClass | None]

    def bound_to(self, claim: Claim) -> PersistentVolume | None:
        return self.persistent_volume(claim.volume_name) if claim.volume_name else None

    def class_of(self, claim: Claim) -> StorageClass | None:
        return self.storage_class(claim.storage_class) if claim.storage_class else None

    def resolve(self, claim_name: str, claim: Claim) -> Volume | None:
        """The claim's volume, or else a stand-in for the volume that its StorageClass will make."""
        if bound := self.bound_to(claim):
            return bound.volume
        if storage_class := self.class_of(claim):
            return Volume(storage_class.driver, f"claim {claim_name}")
        return None

    def volume_of(self, entry: PodVolume) -> Volume | None:
        """The volume behind a pod's entry. A claim that does not exist takes no slot, since its pod cannot start."""
        claim = self.claim(entry.claim) if entry.claim else None
        return self.resolve(entry.claim, claim) if claim else entry.inline

    def bound_volume_of(self, entry: PodVolume) -> tuple[Volume, Access] | None:
        """The volume behind a pod's entry, once there is one, and who may have it."""
        if entry.inline:
            return entry.inline, Access.ONE_NODE
        claim = self.claim(entry.claim)
        bound = self.bound_to(claim) if claim else None
        return (bound.volume, bound.access) if bound and bound.volume else None

    def volumes_of(self, entries: Iterable[PodVolume]) -> set[Volume]:
        return {volume for volume in map(self.volume_of, entries) if volume}

    def topology_of(self, entry: PodVolume, for_replacement: bool) -> list[NodeSelector]:
        """Where the volume can be attached, or else where it can be made. A replacement's ephemeral one is new."""
        claim = self.claim(entry.claim) if entry.claim else None
        is_kept = not (for_replacement and entry.template)
        if claim and is_kept and (bound := self.bound_to(claim)):
            return [selector for selector in (bound.topology, bound.zones) if selector is not None]
        if claim and (storage_class := self.class_of(claim)):
            return [storage_class.topology] if storage_class.topology else []
        return []
