"""Whether the controller keeps quotas, for those who may only read."""

import time

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, parse_timestamp
from nodeagent.kube.api import Api, noting_forbidden
from nodeagent.kube.holder import ADMISSION

SLOTS_WEBHOOK = "slots.volumelimits.io"
RENEWALS_IN_A_LEASE = 5


def leases_in(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def controller_lease(namespace: str) -> str:
    return f"{leases_in(namespace)}/{names.CONTROLLER_LEASE}"


def why_controller_is_down(api: Api, namespace: str) -> str | None:
    """Why the controller keeps no quotas. None where it is up, or where its state may not be read."""
    with noting_forbidden("webhooks", {}):
        configurations = api.items(f"{ADMISSION}/v1/validatingwebhookconfigurations")
        webhooks = (webhook for each in configurations for webhook in each.get("webhooks") or ())
        ours = next((webhook for webhook in webhooks if webhook["name"] == SLOTS_WEBHOOK), None)
        if ours is None:
            return "quota's webhook is not installed, so pods pass unchecked. Set quota.enabled"
        namespace = dig(ours, "clientConfig", "service", "namespace") or namespace
    with noting_forbidden("the Lease", {}):
        if not _has_leader(api, controller_lease(namespace)):
            return "no controller is at work, so pods with volumes are refused, or in the mode warn pass unchecked"
    return None


def _has_leader(api: Api, path: str) -> bool:
    """Whether a live replica holds the Lease.

    A Lease that looks old is read again, since our clock may differ from the leader's.
    """
    spec: Json = dig(api.find(path), "spec") or {}
    if not spec:
        return False
    duration = spec.get("leaseDurationSeconds", 0)
    if spec.get("holderIdentity") and abs(time.time() - parse_timestamp(spec["renewTime"])) < duration:
        return True
    time.sleep(min(duration / RENEWALS_IN_A_LEASE + 1, 15))
    later = dig(api.find(path), "spec")
    return later != spec and bool(dig(later, "holderIdentity"))
