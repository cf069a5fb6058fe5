"""The pure decision: which stuck pods to evict now, where their replacements can go, and why the others stay."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence

import msgspec

from nodeagent.base import names
from nodeagent.base.records import Record
from nodeagent.controller.rescue import guards
from nodeagent.controller.rescue.guards import NamespacePolicy, SkipReason, skip_reason_from_kind
from nodeagent.controller.rescue.history import FIRST_BACKOFF, History
from nodeagent.fleet.model.attaches import FailedAttach, is_enforced, is_overdue, keeps_out, replacement_shares_a_volume
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import Taint, tolerates
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.scheduling.needs import PodInfo, is_tied_to
from nodeagent.fleet.scheduling.node_sets import NodeSet, first_in, positions_in
from nodeagent.fleet.scheduling.placement import Placement, could_preempt
from nodeagent.fleet.scheduling.shortage import Shortages
from nodeagent.limits.learning import FIRST_WAIT
from nodeagent.limits.volume_attachment import HUNG_AFTER_SECONDS

RESCUE_TAINT = Taint(names.RESCUE_TAINT, "", "NoSchedule")


class ReplacementRoom:
    def __init__(self, fleet: Fleet, closed: Collection[str], leaving: Collection[Pod]) -> None:
        """The `closed` nodes take no replacement. The `leaving` pods get room before any other."""
        self._fleet = fleet
        self._placement = Placement(fleet, newcomers=leaving, counts_trials=True)
        self._placement.closed = self._placement.nodes.named(closed)
        self._gone: set[str] = set()  # The keys of the pods that have been taken off their nodes.
        for pod in leaving:
            self.take(pod, counts_trials=True)

    def has_room(self, pod: Pod) -> bool:
        with self._replacement_of(pod) as replacement:
            return bool(self._nodes_for(replacement, counts_trials=False))

    def take(self, pod: Pod, counts_trials: bool) -> bool:
        """Promises the pod its room, so that no other gets the same. A node that has its volumes comes first."""
        placement = self._placement
        with self._replacement_of(pod) as replacement:
            nodes = self._nodes_for(replacement, counts_trials)
        if nodes:
            placement.assume(replacement, first_in(nodes & placement.slots.sharing(replacement.volumes) or nodes))
            for counted in self._still_counted(pod):
                placement.remove_pod(counted)
            self._gone.add(pod.key)
        return bool(nodes)

    def could_preempt(self, pod: Pod) -> bool:
        with self._replacement_of(pod) as replacement:
            return could_preempt(self._placement, replacement, gone={pod.key, *self._gone})

    def why_none(self, pod: Pod) -> str:
        with self._replacement_of(pod) as replacement:
            shortage = Shortages(self._placement).of(replacement)
        if shortage:
            return shortage.text
        if unmodelled := replacement.pod.constraints.unmodelled:
            return f"no node is known to have room, since the model of the scheduler lacks {unmodelled[0]}"
        return "the only free slots are above a learned limit, and are still being tested"

    @contextlib.contextmanager
    def _replacement_of(self, pod: Pod) -> Iterator[PodInfo]:
        """Meanwhile the pod is off its node, where its own anti-affinity or spread would count it."""
        with self._placement.without_pods(self._still_counted(pod)):
            yield self._placement.pod_info(pod)

    def _still_counted(self, pod: Pod) -> list[Pod]:
        counted = (self._fleet.snapshot.pods or {}).get(pod.key)
        return [counted] if counted and counted.uid == pod.uid and pod.key not in self._gone else []

    def _nodes_for(self, replacement: PodInfo, counts_trials: bool) -> NodeSet:
        """Other nodes that would take it. The slots that a trial offers may not be there."""
        placement = self._placement
        if replacement.pod.constraints.unmodelled:
            return 0
        nodes = placement.feasible(replacement) & ~placement.nodes.named([replacement.pod.node])
        if not counts_trials:
            for position in positions_in(nodes & self._with_a_learned_limit):
                if self._would_pass_a_learned_limit(replacement, position):
                    nodes ^= 1 << position
        return nodes

    def _would_pass_a_learned_limit(self, replacement: PodInfo, position: int) -> bool:
        slots, learned_limits = self._placement.slots, self._placement.nodes.usages[position].node.learned_limits
        needed = slots.needed(position, replacement.volumes)
        return any(
            slots.used(position, driver) + needed[driver] > learned_limits[driver].volumes
            for driver in needed.keys() & learned_limits.keys()
        )

    @functools.cached_property
    def _with_a_learned_limit(self) -> NodeSet:
        return self._placement.nodes.named(
            name for name, node in self._fleet.snapshot.nodes.items() if node.learned_limits
        )


class Caps(Record):
    """The most evictions a minute, on one node and in the fleet."""

    node: int = 5
    fleet: int = 50


class Rescue(Record):
    stuck: FailedAttach
    needs_taint: bool  # The node's count alone would not keep the replacement away.


class RescuePlan(msgspec.Struct):
    rescues: list[Rescue] = []
    skipped: list[tuple[FailedAttach, SkipReason]] = []


class Circumstances(Record):
    """What the plan needs to know beyond the snapshot."""

    history: History
    caps: Caps
    namespace: Callable[[str], NamespacePolicy | None]
    skip_reason_from_owner: Callable[[Pod], SkipReason | None]
    leaving: Mapping[Pod, frozenset[Volume]] = {}  # Just evicted, or about to be.
    closed_nodes: Container[str] = ()  # They have a taint behind which no more pods can be evicted.
    slot_freed_at: Mapping[str, float] = {}  # By node, in Unix time.


def plan_rescues(fleet: Fleet, stuck_pods: Sequence[FailedAttach], circumstances: Circumstances) -> RescuePlan:
    """Decides which stuck pods to evict now, and why the others stay.

    Where an owner makes no pod while a pod of its own is Pending, all its Pending pods go, or none.
    """
    blocked_owners: set[str] = set()
    while True:
        plan = _Planner(fleet, stuck_pods, circumstances, blocked_owners).plan()
        going = {pod.uid for pod in circumstances.leaving} | {rescue.stuck.pod.uid for rescue in plan.rescues}
        partly_rescued = {
            pod.owner.uid
            for pod in (rescue.stuck.pod for rescue in plan.rescues)
            if pod.owner and _waits_for_pending(fleet, pod)
            if any(sibling.is_pending and sibling.uid not in going for sibling in fleet.pods_of(pod.owner.uid))
        }
        if not partly_rescued:
            return plan
        blocked_owners |= partly_rescued


def slot_in_sight(fleet: Fleet, stuck: FailedAttach, slot_freed_at: Mapping[str, float]) -> SkipReason | None:
    """A reason to wait where a slot on the pod's node is about to come free, or just has.

    An eviction would throw away a retry that is likely to work, and may be at work now.
    """
    usage, driver, load, now = stuck.usage, stuck.volume.driver, stuck.load, fleet.snapshot.taken_at
    attached = (
        attachment
        for attachment in usage.attachments.values()
        if attachment.driver == driver and attachment.is_attached
    )
    has_fresh_detach = any(now < attachment.deleted_at + HUNG_AFTER_SECONDS for attachment in attached)
    if has_fresh_detach or (usage.is_detaching(driver) and not is_overdue(fleet, stuck.attachment)):
        return guards.DETACHING
    wanted = load.attached + (load.waiting if load.is_stated else 1)  # A batch needs slots for all.
    is_full_again = load.learned_limit is not None and wanted > load.learned_limit
    last_tried = stuck.attachment.failed_at or now - HUNG_AFTER_SECONDS
    is_freed_since = slot_freed_at.get(usage.node.name, -math.inf) > last_tried
    return guards.SLOT_FREED if is_freed_since and not is_full_again else None


def _waits_for_pending(fleet: Fleet, pod: Pod) -> bool:
    kind = fleet.owner_kind(pod)
    return kind is not None and kind.waits_for_pending


class _Planner:
    def __init__(
        self, fleet: Fleet, stuck_pods: Sequence[FailedAttach], given: Circumstances, blocked_owners: Container[str]
    ) -> None:
        self._fleet = fleet
        self._now = fleet.snapshot.taken_at
        self._stuck_pods = stuck_pods
        self._given = given
        self._blocked_owners = blocked_owners
        self._evictions = Counter(eviction.node for eviction in given.history.recent(self._now))
        self._leaving = {volume for volumes in given.leaving.values() for volume in volumes}
        self._going_owners = {pod.owner for pod in given.leaving}

    @functools.cached_property
    def _room(self) -> ReplacementRoom:
        """Made only once a pod gets so far, since it counts every pod of the fleet."""
        return ReplacementRoom(self._fleet, {stuck.usage.node.name for stuck in self._stuck_pods}, self._given.leaving)

    def plan(self) -> RescuePlan:
        """Gives each stuck pod a rescue or a reason to skip it. The pods that have waited longest come first."""
        plan = RescuePlan()
        for stuck in sorted(self._stuck_pods, key=lambda stuck: (stuck.attachment.created, stuck.pod.key)):
            needs_taint = not is_enforced(self._fleet, stuck) or replacement_shares_a_volume(self._fleet, stuck)
            reason = (
                self._ineligible(stuck, needs_taint)
                or self._replacement_in_doubt(stuck.pod)
                or self._fits_after_all(stuck)
                or slot_in_sight(self._fleet, stuck, self._given.slot_freed_at)
                or self._too_early(stuck, needs_taint)
                or self._capped(stuck)
                or self._nowhere_to_go(stuck)
            )
            if reason:
                plan.skipped.append((stuck, reason))
            else:
                plan.rescues.append(Rescue(stuck, needs_taint))
                self._evictions[stuck.usage.node.name] += 1
                self._going_owners.add(stuck.pod.owner)
                self._leaving |= self._fleet.volumes_of(stuck.pod)
        return plan

    def _ineligible(self, stuck: FailedAttach, needs_taint: bool) -> SkipReason | None:
        pod, namespace = stuck.pod, self._given.namespace(stuck.pod.namespace)
        if pod.opts_out_of_rescue or namespace is None or namespace.opts_out_of_rescue:
            return guards.OPTED_OUT
        if gaps := self._fleet.snapshot.gaps:  # A field's default may hide a reason to stay, in any object.
            return guards.in_doubt(min(gap.subject for gap in gaps))
        if reason := skip_reason_from_kind(self._fleet, pod):
            return reason
        if is_tied_to(self._fleet, pod, stuck.usage.node):
            return guards.TIED_TO_NODE
        if needs_taint and tolerates(pod.constraints.tolerations, RESCUE_TAINT):
            return guards.TOLERATES_TAINT
        if namespace.pod_security_changed_at and namespace.pod_security_changed_at >= pod.created:
            return guards.POD_SECURITY
        return self._given.skip_reason_from_owner(pod)

    def _replacement_in_doubt(self, pod: Pod) -> SkipReason | None:
        owner = pod.owner.uid if pod.owner else ""
        if owner in self._blocked_owners:
            return guards.OTHERS_PENDING
        awaited = self._given.history.awaited.get(owner)
        if awaited is None or _waits_for_pending(self._fleet, pod):  # Such an owner may be waiting for this very pod.
            return None
        return guards.REPLACEMENT_MISSING if awaited.is_missing(self._now) else guards.OWNER_BUSY

    def _fits_after_all(self, stuck: FailedAttach) -> SkipReason | None:
        load, excess, owner = stuck.load, stuck.load.excess(self._leaving), stuck.pod.owner
        must_go_too = owner in self._going_owners and _waits_for_pending(self._fleet, stuck.pod)
        if excess is None or excess > 0 or must_go_too:
            return None
        # A stated maximum that goes on being refused is wrong: the node has a foreign disk that nobody sees.
        is_believed = load.is_stated and (load.withdrawn > 0 or not is_overdue(self._fleet, stuck.attachment))
        return guards.WILL_FIT if is_believed or not self._leaving.isdisjoint(load.volumes) else None

    def _too_early(self, stuck: FailedAttach, needs_taint: bool) -> SkipReason | None:
        """A reason to wait while the node is not ready for an eviction, or is not yet known to be full.

        One refusal proves little. The agent's lowered limit confirms it, and so do two minutes of waiting.
        """
        usage = stuck.usage
        if usage.node.has_taint(names.SWAP_TAINT):
            return guards.SWAPPING
        if needs_taint and usage.node.name in self._given.closed_nodes:
            return guards.NODE_BUSY
        is_confirmed = keeps_out(usage.limit(stuck.volume.driver).published, self._fleet, stuck)
        return None if is_confirmed or is_overdue(self._fleet, stuck.attachment) else guards.NOT_LEARNED

    def _capped(self, stuck: FailedAttach) -> SkipReason | None:
        if self._is_backing_off(stuck):
            return guards.BACKING_OFF
        if self._evictions[stuck.usage.node.name] >= self._given.caps.node:
            return guards.NODE_CAP
        return guards.FLEET_CAP if self._evictions.total() >= self._given.caps.fleet else None

    def _is_backing_off(self, stuck: FailedAttach) -> bool:
        """Whether the pod must still wait after an earlier eviction.

        A long back-off is for a volume that may be at fault, and not for a volume that has only met a full node.
        """
        history, learned_limit = self._given.history, stuck.usage.node.learned_limits.get(stuck.volume.driver)
        if not history.is_backing_off(stuck, self._now):
            return False
        is_known_full = (
            learned_limit is not None and learned_limit.wait > FIRST_WAIT and is_enforced(self._fleet, stuck)
        )
        can_try_another_node = history.has_come_back(stuck) and self._room.has_room(stuck.pod)
        return not (is_known_full or can_try_another_node) or history.is_backing_off(stuck, self._now, FIRST_BACKOFF)

    def _nowhere_to_go(self, stuck: FailedAttach) -> SkipReason | None:
        """Takes room for the pod on another node, or else returns a skip reason unless an eviction still helps.

        With no room elsewhere, the one gain of an eviction is that an autoscaler sees the pod. The pod first stays for
        two minutes, since its retries may yet prove the learned limit wrong.
        """
        has_waited = is_overdue(self._fleet, stuck.attachment)
        could_preempt = functools.cache(lambda: self._room.could_preempt(stuck.pod))
        # A trial's slots may be gone in a moment. Up to 1.31 the scheduler would then take a running pod's.
        counts_trials = has_waited and not (self._fleet.snapshot.scheduler_reads_keys and could_preempt())
        if self._room.take(stuck.pod, counts_trials):
            return None
        if could_preempt():
            return guards.WOULD_PREEMPT
        if stuck.has_other_users or not self._stays_away(stuck):
            return guards.no_room(self._room.why_none(stuck.pod))
        return None if has_waited else guards.STAYS_TO_RETRY

    def _stays_away(self, stuck: FailedAttach) -> bool:
        """Whether the node's count keeps the pod out once the taint has gone. A trial closes when its suspect goes."""
        usage, driver = stuck.usage, stuck.volume.driver
        learned_limit, count = usage.node.learned_limits.get(driver), usage.limit(driver).believed
        if learned_limit and learned_limit.has_suspect and count is not None and count <= learned_limit.limit:
            count = min(count, learned_limit.volumes)
        return keeps_out(count, self._fleet, stuck)
