"""Whether the scheduler could make room for a pod by evicting pods of lower priority. It errs towards yes."""

from collections.abc import Container

from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.node_sets import has, positions_in
from nodeagent.fleet.scheduling.placement import Placement


def outranks_a_neighbour(placement: Placement, applicant: Applicant) -> bool:
    """Whether the pod may preempt, and a node that it could use has a pod of lower priority."""
    pod = applicant.pod
    return pod.may_preempt and bool(placement.with_pods_below(pod.priority) & placement.eligible(applicant))


def could_preempt(placement: Placement, applicant: Applicant, gone: Container[str] = ()) -> bool:
    """Whether such pods hold slots where the pod could go, or are all that keeps it off a node.

    `gone` has the keys of the pods that have been lifted already.
    """
    pod = applicant.pod
    if not pod.may_preempt:
        return False
    # A node may not stay closed or tainted, so that does not rule it out here.
    selected = placement.eligibility.selected(applicant.needs.selectors) & placement.with_pods_below(pod.priority)
    for usage in placement.nodes.usages_in(selected):
        users = (pods for driver in applicant.needs.drivers for pods in usage.users.get(driver, {}).values())
        if any(other.priority < pod.priority for pods in users for other in pods):
            return True
    with_slots = placement.slots.passing(applicant, selected & applicant.eligible)
    return any(_evictions_help(placement, applicant, position, gone) for position in positions_in(with_slots))


def _evictions_help(placement: Placement, applicant: Applicant, position: int, gone: Container[str]) -> bool:
    def passes() -> bool:
        return all(has(passing, position) for _, passing in placement.verdicts(applicant))

    if passes():
        return False
    pods = placement.fleet.pods_by_node[placement.nodes.usages[position].node.name]
    with placement.with_lifted([pod for pod in pods if pod.priority < applicant.pod.priority and pod.key not in gone]):
        return passes()
