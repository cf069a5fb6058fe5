"""The pods whose volumes do not attach, and whether that is because their node is full."""

from collections.abc import Iterator, Set

from nodeagent.base.records import Record
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.storage import PodVolume
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Access, Volume
from nodeagent.limits.volume_attachment import HUNG_AFTER_SECONDS, Attachment
from nodeagent.limits.volumes import ListedHandles

USUAL_ATTACH_SECONDS = 20


class Load(Record):
    """The volumes of one CSI driver on one node, by the VolumeAttachments."""

    volumes: frozenset[Volume]  # The volumes that are attached, or that a pod waits for.
    attached: int
    waiting: int
    refused: int  # The waiting volumes that the cloud has refused.
    withdrawn: int  # Attaches that no pod waits for any more, and that are still tried.
    is_above_limit: bool  # Ours, the CSI driver's, or the table's.
    learned_limit: int | None = None  # The most that fit, as far as refusals have shown.
    is_stated: bool = False  # The cloud has stated its maximum, so that is no guess.

    def excess(self, leaving: Set[Volume] = frozenset()) -> int | None:
        """How many do not fit, once those have left."""
        if self.learned_limit is None:
            return None
        return self.attached + self.waiting - len(self.volumes & leaving) - self.learned_limit


def load_of(fleet: Fleet, usage: NodeUsage, driver: str) -> Load:
    wanted = {
        Volume(driver, handle)
        for handle, pods in usage.users.get(driver, {}).items()
        if not all(pod.is_terminating for pod in pods)
    }
    known = {*wanted, *(volume for volume in usage.attachments if volume.driver == driver)}
    attachments = {volume: each for volume in known if (each := fleet.attachment_of(usage, volume))}
    attached = {volume for volume, attachment in attachments.items() if attachment.is_attached}
    # A pod that has started has its volumes, also where their VolumeAttachments cannot be found.
    attached |= {volume for volume in wanted - attachments.keys() if _is_mounted(usage, volume)}
    waiting = wanted & attachments.keys() - attached
    refusals = [refusal for volume in waiting if (refusal := fleet.refusal_of(usage, attachments[volume]))]

    if learned := usage.node.learned_limits.get(driver):
        learned_limit, is_stated = learned.volumes, learned.maximum is not None
    else:
        learned_limit, is_stated = None, False
    if not is_stated and (maxima := [refusal.maximum for refusal in refusals if refusal.maximum]):
        learned_limit, is_stated = min(maxima) - usage.foreign_disks(driver), True
    listed = usage.node.listed.get(driver, ListedHandles()).attached  # It also has inline volumes with no pod.
    limit = usage.limit(driver)
    return Load(
        frozenset(attached | waiting),
        max(len(attached), len(listed)),
        len(waiting),
        len(refusals),
        len(attachments.keys() - attached - waiting),
        any(most is not None and usage.bound(driver) > most for most in (limit.published, limit.by_table)),
        learned_limit,
        is_stated,
    )


def _is_mounted(usage: NodeUsage, volume: Volume) -> bool:
    return any(pod.has_started for pod in usage.users[volume.driver][volume.handle])


class FailedAttach(Record):
    """A pod, and the one of its volumes whose attach fails or hangs."""

    pod: Pod
    usage: NodeUsage
    volume: Volume
    attachment: Attachment
    load: Load
    is_stuck: bool  # The node is full, and the pod has never started.
    is_out_of_date: bool  # The node was full when the cloud last answered, and has room now.
    entries: tuple[PodVolume, ...]  # The pod's volumes that have the same CSI driver.

    @property
    def has_other_users(self) -> bool:
        return len(self.usage.users[self.volume.driver][self.volume.handle]) > 1


Loads = dict[tuple[str, str], Load]  # A cache, by node and driver.


def failed_attaches(fleet: Fleet) -> Iterator[FailedAttach]:
    """Every pod whose attach fails, each once."""
    loads: Loads = {}
    for pod in fleet.pending_pods:
        if failures := failures_of(fleet, pod, loads):
            yield failures[0]


def is_stuck(fleet: Fleet, pod: Pod) -> bool:
    return any(failure.is_stuck for failure in failures_of(fleet, pod, {}))


def failures_of(fleet: Fleet, pod: Pod, loads: Loads) -> list[FailedAttach]:
    """The pod's attaches that fail or hang, the worst first."""
    usage = fleet.nodes.get(pod.node or "")
    if usage is None or pod.is_terminating:
        return []
    failures, volume_of = [], fleet.snapshot.storage.volume_of
    for volume in filter(None, map(volume_of, pod.volumes)):
        attachment = fleet.attachment_of(usage, volume)
        if attachment and _fails(fleet, usage, attachment):
            key = (usage.node.name, volume.driver)
            load = loads[key] = loads.get(key) or load_of(fleet, usage, volume.driver)
            if fleet.refusal_of(usage, attachment):
                is_out_of_date = _has_room_since(usage, load, attachment)
                is_full = not is_out_of_date
            else:
                is_full, is_out_of_date = _is_full_without_a_refusal(fleet, usage, load, attachment), False
            is_stuck = is_full and not pod.has_started and not _is_held(fleet, volume, attachment)
            entries = tuple(
                entry for entry in pod.volumes if (other := volume_of(entry)) and other.driver == volume.driver
            )
            failures.append(FailedAttach(pod, usage, volume, attachment, load, is_stuck, is_out_of_date, entries))
    failures.sort(key=_mildness)
    return failures


