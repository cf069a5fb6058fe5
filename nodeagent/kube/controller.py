"""Whether the controller is at work, for those who may only read."""

from nodeagent.base import names
from nodeagent.base.objects import dig
from nodeagent.kube.api import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, noting_forbidden
from nodeagent.kube.reader import ApiReader

SLOTS_WEBHOOK = "slots.volumelimits.io"
SLOT_REQUESTS_WEBHOOK = "slot-requests.volumelimits.io"


def leases_in(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def controller_lease(namespace: str) -> str:
    return f"{leases_in(namespace)}/{names.CONTROLLER_LEASE}"


def why_quota_is_down(api: ApiReader, namespace: str) -> str | None:
    """Why the controller keeps no quotas. None where it is up, or where its state may not be read."""
    namespace_of_webhook = _namespace_behind(api, VALIDATING_WEBHOOKS, SLOTS_WEBHOOK, namespace)
    if namespace_of_webhook is None:
        return "quota's webhook is not installed, so pods pass unchecked. Set quota.enabled"
    if _lacks_leader(api, namespace_of_webhook):
        return "no controller is at work, so pods with volumes are refused, or in the mode warn pass unchecked"
    return None


def why_slot_webhook_is_down(api: ApiReader, namespace: str) -> str | None:
    """The same for the webhook that adds slot requests."""
    namespace_of_webhook = _namespace_behind(api, MUTATING_WEBHOOKS, SLOT_REQUESTS_WEBHOOK, namespace)
    if namespace_of_webhook is None:
        return "the webhook is not installed"
    return "no controller is at work" if _lacks_leader(api, namespace_of_webhook) else None


def _namespace_behind(api: ApiReader, configurations: str, name: str, default: str) -> str | None:
    """The namespace of the controller that serves a webhook. None where that webhook is not installed."""
    with noting_forbidden("webhooks", {}):
        webhooks = (webhook for each in api.items(configurations) for webhook in each.get("webhooks") or ())
        ours = next((webhook for webhook in webhooks if webhook["name"] == name), None)
        return None if ours is None else dig(ours, "clientConfig", "service", "namespace") or default
    return default


def _lacks_leader(api: ApiReader, namespace: str) -> bool:
    with noting_forbidden("the Lease", {}):
        return not api.is_lease_held(controller_lease(namespace))
    return False
