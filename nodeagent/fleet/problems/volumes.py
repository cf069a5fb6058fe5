"""The pods that wait for a volume or have failed for want of a slot, and the volumes that stay where no pod is."""

from collections import defaultdict
from collections.abc import Container, Iterator

from msgspec.structs import replace

from nodeagent.base.text import plural, some_of
from nodeagent.fleet.model.pods import LIMIT_EXCEEDED, Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import HeldBy, Problem, Remedy
from nodeagent.fleet.problems.waits.dead import (
    FORCED_DETACH_RISK,
    detach_failing,
    force_detach,
    has_lost_its_volume,
    is_in_use_on_a_ready_node,
)
from nodeagent.fleet.problems.waits.diagnosis import Waits
from nodeagent.fleet.problems.waits.held import rollouts_that_will_hang
from nodeagent.fleet.scheduling.shortage import waiting_for_slots
from nodeagent.limits.volume_attachment import Attachment


def attachment_problems(fleet: Fleet, in_a_pods_way: Container[str | None]) -> Iterator[Problem]:
    named = set()
    for attachment in fleet.snapshot.attachments.values():
        if attachment.name not in in_a_pods_way and (wait := _trouble_of(fleet, attachment)):
            named.add(attachment.name)
            yield replace(wait, subject=f"volumeattachment/{attachment.name}", node=attachment.node, only_warns=True)
    for usage in fleet.nodes.values():
        for volume, attachment in usage.attachments.items():
            if not usage.is_shared(volume):
                yield _leftover(fleet, attachment, attachment.name in in_a_pods_way or attachment.name in named)


def _trouble_of(fleet: Fleet, attachment: Attachment) -> Problem | None:
    now = fleet.snapshot.taken_at
    if attachment.is_detach_failing(now):
        return detach_failing(fleet, attachment, _volume_words(attachment))
    may_have_a_new_node = attachment.created > now  # One that came after the nodes were listed.
    if attachment.node in fleet.nodes or attachment.is_deleted or may_have_a_new_node:
        return None
    ends_by_itself = not has_lost_its_volume(fleet, attachment)
    ending = "Kubernetes detaches it six minutes after its pods have gone, unless it has lost track of it"
    return Problem(
        Kind.ATTACHMENT_ORPHANED,
        f"{_volume_words(attachment)} is held by {attachment.node}, a node that is gone. "
        + (ending if ends_by_itself else "Its PersistentVolume is gone too, so it does not end by itself"),
        force_detach(fleet.attachments.on_gone_node(attachment.node), "the machine is off or deleted"),
        attachment.driver,
        held_by=HeldBy(attachment.node),
        ends_by_itself=ends_by_itself,
        shared_cause=attachment.node,
    )


def _volume_words(attachment: Attachment) -> str:
    return f"the volume {attachment.persistent_volume}" if attachment.persistent_volume else "an inline volume"


def _leftover(fleet: Fleet, attachment: Attachment, is_repeated: bool) -> Problem:
    if attachment.is_deleted:
        remedy = Remedy("If its detach does not end, read the log of the driver's controller plugin")
    elif is_in_use_on_a_ready_node(fleet, attachment):
        remedy = Remedy(
            "The node lists it as in use. If that stays, read the logs of its kubelet and the driver's node plugin"
        )
    else:
        remedy = Remedy(
            "If it stays, make sure that the node has unmounted the volume, and only then delete the VolumeAttachment",
            risk=FORCED_DETACH_RISK,
        )
    node, driver = attachment.node, attachment.driver
    cause, subject = f"{driver}: takes a slot on {node} for no pod", f"volumeattachment/{attachment.name}"
    return Problem(Kind.ATTACHMENT_LEFTOVER, cause, remedy, driver, subject, node, is_repeated=is_repeated)


def volume_problems(fleet: Fleet) -> Iterator[Problem]:
    attachments_in_the_way, hanging_deployments = set(), set()
    for pod, wait in pods_that_wait(fleet):
        yield replace(wait, subject=f"pod/{pod.key}", node=pod.node)
        attachments_in_the_way.add(wait.attachment)
        if wait.kind is Kind.VOLUME_HELD_BY_POD:
            hanging_deployments.add(f"{pod.namespace}/{pod.deployment}")
    yield from _failed_pods(fleet)
    yield from attachment_problems(fleet, attachments_in_the_way)
    yield from rollouts_that_will_hang(fleet, hanging_deployments)


def pods_that_wait(fleet: Fleet) -> Iterator[tuple[Pod, Problem]]:
    """Every pod that is reported as waiting for a volume or for a slot, each once."""
    without_a_node = set()
    for pod, wait in Waits(fleet).reported():
        yield pod, wait
        if pod.node is None:
            without_a_node.add(pod.key)
    for pod, shortage in waiting_for_slots(fleet):
        if pod.key not in without_a_node:
            yield (
                pod,
                Problem(
                    Kind.POD_FITS_NOWHERE, f"fits nowhere: {shortage.text}", Remedy(), shortage.driver, due_after=0
                ),
            )


def _failed_pods(fleet: Fleet) -> Iterator[Problem]:
    """One problem for each full node whose kubelet has failed pods, since a ReplicaSet's failed pods pile up."""
    by_node = defaultdict(list)
    for _, pod in sorted(fleet.snapshot.failed_pods.items()):
        by_node[pod.node].append(pod)
    for node, pods in by_node.items():
        drivers = {volume.driver for pod in pods for volume in fleet.volumes_of(pod)}
        cause = (
            f"the node was full, and its kubelet failed {plural(len(pods), 'pod')} with {LIMIT_EXCEEDED}: "
            f"{some_of([pod.key for pod in pods])}. More will fail while its count is too high"
        )
        remedy = Remedy(f"`explain pod/{pods[0].key}` says what to do", (f"volume-limits explain pod/{pods[0].key}",))
        driver = min(drivers) if len(drivers) == 1 else None
        yield Problem(Kind.PODS_FAILED_AT_LIMIT, cause, remedy, driver, f"node/{node}", node)
