"""From a pod, through its claims and their StorageClasses, to the volumes that take slots."""

import functools
from collections.abc import Callable, Iterable, Mapping

import msgspec
from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, Metadata, OwnedMetadata, reader_of
from nodeagent.fleet.model.constraints import Resources
from nodeagent.fleet.model.selectors import NodeSelector, Term
from nodeagent.fleet.model.volumes import Access, InTreeSources, PersistentVolume, Volume, access_of
from nodeagent.rules.rule import Expression

SELECTED_NODE = "volume.kubernetes.io/selected-node"
PROVISIONER = "volume.kubernetes.io/storage-provisioner"
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
BETA_DEFAULT_CLASS = "storageclass.beta.kubernetes.io/is-default-class"

_MIGRATED_PROVISIONERS = {
    "kubernetes.io/aws-ebs": names.EBS,
    "kubernetes.io/gce-pd": names.GCE,
    "kubernetes.io/azure-disk": names.AZURE,
    "kubernetes.io/cinder": names.CINDER,
    "kubernetes.io/portworx-volume": names.PORTWORX,
}


class Claim(Record, array_like=True):  # As quota's ledger stores it.
    volume_name: str
    storage_class: str | None  # None is not yet defaulted; "" is no class.
    attributes_classes: frozenset[str]

    def with_default_class(self, default_class: str | None) -> "Claim":
        """The claim as it will be once Kubernetes has filled in its StorageClass."""
        return replace(self, storage_class=default_class) if self.storage_class is None else self


class _ClaimSpec(Fields):
    access_modes: tuple[str, ...] = ()
    volume_name: str | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    resources: Resources = Resources()
    selector: Fields | None = None
    data_source: Fields | None = None
    data_source_ref: Fields | None = None


class _Modification(Fields):
    target_volume_attributes_class_name: str | None = None


class _ClaimStatus(Fields):
    current_volume_attributes_class_name: str | None = None
    modify_volume_status: _Modification = _Modification()


class _ClaimMetadata(OwnedMetadata):
    finalizers: tuple[str, ...] = ()


class ClaimObject(ApiObject):
    metadata: _ClaimMetadata = _ClaimMetadata()
    spec: _ClaimSpec = _ClaimSpec()
    status: _ClaimStatus = _ClaimStatus()


@reader_of(ClaimObject)
def read_claim(claim: ClaimObject) -> Claim:
    spec, status = claim.spec, claim.status
    attributes_classes = _set_of(
        spec.volume_attributes_class_name,
        status.current_volume_attributes_class_name,
        status.modify_volume_status.target_volume_attributes_class_name,
    )
    storage_class = claim.metadata.annotations.get(BETA_CLASS, spec.storage_class_name)
    return Claim(spec.volume_name or "", storage_class, attributes_classes)


@functools.lru_cache  # So that claims share a copy: even an empty set takes 200 bytes.
def _set_of(*class_names: str | None) -> frozenset[str]:
    return frozenset(filter(None, class_names))


@reader_of(ClaimObject)
def read_selected_node(claim: ClaimObject) -> str | None:
    """The node for which the scheduler has asked that the claim's volume be made, until there is a volume."""
    return None if claim.spec.volume_name else claim.metadata.annotations.get(SELECTED_NODE)


@reader_of(ClaimObject)
def read_deleted_claim(claim: ClaimObject) -> tuple[str, ...] | None:
    """The finalizers of a claim that is being deleted, which no new pod can use. None for any other claim."""
    return claim.metadata.finalizers if claim.metadata.deletion_timestamp else None


@reader_of(ClaimObject)
def read_claim_owner(claim: ClaimObject) -> str | None:
    """The uid of the claim's controller, which for an ephemeral volume must be its pod."""
    references = claim.metadata.owner_references
    return next((owner.uid for owner in references if owner.controller), None) if references else None


@reader_of(ClaimObject)
def read_wanted_access(claim: ClaimObject) -> Access | None:
    """Who may have the claim's volume, until there is a volume that says so."""
    return None if claim.spec.volume_name else access_of(claim.spec.access_modes)


@reader_of(ClaimObject)
def read_presumed_volume(claim: ClaimObject) -> PersistentVolume:
    """What a bound claim tells of its PersistentVolume, for a reader who may not read that."""
    volume = Volume(claim.metadata.annotations.get(PROVISIONER, ""), claim.spec.volume_name or "")
    return PersistentVolume(volume, False, None, claim.metadata.namespace, access=access_of(claim.spec.access_modes))


class StorageClass(Record):
    driver: str
    is_default: bool
    created: str
    topology: NodeSelector | None = None
    disk_type: str = ""
    waits_for_a_node: bool = False  # Its volumes are made only once the scheduler has chosen one for their pod.
    other_disk_type: str = ""  # With GKE's `type: dynamic`, the type for a node that supports no other.

    def disk_type_on(self, node_labels: Mapping[str, str]) -> str:
        """The type of the disks that it makes for that node."""
        if not self.other_disk_type or disk_type_label(self.disk_type) in node_labels:
            return self.disk_type
        return self.other_disk_type if disk_type_label(self.other_disk_type) in node_labels else self.disk_type


