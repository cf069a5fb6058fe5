"""What a snapshot keeps of a PersistentVolumeClaim and of a StorageClass."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from nodeagent.base import names
from nodeagent.base.schema import ApiObject, Fields, reader_of
from nodeagent.fleet.model.selectors import NodeSelector, Term
from nodeagent.rules.labels import Expression

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
BETA_DEFAULT_CLASS = "storageclass.beta.kubernetes.io/is-default-class"

_MIGRATED_PROVISIONERS = {
    "kubernetes.io/aws-ebs": names.EBS,
    "kubernetes.io/gce-pd": names.GCE,
    "kubernetes.io/azure-disk": names.AZURE,
    "kubernetes.io/cinder": names.CINDER,
    "kubernetes.io/portworx-volume": names.PORTWORX,
}


class Claim(NamedTuple):
    volume_name: str
    storage_class: str | None  # None is not yet defaulted; "" is no class.
    attributes_classes: frozenset[str]

    def with_default_class(self, default_class: str | None) -> "Claim":
        """The claim as it will be once Kubernetes has filled in its StorageClass."""
        return self._replace(storage_class=default_class) if self.storage_class is None else self


class _ClaimSpec(Fields):
    access_modes: tuple[str, ...] = ()
    volume_name: str | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None


class _Modification(Fields):
    target_volume_attributes_class_name: str | None = None


class _ClaimStatus(Fields):
    current_volume_attributes_class_name: str | None = None
    modify_volume_status: _Modification = _Modification()


class ClaimObject(ApiObject):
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
def read_deleted_claim(claim: ClaimObject) -> bool | None:
    """True for a claim that is being deleted, which no new pod can use."""
    return claim.metadata.deletion_timestamp is not None or None


class StorageClass(NamedTuple):
    driver: str
    is_default: bool
    created: str
    topology: NodeSelector | None = None
    disk_type: str = ""
    waits_for_a_node: bool = False  # Its volumes are made only once the scheduler has chosen one for their pod.
    other_disk_type: str = ""  # Of GKE's `type: dynamic`: what it makes on a node that supports only this type.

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
        return tuple(Expression(each.key, "In", each.values) for each in self.match_label_expressions)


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
