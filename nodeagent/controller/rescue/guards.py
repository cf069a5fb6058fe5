"""Why a stuck pod is left alone, and whether its owner would make it again with no loss."""

from collections.abc import Sequence

from nodeagent.base import names
from nodeagent.base.names import is_dns_name
from nodeagent.base.objects import Json, created_at, dig, is_terminating, labels_of, last_written
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, with_misfits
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


class SkipReason(Record):
    reason: str  # A metric's label.
    message: str


OPTED_OUT = SkipReason("OptedOut", f"it or its namespace has {names.RESCUE_MARK}=false")
NO_OWNER = SkipReason("NoOwner", "it has no owner, so nothing would replace it")
INVALID_OWNER = SkipReason("NoOwner", "no object can have the name of its owner, so nothing would replace it")
TIED_TO_NODE = SkipReason("TiedToNode", "it can run only on this node")
JOB_WOULD_FAIL = SkipReason(
    "JobWouldFail", "its Job would count a failure. A podFailurePolicy can ignore DisruptionTarget"
)
WOULD_UPGRADE = SkipReason(
    "WouldUpgrade", "its owner's template has changed, so its replacement would be another revision"
)
SCALED_DOWN = SkipReason("WouldNotBeReplaced", "its StatefulSet no longer wants a pod of its number")
CANNOT_CREATE = SkipReason("WouldNotBeReplaced", "its ReplicaSet is failing to create pods")
POD_SECURITY = SkipReason(
    "WouldNotBeReplaced", "its namespace's Pod Security level may have been raised since it was made"
)
OTHERS_PENDING = SkipReason(
    "WouldNotBeReplaced", "its owner makes no pod while one is Pending, and not all of those can go"
)
REPLACEMENT_MISSING = SkipReason("ReplacementMissing", "its owner has not replaced a pod that was evicted earlier")
WOULD_PREEMPT = SkipReason("WouldPreempt", "no other node has room, and its replacement could preempt a running pod")
TOLERATES_TAINT = SkipReason("WouldReturn", f"it tolerates {names.RESCUE_TAINT}, so its replacement could return")

DETACHING = SkipReason("Waiting", "a volume is detaching, which may free a slot")
SLOT_FREED = SkipReason("Waiting", "a slot has come free, and its volume has not been tried again yet")
WILL_FIT = SkipReason("Waiting", "it fits once the others have gone, and its volume has not been tried again yet")
SWAPPING = SkipReason("Waiting", "the node's count is being changed")
NOT_LEARNED = SkipReason("Waiting", "the node's limit has not fallen yet, and the refusal may pass")
STAYS_TO_RETRY = SkipReason("Waiting", "no other node has room, and it has not been refused for two minutes yet")
OWNER_BUSY = SkipReason("Waiting", "its owner has not yet caught up with a change or an eviction")
NODE_BUSY = SkipReason("Waiting", "the rescue that is under way on this node has not ended yet")
OWNER_UNREAD = SkipReason("Waiting", "its owner has not been read yet")

BACKING_OFF = SkipReason("BackingOff", "a pod with its volumes was evicted a short while ago")
NODE_CAP = SkipReason("Capped", "the most evictions a minute for one node have been made")
FLEET_CAP = SkipReason("Capped", "the most evictions a minute for the fleet have been made")
DRY_RUN = SkipReason("DryRun", "it would be evicted, but this is a dry run")
KEEPS_CHANGING = SkipReason(
    "EvictionFailed", "twice it changed at the last moment, or its eviction was answered with 409"
)


def in_doubt(misfit_object: str) -> SkipReason:
    return SkipReason("Waiting", f"{misfit_object} has a field of an unexpected type, so an eviction cannot be judged")


def no_room(why: str) -> SkipReason:
    return SkipReason("NoRoom", f"no other node has room, and its replacement would return: {why}")


def failed(error: Exception) -> SkipReason:
    return SkipReason("EvictionFailed", str(error))


class NamespacePolicy(Record):
    opts_out_of_rescue: bool = False
    pod_security_changed_at: float = 0  # 0 where it enforces no level, or has had the same from the start.


