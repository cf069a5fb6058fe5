"""Why a stuck pod is left alone, and whether its owner would recreate it with no loss."""

from collections.abc import Sequence

import msgspec

from nodeagent.base import names
from nodeagent.base.names import is_dns_name
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.schema import condition_of, unix_time
from nodeagent.controller.workloads import WORKLOAD_PATHS, ManagedObject, Workload
from nodeagent.fleet.model.pods import JOB, REPLICA_SET, Owner, Pod, rescue_marks
from nodeagent.fleet.model.usage import Fleet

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
SCALED_DOWN = SkipReason("WouldNotBeReplaced", "its StatefulSet no longer wants a pod with its ordinal")
CANNOT_CREATE = SkipReason("WouldNotBeReplaced", "its ReplicaSet is failing to create pods")
POD_SECURITY = SkipReason(
    "WouldNotBeReplaced", "its namespace's Pod Security level may have been raised since the pod was created"
)
OTHERS_PENDING = SkipReason(
    "WouldNotBeReplaced", "its owner creates no pod while any is Pending, and not all Pending pods can be evicted"
)
REPLACEMENT_MISSING = SkipReason("ReplacementMissing", "its owner has not replaced a pod that was evicted earlier")
WOULD_PREEMPT = SkipReason("WouldPreempt", "no other node has room, and its replacement could preempt a running pod")
TOLERATES_TAINT = SkipReason("WouldReturn", f"it tolerates {names.RESCUE_TAINT}, so its replacement could return")

DETACHING = SkipReason("Waiting", "a volume is detaching, which may free a slot")
SLOT_FREED = SkipReason("Waiting", "a slot has come free, and its volume has not been tried again yet")
WILL_FIT = SkipReason(
    "Waiting", "it fits once the other stuck pods have gone, and its volume has not been tried again yet"
)
SWAPPING = SkipReason("Waiting", "the node's CSINode count is being changed")
NOT_LEARNED = SkipReason("Waiting", "the node's limit has not fallen yet, and the refusal may pass")
STAYS_TO_RETRY = SkipReason("Waiting", "no other node has room, and it has not been refused for two minutes yet")
OWNER_BUSY = SkipReason("Waiting", "its owner has not yet caught up with a change or an eviction")
NODE_BUSY = SkipReason("Waiting", "the rescue that is under way on this node has not ended yet")
OWNER_UNREAD = SkipReason("Waiting", "its owner has not been read yet")

BACKING_OFF = SkipReason("BackingOff", "a pod with its volumes was evicted a short while ago")
NODE_CAP = SkipReason("Capped", "the limit of evictions a minute for one node has been reached")
FLEET_CAP = SkipReason("Capped", "the limit of evictions a minute for the cluster has been reached")
DRY_RUN = SkipReason("DryRun", "it would be evicted, but this is a dry run")
KEEPS_CHANGING = SkipReason(
    "EvictionFailed", "two evictions failed because the pod had just changed, or the API server returned 409"
)


def in_doubt(odd_object: str) -> SkipReason:
    return SkipReason("Waiting", f"{odd_object} has a field of an unexpected type, so an eviction cannot be judged")


def no_room(why: str) -> SkipReason:
    return SkipReason("NoRoom", f"no other node has room, and its replacement would return: {why}")


def failed(error: Exception) -> SkipReason:
    return SkipReason("EvictionFailed", str(error))


class NamespacePolicy(Record):
    opts_out_of_rescue: bool = False
    pod_security_changed_at: float = 0  # 0 where it enforces no level, or has had the same from the start.


def read_namespace_policy(namespace: Json) -> NamespacePolicy:
    try:
        metadata = msgspec.convert(namespace, ManagedObject).metadata
    except msgspec.ValidationError:  # The field that cannot be read may be the mark.
        return NamespacePolicy(opts_out_of_rescue=True)
    is_enforcing = metadata.labels.get(POD_SECURITY_LABEL, "privileged") != "privileged"
    written = metadata.last_written("metadata", "labels", POD_SECURITY_LABEL) if is_enforcing else 0
    changed_at = written if written > unix_time(metadata.creation_timestamp) else 0
    return NamespacePolicy("false" in rescue_marks(metadata), changed_at)


