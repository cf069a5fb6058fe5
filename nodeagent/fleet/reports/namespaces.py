"""Which nodes a report on one namespace shows, and whether the pods of those nodes are enough to make that report."""

from collections.abc import Set
from itertools import chain

from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem
from nodeagent.fleet.problems.search import find_problems
from nodeagent.fleet.reports.parts import Selection


def nodes_of_namespace(fleet: Fleet, namespace: str) -> set[str]:
    """The nodes that the namespace's pods are on or were chosen for, and those that have a Pending pod's volume."""
    snapshot, nodes = fleet.snapshot, set[str | None]()
    kinds_of_pod = snapshot.pods or {}, snapshot.other_pods, snapshot.failed_pods, snapshot.lingering_pods
    for pod in chain.from_iterable(pods.values() for pods in kinds_of_pod):
        if pod.namespace == namespace:
            nodes.add(fleet.node_of(pod))
            for volume in fleet.volumes_of(pod) if pod.is_pending else ():
                nodes.update(attachment.node for attachment in fleet.attachments.of(volume))
    return {name for name in nodes if name}


def needs_other_pods(fleet: Fleet, selection: Selection, nodes_read: Set[str]) -> bool:
    """Whether the pods of further nodes could change `status`, for a fleet that has only the pods of `nodes_read`."""
    if not selection.nodes_of_namespace <= nodes_read:
        return True
    machines = (usage.machine for name, usage in fleet.nodes.items() if selection.has(name))
    if any(machine and machine.by_disk_type for machine in machines):  # The disk types of the whole pool count.
        return True
    counted, ignored = selection.findings(fleet.snapshot, find_problems(fleet, is_shown=selection.has))
    return any(map(_depends_on_other_pods, [*counted, *ignored]))


def _depends_on_other_pods(problem: Problem) -> bool:
    return (
        problem.rule is not None  # Its warning covers the whole pool.
        or problem.subject.startswith("volumeattachment/")  # A pod elsewhere may wait for the volume.
        or problem.kind is Kind.CLAIM_UNBOUND  # Its cause depends on all PersistentVolumes.
    )