def _mildness(failure: FailedAttach) -> tuple[bool, bool, Volume]:
    return not failure.is_stuck, failure.is_out_of_date, failure.volume


def _fails(fleet: Fleet, usage: NodeUsage, attachment: Attachment) -> bool:
    """Whether the attach fails or hangs. One that no attacher has taken up has not begun."""
    if attachment.is_attached:
        return False
    if attachment.error and not attachment.has_timed_out:
        return True
    return is_overdue(fleet, attachment) and not usage.is_unanswered(attachment)


def _is_held(fleet: Fleet, volume: Volume, attachment: Attachment) -> bool:
    """Whether a free slot would not help, since another node has the volume or its last detach does not end."""
    if attachment.is_detach_failing(fleet.snapshot.taken_at):
        return True
    source = fleet.snapshot.volumes.get(attachment.persistent_volume or "")
    is_exclusive = source is None or source.access is not Access.MANY_NODES
    return is_exclusive and fleet.attachments.holding(volume, but_on=attachment.node) is not None


def is_overdue(fleet: Fleet, attachment: Attachment) -> bool:
    return fleet.snapshot.taken_at >= attachment.created + HUNG_AFTER_SECONDS


def _has_room_since(usage: NodeUsage, load: Load, refused: Attachment) -> bool:
    refused_at, changed_at = refused.failed_at, usage.node.attached_changed_at
    learned_limit = usage.node.learned_limits.get(refused.driver)
    if learned_limit is None:  # The Node's list has changed since, and not by a volume that came.
        attached = (attachment for attachment in usage.attachments.values() if attachment.is_attached)
        newest = max((attachment.created for attachment in attached), default=0)
        return newest < refused_at < changed_at and changed_at > newest + USUAL_ATTACH_SECONDS
    wanted = load.attached + (1 if learned_limit.maximum is None else load.waiting)  # A batch needs slots for all.
    # A volume leaves the Node's list when its detach begins, and the cloud refuses until that has ended.
    return wanted <= learned_limit.volumes and refused_at < changed_at + HUNG_AFTER_SECONDS


def _is_full_without_a_refusal(fleet: Fleet, usage: NodeUsage, load: Load, attachment: Attachment) -> bool:
    driver, error = attachment.driver, attachment.error
    if usage.lacks_driver(driver) or not attachment.cause.may_hide_a_full_node:
        return False
    is_above_learned_limit = (load.excess() or 0) > 0
    is_of_its_batch = error is not None and fleet.snapshot.refusals.failed_with_its_batch(driver, error.message)
    if error and is_above_learned_limit and (error.is_the_attachers_own or is_of_its_batch):
        return True
    is_overfull = load.is_above_limit or (is_above_learned_limit and error is None)  # A trial may meet any other error.
    return is_overfull and is_overdue(fleet, attachment) and not usage.is_detaching(driver)


def keeps_out(limit: int | None, fleet: Fleet, stuck: FailedAttach) -> bool:
    """Whether a scheduler with that limit would send the pod back only if there were a slot for it."""
    usage, driver = stuck.usage, stuck.volume.driver
    if limit is None or not stuck.volume.is_counted:
        return False
    attached = {volume for volume, attachment in usage.attachments.items() if attachment.is_attached}
    wanted = {volume for volume in attached | fleet.volumes_of(stuck.pod) if volume.driver == driver}
    counted = {volume for volume in wanted if volume.is_counted and volume.handle in usage.handles(driver)}
    if stuck.load.is_stated and stuck.load.learned_limit is not None and counted == wanted:
        return limit <= stuck.load.learned_limit
    return len(counted) > limit


def is_enforced(fleet: Fleet, stuck: FailedAttach) -> bool:
    return keeps_out(stuck.usage.limit(stuck.volume.driver).believed, fleet, stuck)


def replacement_shares_a_volume(fleet: Fleet, stuck: FailedAttach) -> bool:
    """Whether the pod's replacement would share a volume with a pod on the node, which may be the dying pod.

    To the scheduler, a volume that another pod on the node has needs no new slot.
    """
    has_fixed_volume = any(entry.template is None for entry in stuck.pod.volumes)
    return stuck.has_other_users or (has_fixed_volume and not fleet.keeps_name(stuck.pod))
