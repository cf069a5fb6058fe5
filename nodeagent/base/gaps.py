"""The one way to say that something was not checked."""

import enum
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nodeagent.base.records import Record


class Missing(enum.Enum):
    """What could not be read. The value tells users what was therefore not checked."""

    NODES = "the nodes"  # Saved files lack them.
    CLUSTER = "Nodes, PersistentVolumes and VolumeAttachments"  # The reader may read only one namespace.
    CSI_NODES = "CSINode counts"
    PODS = "pods (used slots count only the volumes that each Node lists)"
    STORAGE = "pods' volumes (used slots count only the volumes that each Node lists)"
    CLASSES = "StorageClasses"
    UNBOUND_PODS = "pods that wait for provisioning"
    ATTACHMENTS = "VolumeAttachments"
    ATTACHMENT_LIST = "VolumeAttachments that the Node does not list"  # The others could be read by name.
    RULES = "override rules"
    CSI_DRIVERS = "CSIDrivers"
    NAMESPACES = "namespace selectors of pod affinity"
    DEPLOYMENTS = "rollouts that will hang"
    EVENTS = "failed mounts and provisioning"
    BUDGETS = "PodDisruptionBudgets"
    QUOTAS = "ResourceQuotas"
    LIMIT_RANGES = "the defaults and bounds of LimitRanges"
    NODE_POOLS = "Karpenter's NodePools"
    OVERLAYS = "Karpenter's NodeOverlays"
    AUTOSCALERS = "autoscalers"
    FIELDS = "fields of an unexpected type"
    OTHER_NAMESPACES = "other namespaces"  # Saved files lack their pods.
    SOME_OBJECTS = "some nodes, pods or volumes"  # Saved files lack them, and have others of their kind.
    DETAILS = "details that saved files lack"


# Without one of these, a node's used slots would seem fewer than they are.
NEEDED_FOR_USE = (
    Missing.NODES,
    Missing.CSI_NODES,
    Missing.PODS,
    Missing.STORAGE,
    Missing.CLASSES,
    Missing.UNBOUND_PODS,
    Missing.ATTACHMENTS,
    Missing.ATTACHMENT_LIST,
)
# No single request shows these.
OF_SAVED_FILES = (Missing.OTHER_NAMESPACES, Missing.SOME_OBJECTS, Missing.DETAILS)


class Weight(enum.IntEnum):
    """What a report makes of a gap."""

    NOTE = 0  # No finding, since it hides no problem that anything points to.
    WARNING = 1
    PROBLEM = 2


class Gap(Record):
    """Something that was not checked, and why."""

    missing: Missing
    cause: str
    own_subject: str = ""
    weight: Weight = Weight.PROBLEM
    namespaces: frozenset[str] = frozenset()  # The other namespaces that are known to have volumes.
    lack: str = ""  # Only where objects were not saved. It follows "the files have".
    resources: Sequence[str] = ()  # What kubectl must get to make up for the lack.

    @property
    def subject(self) -> str:
        return self.own_subject or self.missing.value

    def __str__(self) -> str:
        return f"{self.subject}, since {self.cause}"


def not_saved(missing: Missing, lack: str, *resources: str, subject: str = "", weight: Weight = Weight.PROBLEM) -> Gap:
    """A gap of saved files. Their reader may not reach the cluster, so it says what to ask for."""
    everywhere = ",".join(resource for resource in resources if " -n " not in resource)
    lists = [f"{everywhere} -A" if everywhere else "", *(resource for resource in resources if " -n " in resource)]
    commands = " and ".join(f"`kubectl get {arguments} -o json`" for arguments in lists if arguments)
    cause = f"the files have {lack}. Ask for the output of `volume-limits dump`, or add that of {commands}"
    return Gap(missing, cause, subject, weight, lack=lack, resources=resources)


def one_for_each_cause(gaps: Iterable[Gap]) -> list[Gap]:
    """Joins the gaps that one action would close. One more file can bring all the objects that were not saved."""
    by_cause = defaultdict(list)
    for gap in gaps:
        is_of_one_object = gap.missing is Missing.FIELDS
        by_cause["" if gap.lack else gap.cause, gap.subject if is_of_one_object else ""].append(gap)
    return [_joined(alike) for alike in by_cause.values()]


def _joined(gaps: Sequence[Gap]) -> Gap:
    subject, weight = "; ".join(dict.fromkeys(gap.subject for gap in gaps)), max(gap.weight for gap in gaps)
    if not gaps[0].lack:
        return replace(gaps[0], own_subject=subject, weight=weight)
    lack = ", ".join(dict.fromkeys(gap.lack for gap in gaps))
    resources = dict.fromkeys(resource for gap in gaps for resource in gap.resources)
    return not_saved(gaps[0].missing, lack, *resources, subject=subject, weight=weight)