def skip_reason_from_kind(fleet: Fleet, pod: Pod) -> SkipReason | None:
    """The reason to skip the pod that its ownerReference gives, if any."""
    kind = fleet.owner_kind(pod)
    if pod.owner is None or kind is None:
        return NO_OWNER
    if pod.belongs_to_its_node:
        return SkipReason(
            "NoOwner", f"it is a {pod.owner.kind.partition('.')[0]}'s, so its replacement could run only here"
        )
    if not kind.replaces:
        risk = kind.loss or "it may not be recreated"
        remedy = f"If that is safe, add the kind to rescue.owners, or label the pod {names.RESCUE_MARK}=true"
        return SkipReason("NoOwner", f"its owner is a {pod.owner.kind}, so {risk}. {remedy}")
    if pod.owner.kind in WORKLOAD_PATHS and not is_dns_name(pod.owner.name):
        return INVALID_OWNER
    if kind.is_ordered:
        siblings = fleet.pods_of(pod.owner.uid)
        return _unready_predecessor(pod, siblings, {sibling.ordinal for sibling in siblings})
    return None


def skip_reason_from_owner(
    pod: Pod, reference: Owner, owner: Workload | None, siblings: Sequence[Pod]
) -> SkipReason | None:
    """The reason to skip the pod that its owner's object gives, if any. `siblings` are all the owner's pods."""
    if owner is None or owner.metadata.uid != reference.uid or owner.metadata.deletion_timestamp:
        return SkipReason("NoOwner", f"its {reference.kind} is gone, so nothing would replace it")
    if owner.spec.template.spec.node_name:
        return TIED_TO_NODE
    if reference.kind == JOB:
        return None if _ignores_eviction(owner) else JOB_WOULD_FAIL
    if reference.kind == REPLICA_SET:
        return _skip_reason_from_replica_set(pod, owner)
    return _skip_reason_from_stateful_set(pod, owner, siblings)


def _ignores_eviction(job: Workload) -> bool:
    """Whether the Job's failure policy ignores an eviction.

    The first rule that matches decides. A pod that ends has many conditions, and any of them may match.
    """
    for rule in job.spec.pod_failure_policy.rules:
        conditions = {(condition.type, condition.status) for condition in rule.on_pod_conditions}
        if ("DisruptionTarget", "True") in conditions:
            return rule.action == "Ignore"
        codes = rule.on_exit_codes
        matches_exit_code = codes and (NEVER_STARTED_EXIT_CODE in codes.values) == (codes.operator == "In")
        if (conditions or matches_exit_code) and rule.action != "Ignore":
            return False
    return False


def _skip_reason_from_replica_set(pod: Pod, replica_set: Workload) -> SkipReason | None:
    if condition_of(replica_set.status.conditions, "ReplicaFailure").status == "True":
        return CANNOT_CREATE
    # A Deployment never edits a ReplicaSet's template. A person may, and its pods carry no revision.
    metadata = replica_set.metadata
    is_edited = metadata.owner is None and metadata.last_written("spec", "template") > pod.created
    return WOULD_UPGRADE if is_edited else None


def _skip_reason_from_stateful_set(pod: Pod, stateful_set: Workload, siblings: Sequence[Pod]) -> SkipReason | None:
    if stateful_set.status.observed_generation < stateful_set.metadata.generation:
        return OWNER_BUSY
    spec, first = stateful_set.spec, stateful_set.spec.ordinals.start
    if not first <= pod.ordinal < first + spec.replicas:
        return SCALED_DOWN
    revision = _revision_at(pod.ordinal - first, stateful_set)
    if revision and pod.revision != revision:
        return WOULD_UPGRADE
    if spec.pod_management_policy == "Parallel":
        return None
    return _unready_predecessor(pod, siblings, set(range(first, pod.ordinal)))


def _revision_at(position: int, stateful_set: Workload) -> str:
    """The revision at which the StatefulSet would make the pod of that position."""
    strategy, status, kept_back = stateful_set.spec.update_strategy, stateful_set.status, 0
    if strategy.rolling_update:
        kept_back = strategy.rolling_update.partition
    elif strategy.type == "RollingUpdate":
        kept_back = status.current_replicas
    return status.current_revision if position < kept_back else status.update_revision


def _unready_predecessor(pod: Pod, siblings: Sequence[Pod], ordinals: set[int]) -> SkipReason | None:
    ready = {sibling.ordinal for sibling in siblings if sibling.is_ready and not sibling.is_terminating}
    unready = sorted(ordinal for ordinal in ordinals - ready if ordinal < pod.ordinal)
    if not unready:
        return None
    name = f"{pod.name.rpartition('-')[0]}-{unready[0]}"
    return SkipReason(
        "WouldNotBeReplaced", f"its owner creates pods in order, and would wait for {name}, which is not ready"
    )
