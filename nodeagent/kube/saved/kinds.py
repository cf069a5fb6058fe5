"""The kinds of object that can be saved: those of a snapshot, and those that the reports read beside it."""

from typing import NamedTuple

import msgspec

from nodeagent.base.schema import ApiObject, Fields
from nodeagent.fleet.model.events import EventObject
from nodeagent.kube import api
from nodeagent.kube.holder import ADMISSION
from nodeagent.kube.object_kinds import OBJECT_KINDS


class SavedKind(NamedTuple):
    kind: str
    path: str
    schema: type[ApiObject]  # The fields that the reports read.

    @property
    def resource(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def api_version(self) -> str:
        return api_version_in(self.path)


def api_version_in(path: str) -> str:
    _, root, *rest = path.split("/")
    return rest[0] if root == "api" else "/".join(rest[:2])


class _MatchCondition(Fields):
    expression: str = ""


class _Service(Fields):
    namespace: str = ""


class _ClientConfig(Fields):
    service: _Service = _Service()


class _Webhook(Fields):
    name: str = ""
    client_config: _ClientConfig = _ClientConfig()
    match_conditions: tuple[_MatchCondition, ...] = ()


class _WebhookConfiguration(ApiObject):
    webhooks: tuple[_Webhook, ...] = ()


class _Policy(ApiObject):
    spec: dict[str, object] = msgspec.field(default_factory=dict)


class _BindingSpec(Fields):
    policy_name: str = ""


class _Binding(ApiObject):
    spec: _BindingSpec = _BindingSpec()


NODE, CSI_NODE, POD, NAMESPACE, EVENT = "Node", "CSINode", "Pod", "Namespace", "Event"
CLAIM, VOLUME, CLASS, ATTACHMENT = "PersistentVolumeClaim", "PersistentVolume", "StorageClass", "VolumeAttachment"
CONFIG_MAP, QUOTA, DEPLOYMENT, DAEMON_SET = "ConfigMap", "ResourceQuota", "Deployment", "DaemonSet"
NODE_POOL, OVERLAY = "NodePool", "NodeOverlay"
POLICY, BINDING = "MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"
MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
OPTIONAL_KINDS = (NODE_POOL, OVERLAY, POLICY, BINDING)  # Not every cluster serves them.

# Events come after the pods and the claims, which decide whose Events a dump keeps.
SAVED_KINDS = {
    each.kind: each
    for each in (
        *(SavedKind(each.kind, each.path, each.schema) for each in OBJECT_KINDS),
        SavedKind(EVENT, api.EVENTS, EventObject),
        SavedKind(POLICY, f"{ADMISSION}/v1/mutatingadmissionpolicies", _Policy),
        SavedKind(BINDING, f"{ADMISSION}/v1/mutatingadmissionpolicybindings", _Binding),
        SavedKind(MUTATING_WEBHOOKS, api.MUTATING_WEBHOOKS, _WebhookConfiguration),
        SavedKind(VALIDATING_WEBHOOKS, api.VALIDATING_WEBHOOKS, _WebhookConfiguration),
    )
}
BY_RESOURCE = {each.resource: each for each in SAVED_KINDS.values()}


def is_saved_kind(api_version: object, kind: object) -> bool:
    """Whether the reports read such objects. The API group counts: Longhorn has a kind named Node."""
    known = SAVED_KINDS.get(str(kind))
    return known is not None and (not api_version or _group_of(str(api_version)) == _group_of(known.api_version))


def _group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]
