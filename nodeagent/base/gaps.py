"""The one way to say that something was not checked."""

import enum

from nodeagent.base.records import Record


class Missing(enum.Enum):
    """What could not be read. The value tells users what was therefore not checked."""

    FLEET = "the whole cluster"  # Saved files lack Nodes or CSINodes.
    CLUSTER = "Nodes, PersistentVolumes and VolumeAttachments"  # The reader may read only one namespace.
    CSI_NODES = "CSINodes"
    PODS = "pods (used slots count only the volumes that each Node lists)"  # Or their claims, volumes or classes.
    UNBOUND_PODS = "pods that wait for provisioning"
    ATTACHMENTS = "VolumeAttachments"
    ATTACHMENT_LIST = "VolumeAttachments that the Node does not list"  # The others could be read by name.
    RULES = "override rules"
    CSI_DRIVERS = "CSIDrivers"
    NAMESPACES = "namespace selectors of pod affinity"
    DEPLOYMENTS = "rollouts that will hang"
    EVENTS = "failed mounts and provisioning"
    BUDGETS = "PodDisruptionBudgets"
    NODE_POOLS = "Karpenter's NodePools"
    OVERLAYS = "Karpenter's NodeOverlays"
    AUTOSCALERS = "autoscalers"
    FIELDS = "fields of an unexpected type"
    OTHER_NAMESPACES = "other namespaces"  # Saved files lack their pods.
    SOME_OBJECTS = "some nodes, pods or volumes"  # Saved files lack them, and have others of their kind.
    DETAILS = "details that saved files lack"


# Without one of these, a node's used slots would seem fewer than they are.
NEEDED_FOR_USE = (
    Missing.FLEET,
    Missing.CSI_NODES,
    Missing.PODS,
    Missing.UNBOUND_PODS,
    Missing.ATTACHMENTS,
    Missing.ATTACHMENT_LIST,
)
# Many clusters have no such objects, so saved files that lack them get only a warning.
MAY_BE_ABSENT = (
    Missing.NAMESPACES,
    Missing.DEPLOYMENTS,
    Missing.EVENTS,
    Missing.BUDGETS,
    Missing.NODE_POOLS,
    Missing.OVERLAYS,
)
# No single request shows these.
OF_SAVED_FILES = (Missing.OTHER_NAMESPACES, Missing.SOME_OBJECTS, Missing.DETAILS)


class Gap(Record):
    """Something that was not checked, and why."""

    missing: Missing
    cause: str
    own_subject: str = ""
    only_warns: bool = False  # Nothing may be missing at all, as where saved files have no Deployment.
    namespaces: frozenset[str] = frozenset()  # The other namespaces that are known to have volumes.

    @property
    def subject(self) -> str:
        return self.own_subject or self.missing.value

    def __str__(self) -> str:
        return f"{self.subject}, since {self.cause}"
