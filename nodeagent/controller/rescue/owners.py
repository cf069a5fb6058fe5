"""Whether a pod's owner replaces it with no harm."""

from nodeagent.base.objects import Json, dig, is_terminating
from nodeagent.controller.rescue.holds import TIED_TO_NODE, Hold
from nodeagent.fleet.pods import JOB, REPLICA_SET, STATEFUL_SET, Owner

OWNER_PATHS = {
    STATEFUL_SET: "/apis/apps/v1/namespaces/{}/statefulsets/{}",
    REPLICA_SET: "/apis/apps/v1/namespaces/{}/replicasets/{}",
    JOB: "/apis/batch/v1/namespaces/{}/jobs/{}",
}
NEVER_STARTED_EXIT_CODE = 137  # The kubelet gives it to a container whose pod ends before it has started.


def objection_of_owner(reference: Owner, owner: Json | None) -> Hold | None:
    if owner is None or owner["metadata"]["uid"] != reference.uid or is_terminating(owner):
        return Hold("NoOwner", f"its {reference.kind} is gone, so nothing would replace it")
    if dig(owner, "spec", "template", "spec", "nodeName"):
        return TIED_TO_NODE
    if reference.kind == JOB and not _ignores_eviction(owner):
        return Hold("JobWouldFail", "its Job would count a failure. A podFailurePolicy can ignore DisruptionTarget")
    return None


def _ignores_eviction(job: Json) -> bool:
    """The first rule that matches decides."""
    for rule in dig(job, "spec", "podFailurePolicy", "rules") or ():
        conditions = {(each["type"], each.get("status", "True")) for each in rule.get("onPodConditions") or ()}
        if ("DisruptionTarget", "True") in conditions:
            return bool(rule["action"] == "Ignore")
        codes = rule.get("onExitCodes")
        may_match = codes and (NEVER_STARTED_EXIT_CODE in codes["values"]) == (codes["operator"] == "In")
        if may_match and rule["action"] != "Ignore":
            return False
    return False