def disk_type_label(disk_type: str) -> str:
    """The label by which a node of GKE says that it supports the disk type."""
    return f"disk-type.gke.io/{disk_type}"


class _AllowedLabel(Fields):
    key: str = ""
    values: tuple[str, ...] = ()


class _AllowedTopology(Fields):
    match_label_expressions: tuple[_AllowedLabel, ...] = ()

    def as_term(self) -> Term:
        return tuple(Expression(expression.key, "In", expression.values) for expression in self.match_label_expressions)


class _Parameters(Fields):
    type: str = ""
    pd_type: str = msgspec.field(default="", name="pd-type")
    hyperdisk_type: str = msgspec.field(default="", name="hyperdisk-type")
    disk_type_preference: str = msgspec.field(default="", name="disk-type-preference")

    def disk_types(self) -> tuple[str, str]:
        """The preferred disk type, and the other one where there is a choice. The defaults are the GCE driver's."""
        if self.type.lower() != "dynamic":
            return self.type.lower(), ""
        pd, hyperdisk = self.pd_type.lower() or "pd-balanced", self.hyperdisk_type.lower() or "hyperdisk-balanced"
        return (pd, hyperdisk) if self.disk_type_preference.lower() == "pd-type" else (hyperdisk, pd)


class ClassObject(ApiObject):
    provisioner: str = ""
    volume_binding_mode: str = ""
    parameters: _Parameters = _Parameters()
    allowed_topologies: tuple[_AllowedTopology, ...] = ()


@reader_of(ClassObject)
def read_class(storage_class: ClassObject) -> StorageClass:
    metadata = storage_class.metadata
    disk_type, other_disk_type = storage_class.parameters.disk_types()
    return StorageClass(
        driver=_MIGRATED_PROVISIONERS.get(storage_class.provisioner, storage_class.provisioner),
        is_default="true" in (metadata.annotations.get(DEFAULT_CLASS), metadata.annotations.get(BETA_DEFAULT_CLASS)),
        created=str(metadata.creation_timestamp or ""),
        topology=tuple(allowed.as_term() for allowed in storage_class.allowed_topologies) or None,
        disk_type=disk_type,
        waits_for_a_node=storage_class.volume_binding_mode == "WaitForFirstConsumer",
        other_disk_type=other_disk_type,
    )


def default_class_among(classes: Mapping[str, StorageClass]) -> str | None:
    """The name of the default StorageClass. Of several, Kubernetes takes the newest."""
    defaults = sorted(name for name in classes if classes[name].is_default)
    return max(defaults, key=lambda name: classes[name].created, default=None)


class PodVolume(Record, array_like=True):  # As quota's ledger stores it.
    """One entry of a pod's `volumes` that may take a slot."""

    claim: str = ""  # namespace/name
    template: Claim | None = None  # Set for an ephemeral volume, whose claim comes after its pod.
    inline: Volume | None = None

    @property
    def claim_name(self) -> str:
        return self.claim.partition("/")[2]


class _ClaimSource(Fields):
    claim_name: str = ""


class _EphemeralSource(Fields):
    volume_claim_template: ClaimObject | None = None


class _InlineCsiSource(Fields):
    driver: str = ""


class PodVolumeFields(InTreeSources):
    name: str = ""
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: _EphemeralSource = _EphemeralSource()
    csi: _InlineCsiSource | None = None
    nfs: Fields | None = None
    iscsi: Fields | None = None
    fc: Fields | None = None
    rbd: Fields | None = None
    cephfs: Fields | None = None
    azure_file: Fields | None = None
    flex_volume: Fields | None = None

    def is_inline_storage(self) -> bool:
        """Whether it takes no slot, but needs a CSI driver or a server, for which a pod can wait."""
        if self.persistent_volume_claim:  # The usual case, and a quick one.
            return False
        return any((self.csi, self.nfs, self.iscsi, self.fc, self.rbd, self.cephfs, self.azure_file, self.flex_volume))

    def read(self, pod: Metadata) -> PodVolume | None:
        """The entry as a PodVolume. None for a source that is never attached, such as an inline CSI volume."""
        if self.persistent_volume_claim:
            return PodVolume(f"{pod.namespace}/{self.persistent_volume_claim.claim_name}")
        if template := self.ephemeral.volume_claim_template:
            return PodVolume(f"{pod.namespace}/{pod.name}-{self.name}", template=read_claim.read(template))
        inline = self.migrated()
        return PodVolume(inline=inline) if inline else None


class Storage(Record):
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
