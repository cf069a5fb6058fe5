"""Tells a workload's retries from its siblings.

Each attempt at a pod with an ephemeral volume names a new claim, so attempts that something else denies would each
hold a slot. But a controller never has more pods under way than it lacks, and waits for those before it tries again.
So beyond that number, the oldest attempts have failed.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from nodeagent.base.objects import Json, dig, is_terminating
from nodeagent.controller.admission import Request
from nodeagent.controller.cache import LIVE_PODS
from nodeagent.controller.quota.ledger import Reservation
from nodeagent.fleet.model.owners import JOB, REPLICA_SET, Owner, read_owner
from nodeagent.kube.api import Api, in_namespace, noting_forbidden, selector_of
from nodeagent.quota.slots import PodUse
from nodeagent.quota.verdicts import Applicant

CONTROLLER_MANAGER = "kube-controller-manager"
_USERS = (
    f"system:{CONTROLLER_MANAGER}",
    "system:serviceaccount:kube-system:replicaset-controller",
    "system:serviceaccount:kube-system:job-controller",
)
# The collection, the field for the pods that it wants, and the one for those that it has.
_KINDS = {
    REPLICA_SET: ("/apis/apps/v1/namespaces/{}/replicasets", "replicas", "replicas"),
    JOB: ("/apis/batch/v1/namespaces/{}/jobs", "parallelism", "active"),
}


def retrying_owner(request: Request, pod: PodUse) -> Owner | None:
    """The ReplicaSet or Job that may be retrying this pod with an ephemeral volume, or None.

    Anyone can write an owner into a pod, so only Kubernetes's own controllers are believed.
    """
    owner, user = read_owner(request.object or {}), request.user_info or {}
    if owner is None or owner.kind not in _KINDS or not any(entry.template for entry in pod.volumes):
        return None
    managers = (record.get("manager") for record in dig(request.object, "metadata", "managedFields") or ())
    runs_as_admin = "system:masters" in user.get("groups", ()) and CONTROLLER_MANAGER in managers
    return owner if user.get("username") in _USERS or runs_as_admin else None


def failed_attempts(
    api: Api, namespace: str, pending: Sequence[Reservation], applicants: Sequence[Applicant]
) -> Iterator[Reservation]:
    """The reservations of the attempts that have failed. `pending` comes oldest first."""
    asking = Counter(each.owner for each in applicants if each.owner and not each.dry_run)
    for owner, count in asking.items():
        if attempts := [held for held in pending if held.owner == owner.uid]:
            with noting_forbidden(owner.kind, {}):
                yield from _beyond_need(api, namespace, owner, attempts, count)


def _beyond_need(api: Api, namespace: str, owner: Owner, attempts: list[Reservation], asking: int) -> list[Reservation]:
    path, wants, has = _KINDS[owner.kind]
    workload = api.find_named(path.format(namespace), owner.name)
    if workload is None or workload["metadata"]["uid"] != owner.uid or not _is_settled(workload):
        return []
    wanted = workload["spec"][wants]
    if completions := workload["spec"].get("completions"):
        wanted = min(wanted, completions - (dig(workload, "status", "succeeded") or 0))
    if len(attempts) + asking + (dig(workload, "status", has) or 0) <= wanted:
        return []
    selector = selector_of(dig(workload, "spec", "selector", "matchLabels") or {})
    listed = api.items(in_namespace(namespace, "pods"), labelSelector=selector, **LIVE_PODS)
    is_active = {pod["metadata"]["uid"]: not is_terminating(pod) for pod in listed if read_owner(pod) == owner}
    unseen = [held for held in attempts if held.pod.uid not in is_active]
    surplus = len(unseen) + asking + sum(is_active.values()) - wanted
    return unseen[: max(0, surplus)]


def _is_settled(workload: Json) -> bool:
    """Whether the workload's controller has caught up with its spec.

    Just after a workload was scaled down, its controller may still be making pods for the old number.
    """
    return workload["metadata"]["generation"] in (1, dig(workload, "status", "observedGeneration"))
