"""Pods that share a ReadWriteOnce claim must share a node. The scheduler does not see to that, and one pod hangs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nodeagent.base import names
from nodeagent.fleet.model.volumes import Access
from nodeagent.fleet.scheduling.filters import SHARED_CLAIM, SPREAD
from nodeagent.fleet.scheduling.needs import PodInfo
from nodeagent.fleet.scheduling.placement import Placement


def may_be_parted(placement: Placement, pods: Iterable[PodInfo]) -> dict[str, list[PodInfo]]:
    """By claim, those of the pods that the scheduler may put on another node than the claim's other pods."""
    users = defaultdict(list)
    for pod_info in pods:
        for claim in pod_info.shared_claims:
            users[claim].append(pod_info)
    return {claim: own for claim, own in users.items() if _may_part(placement, claim, own)}


def _may_part(placement: Placement, claim: str, users: Sequence[PodInfo]) -> bool:
    fleet = placement.fleet
    volume = fleet.snapshot.storage.resolve(claim, fleet.snapshot.claims[claim])
    # A provisioner that is no CSI driver makes local volumes, and the scheduler heeds ReadWriteOncePod itself.
    if (
        not (volume and placement.eligibility.is_running(volume.driver))
        or fleet.exclusive_access(claim) is Access.ONE_POD
    ):
        return False
    nodes, leaders = placement.claims.holders(claim), [user for user in users if not _follows_one_of(user, users)]
    if not nodes and len(leaders) <= 1:
        return False
    for user in leaders:
        nodes |= placement.slots.passing(user, placement.nodes_passing_filters(user, but_for=(SHARED_CLAIM, SPREAD)))
    return nodes.bit_count() > 1


def _follows_one_of(pod_info: PodInfo, users: Sequence[PodInfo]) -> bool:
    terms = (term for term in pod_info.pod.constraints.affinity if term.topology_key == names.HOSTNAME_LABEL)
    return any(term.pods in other.selected_by for term in terms for other in users if other is not pod_info)
