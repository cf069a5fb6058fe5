"""The pods that wait for a slot, or have failed for want of one."""

from collections import defaultdict
from collections.abc import Iterator

from nodeagent.base.text import plural, some_of
from nodeagent.fleet.model.failed_attaches import failed_attaches
from nodeagent.fleet.model.pods import LIMIT_EXCEEDED
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.advice import advice_for, cause_of
from nodeagent.fleet.problems.kinds import Kind, Problem
from nodeagent.fleet.scheduling.shortage import Shortages

PODS_NAMED = 3


def pod_problems(fleet: Fleet) -> Iterator[Problem]:
    yield from _failed_attaches(fleet)
    yield from _failed_pods(fleet)
    yield from _pods_that_fit_nowhere(fleet)


def _failed_attaches(fleet: Fleet) -> Iterator[Problem]:
    for failed in failed_attaches(fleet):
        kind = Kind.POD_STUCK if failed.is_stuck else Kind.ATTACH_FAILING
        message = f"{cause_of(fleet, failed)}. {advice_for(fleet, failed)}"
        yield Problem(kind, f"pod/{failed.pod.key}", message, failed.pod.node, failed.volume.driver)


def _failed_pods(fleet: Fleet) -> Iterator[Problem]:
    """One problem for each full node whose kubelet has failed pods, since a ReplicaSet's failed pods pile up."""
    by_node = defaultdict(list)
    for _, pod in sorted(fleet.snapshot.failed_pods.items()):
        by_node[pod.node].append(pod)
    for node, pods in by_node.items():
        drivers = {volume.driver for pod in pods for volume in fleet.volumes_of(pod)}
        message = (
            f"the node was full, and its kubelet failed {plural(len(pods), 'pod')} with {LIMIT_EXCEEDED}: "
            f"{some_of([pod.key for pod in pods], PODS_NAMED)}. More will fail while its count is too high. "
            f"`explain pod/{pods[0].key}` says what to do"
        )
        yield Problem(
            Kind.PODS_FAILED_AT_LIMIT, f"node/{node}", message, node, min(drivers) if len(drivers) == 1 else None
        )


def _pods_that_fit_nowhere(fleet: Fleet) -> Iterator[Problem]:
    for pod, shortage in Shortages(fleet).of_waiting_pods():
        yield Problem(Kind.POD_FITS_NOWHERE, f"pod/{pod.key}", f"fits nowhere: {shortage.text}", None, shortage.driver)
