"""The kinds of object that can be saved, and what a dump says of itself. docs/reference/formats.md describes that."""

from datetime import datetime
from typing import Annotated

import msgspec

from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields
from nodeagent.fleet.manifests.admission import LimitRangeObject, PriorityClassObject, RuntimeClassObject
from nodeagent.fleet.manifests.workloads import PresentObject
from nodeagent.fleet.model.snapshot import EventObject
from nodeagent.kube import api
from nodeagent.kube.installed import ADMISSION, BindingObject, PolicyObject, WebhookConfigurationObject
from nodeagent.kube.kinds import OBJECT_KINDS

RECORD_FIELD = "volumeLimitsDump"  # A field of the List, beside `items`.
FORMAT_VERSION = 1

_Number = Annotated[str, msgspec.Meta(pattern=r"^\d+\+?$")]
_NumberOrNone = Annotated[str, msgspec.Meta(pattern=r"^(\d+\+?)?$")]


class SavedKind(Record):
    kind: str
    path: str
    schema: type[ApiObject]  # The fields that the reports read.

    @property
    def resource(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def api_version(self) -> str:
        _, root, *rest = self.path.split("/")
        return rest[0] if root == "api" else "/".join(rest[:2])


NODE, CSI_NODE, POD, NAMESPACE, EVENT = "Node", "CSINode", "Pod", "Namespace", "Event"
CLAIM, VOLUME, CLASS, ATTACHMENT = "PersistentVolumeClaim", "PersistentVolume", "StorageClass", "VolumeAttachment"
CONFIG_MAP, QUOTA, DEPLOYMENT, DAEMON_SET = "ConfigMap", "ResourceQuota", "Deployment", "DaemonSet"
NODE_POOL, OVERLAY = "NodePool", "NodeOverlay"
POLICY, BINDING = "MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"
MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
OPTIONAL_KINDS = (NODE_POOL, OVERLAY, POLICY, BINDING, "DeviceClass")  # Not every cluster serves them.

WORKLOADS = {"StatefulSet": "apps", "ReplicaSet": "apps", "Job": "batch", "CronJob": "batch"}  # With their API groups.
FOR_MANIFESTS = (  # Only `fit -f` reads them.
    *(SavedKind(kind, f"/apis/{group}/v1/{kind.lower()}s", PresentObject) for kind, group in WORKLOADS.items()),
    SavedKind("LimitRange", "/api/v1/limitranges", LimitRangeObject),
    SavedKind("PriorityClass", api.PRIORITY_CLASSES, PriorityClassObject),
    SavedKind("RuntimeClass", api.RUNTIME_CLASSES, RuntimeClassObject),
)

# Events come after the pods and the claims, which decide whose Events a dump keeps.
SAVED_KINDS = {
    each.kind: each
    for each in (
        *(SavedKind(kind.kind, kind.path, kind.schema) for kind in OBJECT_KINDS),
        SavedKind(EVENT, api.EVENTS, EventObject),
        SavedKind(POLICY, f"{ADMISSION}/v1/mutatingadmissionpolicies", PolicyObject),
        SavedKind(BINDING, f"{ADMISSION}/v1/mutatingadmissionpolicybindings", BindingObject),
        SavedKind(MUTATING_WEBHOOKS, api.MUTATING_WEBHOOKS, WebhookConfigurationObject),
        SavedKind(VALIDATING_WEBHOOKS, api.VALIDATING_WEBHOOKS, WebhookConfigurationObject),
        *FOR_MANIFESTS,
    )
}
BY_RESOURCE = {kind.resource: kind for kind in SAVED_KINDS.values()}


def is_saved_kind(api_version: object, kind: str) -> bool:
    """Whether the reports read such objects. The API group counts: Longhorn has a kind named Node."""
    known, group = SAVED_KINDS.get(kind), str(api_version).rpartition("/")[0]
    return known is not None and (not api_version or group == known.api_version.rpartition("/")[0])


class ServerVersion(Fields, frozen=True):
    major: _Number
    minor: _Number
    git_version: str
    emulation_major: _NumberOrNone = ""
    emulation_minor: _NumberOrNone = ""


class DumpRecord(Fields, frozen=True):
    version: int
    taken_at: datetime
    namespace: str  # The product's own.
    server: ServerVersion
    counts: dict[str, int]  # By the name of each list that was read, how many of its objects the dump has.
    forbidden: dict[str, str]  # By the same names, the API server's words.
    not_served: list[str]  # Kinds.
    leases: dict[str, bool]  # By path, whether a live replica held it.
    cluster: str | None = None  # The name of the kubeconfig's context.


def list_name(kind: str, namespace: str) -> str:
    """The name of a list. Only ConfigMaps are listed by namespace."""
    return f"{kind}/{namespace}" if kind == CONFIG_MAP else kind
