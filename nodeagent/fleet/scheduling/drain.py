"""Empties nodes on paper, as `kubectl drain` does."""

import contextlib
from collections.abc import Collection, Iterator

from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.placement import Placement


def _is_replaced(fleet: Fleet, pod: Pod) -> bool:
    """A dying pod has its replacement already, unless that needs its name. A pod that is not bound is not evicted."""
    return bool(pod.node) and (not pod.is_terminating or fleet.keeps_name(pod))


@contextlib.contextmanager
def draining(placement: Placement, drained: Collection[str], closed: Collection[str] = ()) -> Iterator[list[Applicant]]:
    """Cordons the nodes, takes all their pods off at once, and gives the replacements.

    The `closed` nodes keep their pods, and take no more.
    """
    pods = (pod for name in drained for pod in placement.fleet.pods_by_node[name] if not pod.belongs_to_its_node)
    leaving = sorted(pods, key=lambda pod: pod.key)
    placement.eligibility.drained = placement.nodes.named(drained)
    placement.closed = placement.eligibility.drained | placement.nodes.named(closed)
    with placement.with_lifted(leaving):
        yield [placement.applicant(pod) for pod in leaving if _is_replaced(placement.fleet, pod)]
    placement.closed = placement.eligibility.drained = 0
