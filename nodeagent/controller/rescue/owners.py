"""Whether a pod's owner would make it again, at the same revision and with no loss."""

from collections.abc import Sequence
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.base.dns import is_dns_name
from nodeagent.base.objects import Json, created_at, dig, is_terminating, labels_of, last_written
from nodeagent.base.schema import ApiObject, with_misfits
from nodeagent.controller.rescue import holds
from nodeagent.controller.rescue.holds import Hold
from nodeagent.fleet.model.owners import JOB, REPLICA_SET, STATEFUL_SET, Owner, read_owner
from nodeagent.fleet.model.pods import Pod, rescue_marks
from nodeagent.fleet.model.usage import Fleet

# Other kinds are taken on trust: reading each would need a right of its own.
OWNER_PATHS = {
    STATEFUL_SET: "/apis/apps/v1/namespaces/{}/statefulsets/{}",
    REPLICA_SET: "/apis/apps/v1/namespaces/{}/replicasets/{}",
    JOB: "/apis/batch/v1/namespaces/{}/jobs/{}",
}
NEVER_STARTED_EXIT_CODE = 137  # The kubelet gives it to a container whose pod ends before it has started.
POD_SECURITY_LABEL = "pod-security.kubernetes.io/enforce"


class Namespace(NamedTuple):
    opts_out_of_rescue: bool = False
    pod_security_changed_at: float = 0  # 0 where it enforces no level, or has had the same from the start.


def read_namespace(namespace: Json) -> Namespace:
    is_enforcing = labels_of(namespace).get(POD_SECURITY_LABEL, "privileged") != "privileged"
    written = last_written(namespace, "metadata", "labels", POD_SECURITY_LABEL) if is_enforcing else 0
    typed, misfits = with_misfits(namespace, ApiObject)
    may_opt_out = "false" in rescue_marks(typed.metadata) or bool(misfits)
    return Namespace(may_opt_out, written if written > created_at(namespace) else 0)


def objection_of_kind(fleet: Fleet, pod: Pod) -> Hold | None:
    """What the pod's own reference to its owner shows."""
    kind = fleet.owner_kind(pod)
    if pod.owner is None or kind is None:
        return holds.NO_OWNER
    if pod.belongs_to_its_node:
        return Hold("NoOwner", f"it is a {pod.owner.kind.partition('.')[0]}'s, so its replacement could run only here")
    if not kind.replaces:
        risk = kind.loss or "it may not be made again"
        remedy = f"If that is safe, add the kind to rescue.owners, or label the pod {names.RESCUE_MARK}=true"
        return Hold("NoOwner", f"its owner is a {pod.owner.kind}, so {risk}. {remedy}")
    if pod.owner.kind in OWNER_PATHS and not is_dns_name(pod.owner.name):
        return holds.INVALID_OWNER
    if kind.is_ordered:
        siblings = fleet.pods_of(pod.owner.uid)
        return _unready_predecessor(pod, siblings, {sibling.ordinal for sibling in siblings})
    return None


def objection_of_owner(pod: Pod, reference: Owner, owner: Json | None, siblings: Sequence[Pod]) -> Hold | None:
    """What the owner's object shows, for the kinds of `OWNER_PATHS`. `siblings` are all its pods."""
    if owner is None or owner["metadata"]["uid"] != reference.uid or is_terminating(owner):
        return Hold("NoOwner", f"its {reference.kind} is gone, so nothing would replace it")
    if dig(owner, "spec", "template", "spec", "nodeName"):
        return holds.TIED_TO_NODE
    if reference.kind == JOB:
        return None if _ignores_eviction(owner) else holds.JOB_WOULD_FAIL
    if reference.kind == REPLICA_SET:
        return _objection_of_replica_set(pod, owner)
    return _objection_of_stateful_set(pod, owner, siblings)


def _ignores_eviction(job: Json) -> bool:
    """Whether the Job's failure policy ignores an eviction.

    The first rule that matches decides. A pod that ends has many conditions, and any of them may match.
    """
    for rule in dig(job, "spec", "podFailurePolicy", "rules") or ():
        conditions = {(each["type"], each.get("status", "True")) for each in rule.get("onPodConditions") or ()}
        if ("DisruptionTarget", "True") in conditions:
            return bool(rule["action"] == "Ignore")
        codes = rule.get("onExitCodes")
        matches_exit_code = codes and (NEVER_STARTED_EXIT_CODE in codes["values"]) == (codes["operator"] == "In")
        if (conditions or matches_exit_code) and rule["action"] != "Ignore":
            return False
    return False


def _objection_of_replica_set(pod: Pod, replica_set: Json) -> Hold | None:
    conditions = dig(replica_set, "status", "conditions") or ()
    if any(each["type"] == "ReplicaFailure" and each["status"] == "True" for each in conditions):
        return holds.CANNOT_CREATE
    # A Deployment never edits a ReplicaSet's template. A person may, and its pods carry no revision.
    is_edited = read_owner(replica_set) is None and last_written(replica_set, "spec", "template") > pod.created
    return holds.WOULD_UPGRADE if is_edited else None


def _objection_of_stateful_set(pod: Pod, stateful_set: Json, siblings: Sequence[Pod]) -> Hold | None:
    spec, status = stateful_set["spec"], stateful_set.get("status") or {}
    if status.get("observedGeneration", 0) < stateful_set["metadata"].get("generation", 0):
        return holds.OWNER_BUSY
    first, ordinal = dig(spec, "ordinals", "start") or 0, pod.ordinal
    if not first <= ordinal < first + spec.get("replicas", 1):
        return holds.SCALED_DOWN
    revision = _revision_at(ordinal - first, spec, status)
    if revision and pod.revision != revision:
        return holds.WOULD_UPGRADE
    if spec.get("podManagementPolicy") == "Parallel":
        return None
    return _unready_predecessor(pod, siblings, set(range(first, ordinal)))


def _revision_at(position: int, spec: Json, status: Json) -> str | None:
    """The revision at which the StatefulSet would make the pod of that position."""
    strategy, kept_back = spec.get("updateStrategy") or {}, 0
    if (rolling_update := strategy.get("rollingUpdate")) is not None:
        kept_back = rolling_update.get("partition", 0)
    elif strategy.get("type") == "RollingUpdate":
        kept_back = status.get("currentReplicas", 0)
    revision: str | None = status.get("currentRevision" if position < kept_back else "updateRevision")
    return revision


def _unready_predecessor(pod: Pod, siblings: Sequence[Pod], ordinals: set[int]) -> Hold | None:
    ready = {sibling.ordinal for sibling in siblings if sibling.is_ready and not sibling.is_terminating}
    unready = sorted(ordinal for ordinal in ordinals - ready if ordinal < pod.ordinal)
    if not unready:
        return None
    name = f"{pod.name.rpartition('-')[0]}-{unready[0]}"
    return Hold("WouldNotBeReplaced", f"its owner makes pods in order, and would wait for {name}, which is not ready")
