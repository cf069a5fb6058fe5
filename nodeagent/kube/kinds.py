"""The kinds of object that a snapshot holds: where each is listed, what is kept of it, and what needs that right."""

from collections.abc import Mapping
from typing import Any

from nodeagent.base.gaps import Missing
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Reader
from nodeagent.fleet.model.karpenter import read_node_pool, read_overlay
from nodeagent.fleet.model.nodes import read_csidriver, read_csinode, read_device_resource, read_node
from nodeagent.fleet.model.pods import read_failed_pod, read_lingering_pod, read_other_pod, read_pod
from nodeagent.fleet.model.selectors import read_namespace_labels
from nodeagent.fleet.model.snapshot import read_config_map
from nodeagent.fleet.model.storage import (
    read_claim,
    read_claim_owner,
    read_class,
    read_deleted_claim,
    read_selected_node,
    read_wanted_access,
)
from nodeagent.fleet.model.volumes import read_volume
from nodeagent.fleet.model.workloads import read_agent_daemon_set, read_autoscalers, read_budget, read_deployment
from nodeagent.kube import api
from nodeagent.limits.volume_attachment import read_attachment
from nodeagent.quota.slots import read_slot_quota

_SHORT_NAMES = {"PersistentVolumeClaim": "pvc", "PersistentVolume": "pv"}


class ObjectKind(Record, eq=False):
    """A kind of object that a snapshot holds.

    The commands need the right to list it, and the controller the right to watch it too.
    """

    kind: str
    path: str  # `{}` stands for the product's namespace.
    readers: Mapping[str, Reader[Any, Any]]  # By the field of the Snapshot that each fills. All have one schema.
    missing: Missing | None = None  # What is not checked where it cannot be listed. None is no loss.
    is_extra: bool = False  # Only the commands that ask for it list it.
    is_watched: bool = True  # By the controller.

    @property
    def name(self) -> str:
        """As kubectl takes it before a slash."""
        return _SHORT_NAMES.get(self.kind, self.kind.lower())

    def subject(self, key: str) -> str:
        """The object of that key, as a finding names it. The product's own namespace is left out."""
        return f"{self.name}/{key.rpartition('/')[2] if '{}' in self.path else key}"

    @property
    def is_optional(self) -> bool:
        """Whether a cluster may not serve it."""
        return self.path in (api.NODE_POOLS, api.NODE_OVERLAYS, api.DEVICE_CLASSES)

    @property
    def schema(self) -> type[ApiObject]:
        (schema,) = {reader.schema for reader in self.readers.values()}
        return schema


CONFIG_MAPS = ObjectKind(
    "ConfigMap", api.in_namespace("{}", "configmaps"), {"config_maps": read_config_map}, Missing.RULES, is_watched=False
)
CSI_DRIVERS = ObjectKind("CSIDriver", api.CSI_DRIVERS, {"csidrivers": read_csidriver}, Missing.CSI_DRIVERS)
DEPLOYMENTS = ObjectKind(
    "Deployment",
    api.DEPLOYMENTS,
    {"deployments": read_deployment, "autoscalers": read_autoscalers},
    Missing.DEPLOYMENTS,
    is_extra=True,
    is_watched=False,
)
DAEMON_SETS = ObjectKind(
    "DaemonSet", api.DAEMON_SETS, {"agent_daemon_sets": read_agent_daemon_set}, is_extra=True, is_watched=False
)
BUDGETS = ObjectKind(
    "PodDisruptionBudget",
    api.DISRUPTION_BUDGETS,
    {"budgets": read_budget},
    Missing.BUDGETS,
    is_extra=True,
    is_watched=False,
)
NODE_POOLS = ObjectKind(
    "NodePool", api.NODE_POOLS, {"node_pools": read_node_pool}, Missing.NODE_POOLS, is_extra=True, is_watched=False
)
NODE_OVERLAYS = ObjectKind(
    "NodeOverlay", api.NODE_OVERLAYS, {"overlays": read_overlay}, Missing.OVERLAYS, is_extra=True, is_watched=False
)
DEVICE_CLASSES = ObjectKind(
    "DeviceClass", api.DEVICE_CLASSES, {"device_resources": read_device_resource}, is_extra=True, is_watched=False
)
KINDS_FOR_PROBLEMS = (DEPLOYMENTS, NODE_POOLS, NODE_OVERLAYS)
OBJECT_KINDS = (
    ObjectKind("Node", api.NODES, {"nodes": read_node}, Missing.NODES),
    ObjectKind("CSINode", api.CSI_NODES, {"csinodes": read_csinode}, Missing.CSI_NODES),
    ObjectKind("StorageClass", api.STORAGE_CLASSES, {"classes": read_class}, Missing.CLASSES),
    ObjectKind(
        "Pod",
        api.PODS,
        {
            "pods": read_pod,
            "other_pods": read_other_pod,
            "failed_pods": read_failed_pod,
            "lingering_pods": read_lingering_pod,
        },
        Missing.PODS,
    ),
    ObjectKind(
        "PersistentVolumeClaim",
        api.CLAIMS,
        {
            "claims": read_claim,
            "selected_nodes": read_selected_node,
            "deleted_claims": read_deleted_claim,
            "claim_owners": read_claim_owner,
            "wanted_access": read_wanted_access,
        },
        Missing.STORAGE,
    ),
    ObjectKind("PersistentVolume", api.PERSISTENT_VOLUMES, {"volumes": read_volume}, Missing.STORAGE),
    ObjectKind("VolumeAttachment", api.VOLUME_ATTACHMENTS, {"attachments": read_attachment}, Missing.ATTACHMENTS),
    ObjectKind("ResourceQuota", api.RESOURCE_QUOTAS, {"slot_quotas": read_slot_quota}, is_watched=False),
    CONFIG_MAPS,
    CSI_DRIVERS,
    ObjectKind("Namespace", api.NAMESPACES, {"namespaces": read_namespace_labels}, Missing.NAMESPACES),
    *KINDS_FOR_PROBLEMS,
    BUDGETS,
    DAEMON_SETS,
    DEVICE_CLASSES,
)
