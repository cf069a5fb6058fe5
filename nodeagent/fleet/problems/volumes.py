"""The pods that wait for a volume or have failed for want of a slot, and the volumes that stay where no pod is."""

from collections import defaultdict
from collections.abc import Iterator

from nodeagent.base.text import plural, some_of
from nodeagent.fleet.model.pods import LIMIT_EXCEEDED, Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.attachments import attachment_problems
from nodeagent.fleet.problems.kinds import Kind, Problem
from nodeagent.fleet.problems.waits.diagnosis import Waits
from nodeagent.fleet.problems.waits.rollouts import rollouts_that_will_hang
from nodeagent.fleet.problems.waits.wait import Wait
from nodeagent.fleet.scheduling.shortage import waiting_for_slots


def volume_problems(fleet: Fleet) -> Iterator[Problem]:
    attachments_in_the_way, hanging_deployments = set(), set()
    for pod, wait in pods_that_wait(fleet):
        yield wait.as_problem(f"pod/{pod.key}", pod.node)
        attachments_in_the_way.add(wait.attachment)
        if wait.kind is Kind.VOLUME_HELD_BY_POD:
            hanging_deployments.add(f"{pod.namespace}/{pod.deployment}")
    yield from _failed_pods(fleet)
    yield from attachment_problems(fleet, attachments_in_the_way)
    yield from rollouts_that_will_hang(fleet, hanging_deployments)


def pods_that_wait(fleet: Fleet) -> Iterator[tuple[Pod, Wait]]:
    """Every pod that is reported as waiting for a volume or for a slot, each once."""
    without_a_node = set()
    for pod, wait in Waits(fleet).reported():
        yield pod, wait
        if pod.node is None:
            without_a_node.add(pod.key)
    for pod, shortage in waiting_for_slots(fleet):
        if pod.key not in without_a_node:
            yield pod, Wait(Kind.POD_FITS_NOWHERE, f"fits nowhere: {shortage.text}", "", shortage.driver, patience=0)


def _failed_pods(fleet: Fleet) -> Iterator[Problem]:
    """One problem for each full node whose kubelet has failed pods, since a ReplicaSet's failed pods pile up."""
    by_node = defaultdict(list)
    for _, pod in sorted(fleet.snapshot.failed_pods.items()):
        by_node[pod.node].append(pod)
    for node, pods in by_node.items():
        drivers = {volume.driver for pod in pods for volume in fleet.volumes_of(pod)}
        message = (
            f"the node was full, and its kubelet failed {plural(len(pods), 'pod')} with {LIMIT_EXCEEDED}: "
            f"{some_of([pod.key for pod in pods])}. More will fail while its count is too high. "
            f"`explain pod/{pods[0].key}` says what to do"
        )
        yield Problem(
            Kind.PODS_FAILED_AT_LIMIT, f"node/{node}", message, node, min(drivers) if len(drivers) == 1 else None
        )
