"""The pods whose volumes do not attach, and whether that is because their node is full."""

from collections.abc import Iterator
from dataclasses import dataclass

from nodeagent.base.text import brief
from nodeagent.fleet.pods import STATEFUL_SET, Pod
from nodeagent.fleet.storage import PodVolume, Volume
from nodeagent.fleet.usage import Fleet, NodeUsage
from nodeagent.limits.attachments import HUNG_AFTER_SECONDS, Attachment


@dataclass(frozen=True)
class FailedAttach:
    pod: Pod
    usage: NodeUsage
    volume: Volume
    attachment: Attachment
    is_stuck: bool  # The node is full, and the pod has never started.
    entries: tuple[PodVolume, ...]  # Those of the pod's volumes that are of the same CSI driver.

    @property
    def has_other_users(self) -> bool:
        return len(self.usage.users[self.volume.driver][self.volume.handle]) > 1

    @property
    def cloud_says(self) -> str | None:
        return brief(self.attachment.error.message) if self.attachment.error else None


def failed_attaches(fleet: Fleet) -> Iterator[FailedAttach]:
    """At most one for each pod."""
    for pod in fleet.pending_pods:
        if failed := failed_attach_of(fleet, pod):
            yield failed


def failed_attach_of(fleet: Fleet, pod: Pod) -> FailedAttach | None:
    usage = fleet.nodes.get(pod.node or "")
    if usage is None or pod.is_terminating:
        return None
    failures = []
    volumes = {entry: volume for entry in pod.volumes if (volume := fleet.snapshot.storage.volume_of(entry))}
    for volume in sorted(volumes.values()):
        attachment = fleet.attachment_of(usage, volume)
        if attachment and not attachment.is_attached and (attachment.error or is_overdue(fleet, attachment)):
            is_stuck = not pod.has_started and _is_node_full(fleet, usage, attachment)
            entries = tuple(entry for entry, other in volumes.items() if other.driver == volume.driver)
            failures.append(FailedAttach(pod, usage, volume, attachment, is_stuck, entries))
    return max(failures, key=lambda failure: failure.is_stuck, default=None)


def is_overdue(fleet: Fleet, attachment: Attachment) -> bool:
    return fleet.snapshot.taken_at >= attachment.created + HUNG_AFTER_SECONDS


def _is_node_full(fleet: Fleet, usage: NodeUsage, attachment: Attachment) -> bool:
    if attachment.is_refused_as_full(fleet.snapshot.refusals):
        return True
    limit = usage.limit(attachment.driver)
    is_above_limit = limit is not None and usage.used(attachment.driver) > limit
    return is_above_limit and is_overdue(fleet, attachment) and not usage.is_detaching(attachment.driver)


def keeps_out(limit: int | None, fleet: Fleet, stuck: FailedAttach) -> bool:
    """Whether that limit leaves no room for the pod to return, even once every stuck pod has left the node."""
    driver = stuck.volume.driver
    attached = {volume for volume, each in stuck.usage.attachments.items() if each.is_attached}
    wanted = [volume for volume in attached | fleet.volumes_of(stuck.pod) if volume.driver == driver]
    return limit is not None and len(wanted) > limit


def is_enforced(fleet: Fleet, stuck: FailedAttach) -> bool:
    return keeps_out(fleet.believed_limit(stuck.usage, stuck.volume.driver), fleet, stuck)


def replacement_shares_a_volume(stuck: FailedAttach) -> bool:
    """To the scheduler, a volume that another pod on the node has needs no new slot. The dying pod is such a one."""
    pod = stuck.pod
    waits_for_the_old_pod = pod.owner is not None and pod.owner.kind == STATEFUL_SET
    has_fixed_volume = any(entry.template is None for entry in pod.volumes)
    return stuck.has_other_users or (has_fixed_volume and not waits_for_the_old_pod)