def read_namespace_policy(namespace: Json) -> NamespacePolicy:
    is_enforcing = labels_of(namespace).get(POD_SECURITY_LABEL, "privileged") != "privileged"
    written = last_written(namespace, "metadata", "labels", POD_SECURITY_LABEL) if is_enforcing else 0
    typed, misfits = with_misfits(namespace, ApiObject)
    may_opt_out = "false" in rescue_marks(typed.metadata) or bool(misfits)
    return NamespacePolicy(may_opt_out, written if written > created_at(namespace) else 0)


def skip_reason_from_kind(fleet: Fleet, pod: Pod) -> SkipReason | None:
    """What the pod's own reference to its owner shows."""
    kind = fleet.owner_kind(pod)
    if pod.owner is None or kind is None:
        return NO_OWNER
    if pod.belongs_to_its_node:
        return SkipReason(
            "NoOwner", f"it is a {pod.owner.kind.partition('.')[0]}'s, so its replacement could run only here"
        )
    if not kind.replaces:
        risk = kind.loss or "it may not be made again"
        remedy = f"If that is safe, add the kind to rescue.owners, or label the pod {names.RESCUE_MARK}=true"
        return SkipReason("NoOwner", f"its owner is a {pod.owner.kind}, so {risk}. {remedy}")
    if pod.owner.kind in OWNER_PATHS and not is_dns_name(pod.owner.name):
        return INVALID_OWNER
    if kind.is_ordered:
        siblings = fleet.pods_of(pod.owner.uid)
        return _unready_predecessor(pod, siblings, {sibling.ordinal for sibling in siblings})
    return None


def skip_reason_from_owner(
    pod: Pod, reference: Owner, owner: Json | None, siblings: Sequence[Pod]
) -> SkipReason | None:
    """What the owner's object shows, for the kinds of `OWNER_PATHS`. `siblings` are all its pods."""
    if owner is None or owner["metadata"]["uid"] != reference.uid or is_terminating(owner):
        return SkipReason("NoOwner", f"its {reference.kind} is gone, so nothing would replace it")
    if dig(owner, "spec", "template", "spec", "nodeName"):
        return TIED_TO_NODE
    if reference.kind == JOB:
        return None if _ignores_eviction(owner) else JOB_WOULD_FAIL
    if reference.kind == REPLICA_SET:
        return _skip_reason_from_replica_set(pod, owner)
    return _skip_reason_from_stateful_set(pod, owner, siblings)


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


def _skip_reason_from_replica_set(pod: Pod, replica_set: Json) -> SkipReason | None:
    conditions = dig(replica_set, "status", "conditions") or ()
    if any(each["type"] == "ReplicaFailure" and each["status"] == "True" for each in conditions):
        return CANNOT_CREATE
    # A Deployment never edits a ReplicaSet's template. A person may, and its pods carry no revision.
    is_edited = read_owner(replica_set) is None and last_written(replica_set, "spec", "template") > pod.created
    return WOULD_UPGRADE if is_edited else None


def _skip_reason_from_stateful_set(pod: Pod, stateful_set: Json, siblings: Sequence[Pod]) -> SkipReason | None:
    spec, status = stateful_set["spec"], stateful_set.get("status") or {}
    if status.get("observedGeneration", 0) < stateful_set["metadata"].get("generation", 0):
        return OWNER_BUSY
    first, ordinal = dig(spec, "ordinals", "start") or 0, pod.ordinal
    if not first <= ordinal < first + spec.get("replicas", 1):
        return SCALED_DOWN
    revision = _revision_at(ordinal - first, spec, status)
    if revision and pod.revision != revision:
        return WOULD_UPGRADE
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


def _unready_predecessor(pod: Pod, siblings: Sequence[Pod], ordinals: set[int]) -> SkipReason | None:
    ready = {sibling.ordinal for sibling in siblings if sibling.is_ready and not sibling.is_terminating}
    unready = sorted(ordinal for ordinal in ordinals - ready if ordinal < pod.ordinal)
    if not unready:
        return None
    name = f"{pod.name.rpartition('-')[0]}-{unready[0]}"
    return SkipReason(
        "WouldNotBeReplaced", f"its owner makes pods in order, and would wait for {name}, which is not ready"
    )
