"""At each look at the fleet: plans, records the evictions, starts each node's rescue, and tells of the rest."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from prometheus_client.core import Metric

from nodeagent.base.records import T
from nodeagent.base.serving import Samples, by_label, counter, gauge
from nodeagent.base.text import plural
from nodeagent.base.timing import Clock
from nodeagent.controller.events import reference_to
from nodeagent.controller.rescue import guards
from nodeagent.controller.rescue.cluster import FreedSlots, LastingEvent, OwnerLookups, RescueClient
from nodeagent.controller.rescue.evictions import NodeRescue, UnderWay
from nodeagent.controller.rescue.guards import SkipReason
from nodeagent.controller.rescue.history import MISSING_AFTER_SECONDS, Awaited, History
from nodeagent.controller.rescue.plan import Caps, Circumstances, Rescue, RescuePlan, plan_rescues, slot_in_sight
from nodeagent.fleet.model.attaches import FailedAttach, failed_attaches
from nodeagent.fleet.model.owners import Owner
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Volume
from nodeagent.kube.api import ApiError
from nodeagent.kube.node import Event

log = logging.getLogger(__name__)

Key = TypeVar("Key")

ROOM_IS_KEPT_FOR = 30  # For a replacement that is yet to be placed.
FAILURE_IS_RETRIED_AFTER = 60
OUTCOME_IS_FOLLOWED_FOR = 600


class Rescuer:
    def __init__(self, client: RescueClient, clock: Clock, caps: Caps, dry_run: bool, wake: Callable[[], None]) -> None:
        """Makes a rescuer whose tasks call `wake` to ask for a look."""
        self.followed_nodes: frozenset[str] = frozenset()  # A change to these may call for a look,
        self.followed_owners: frozenset[str] = frozenset()  # and so may one to these owners' pods.
        self.is_following = True  # Whether looks are needed even while no attach fails.
        self.freed_slots = FreedSlots(clock)
        self._client = client
        self._clock = clock
        self._caps = caps
        self._dry_run = dry_run
        self._owners = OwnerLookups(client, clock, wake)
        self._under_way = UnderWay(client, clock, wake)
        self._spared: list[FailedAttach] = []  # Recorded as evicted, which they were not.
        self._leaving: dict[str, tuple[float, tuple[Pod, frozenset[Volume]]]] = {}  # By uid.
        self._spared_lately: dict[str, tuple[float, None]] = {}  # By uid.
        self._failures: dict[str, tuple[float, SkipReason]] = {}  # By uid.
        self._evictions: Counter[str] = Counter({"evicted": 0, "failed": 0})
        self._held: Counter[str] = Counter()
        self._missing = 0

    def reconcile(self, fleet: Fleet) -> None:
        failed = list(failed_attaches(fleet))
        self.followed_nodes = frozenset(each.usage.node.name for each in failed) | self._under_way.nodes
        self._follow_rescues(fleet, [each for each in failed if each.is_stuck])
        stuck_pods = [each for each in failed if each.is_stuck and each.pod.uid not in self._leaving]
        candidates = [stuck for stuck in stuck_pods if stuck.pod.uid not in self._failures]
        try:
            plan, history = self._plan_and_record(fleet, candidates)
        except ApiError as error:
            if error.status == 409 or not stuck_pods:  # After a conflict, the next look has the newer history.
                raise
            self._note_failure(candidates, guards.failed(error))
            plan, history = RescuePlan(), History()

        if self._dry_run:
            plan.skipped += [(rescue.stuck, guards.DRY_RUN) for rescue in plan.rescues]
        else:
            self._start_rescues(fleet, plan.rescues)
        plan.skipped += [
            (each, self._failures[each.pod.uid][1]) for each in stuck_pods if each.pod.uid in self._failures
        ]
        self._report([(stuck, hold) for stuck, hold in plan.skipped if hold != guards.OWNER_UNREAD], history)
        self._choose_what_to_follow(history)

    def metrics(self, is_leader: bool) -> Iterator[Metric]:
        held = by_label(self._held) if is_leader else {}
        missing: Samples = {(): self._missing} if is_leader else {}
        yield counter("rescue_evictions", "Evictions of stuck pods.", ["result"], by_label(self._evictions))
        yield gauge("rescue_pods_left_alone", "Stuck pods that are not evicted.", ["reason"], held)
        yield gauge("rescue_replacements_missing", "Owners that have not replaced an evicted pod.", [], missing)

    def _follow_rescues(self, fleet: Fleet, stuck_pods: Sequence[FailedAttach]) -> None:
        self._leaving = self._newer_than(ROOM_IS_KEPT_FOR, self._leaving)
        self._failures = self._newer_than(FAILURE_IS_RETRIED_AFTER, self._failures)
        self._spared_lately = self._newer_than(FAILURE_IS_RETRIED_AFTER, self._spared_lately)
        self._owners.forget_old()
        if not self._dry_run:
            freed_at = self.freed_slots.by_node()
            still_stuck = {stuck.pod.uid for stuck in stuck_pods if not slot_in_sight(fleet, stuck, freed_at)}
            for rescue in self._under_way.follow(fleet, still_stuck):
                self._count(rescue)

    def _count(self, rescue: NodeRescue) -> None:
        evicted = {stuck.pod.uid for stuck in rescue.evicted}
        self._evictions["evicted"] += len(evicted)
        for stuck in (stuck for stuck in rescue.planned if stuck.pod.uid not in evicted):
            self._spared.append(stuck)
            self._leaving.pop(stuck.pod.uid, None)
            self._owners.forget(stuck.pod)
            if error := rescue.errors.get(stuck.pod.uid):
                self._note_failure([stuck], guards.failed(error))
            elif stuck.pod.uid in self._spared_lately:  # Or the node would be tainted again and again.
                self._note_failure([stuck], guards.KEEPS_CHANGING)
            self._spared_lately[stuck.pod.uid] = (self._clock.monotonic(), None)

    def _plan_and_record(self, fleet: Fleet, stuck_pods: Sequence[FailedAttach]) -> tuple[RescuePlan, History]:
        """Plans the rescues, and records their evictions in the history before any is made.

        So a leader that dies in between costs a back-off, and never an eviction too many.
        """
        has_history = not self._dry_run and (stuck_pods or self._spared or self.is_following)
        stored = self._client.history.load() if has_history else History()
        history = stored.without(self._spared).as_of(fleet)
        circumstances = Circumstances(
            history,
            self._caps,
            self._client.namespace,
            lambda pod: self._owners.skip_reason(fleet, pod),
            leaving=dict(leaving for _, leaving in self._leaving.values()),
            closed_nodes=self._under_way.nodes_with_a_closed_taint,
            slot_freed_at=self.freed_slots.by_node(),
        )
        plan = plan_rescues(fleet, stuck_pods, circumstances)
        if plan.rescues and not self._dry_run:
            history = history.after(fleet, [rescue.stuck for rescue in plan.rescues])
        if history != stored:
            self._client.history.save(history)
        self._spared = []
        return plan, history

    def _start_rescues(self, fleet: Fleet, rescues: Sequence[Rescue]) -> None:
        for pod in (rescue.stuck.pod for rescue in rescues):
            self._leaving[pod.uid] = (self._clock.monotonic(), (pod, frozenset(fleet.volumes_of(pod))))
        self._under_way.start(fleet, rescues)

    def _note_failure(self, stuck_pods: Sequence[FailedAttach], hold: SkipReason) -> None:
        """Notes a request that has failed. It holds up the given pods for a while, and no others."""
        log.warning("Cannot rescue %s: %s", plural(len(stuck_pods), "pod"), hold.message)
        self._evictions["failed"] += len(stuck_pods)
        self._failures |= {stuck.pod.uid: (self._clock.monotonic(), hold) for stuck in stuck_pods}

    def _report(self, held: Sequence[tuple[FailedAttach, SkipReason]], history: History) -> None:
        missing = [
            _missing_event(uid, awaited)
            for uid, awaited in history.awaited.items()
            if awaited.is_missing(self._clock.time())
            if self._owners.is_gone(awaited.namespace, Owner(awaited.kind, awaited.name, uid)) is False
        ]
        self._held, self._missing = Counter(hold.reason for _, hold in held), len(missing)
        self._client.record_lasting_events([*missing, *(_skip_event(stuck.pod, hold) for stuck, hold in held)])

    def _choose_what_to_follow(self, history: History) -> None:
        now = self._clock.time()
        awaits_outcome = any(now < each.last + OUTCOME_IS_FOLLOWED_FOR for each in history.claims.values())
        self.followed_nodes |= self._under_way.nodes
        self.followed_owners = frozenset(history.awaited) | self._under_way.owners
        self.is_following = bool(self.followed_nodes or self.followed_owners or self._spared or awaits_outcome)

    def _newer_than(self, seconds: float, timed: Mapping[Key, tuple[float, T]]) -> dict[Key, tuple[float, T]]:
        return {key: entry for key, entry in timed.items() if self._clock.monotonic() < entry[0] + seconds}


def _skip_event(pod: Pod, hold: SkipReason) -> LastingEvent:
    message = f"Stuck on the full node {pod.node}, and left alone: {hold.message}"
    return reference_to(pod), hold.message, Event("Warning", "NotRescued", message)


def _missing_event(uid: str, awaited: Awaited) -> LastingEvent:
    owner = {"kind": awaited.kind.partition(".")[0], "namespace": awaited.namespace, "name": awaited.name, "uid": uid}
    message = (
        f"Rescue evicted {plural(len(awaited.evicted), 'pod')} of this owner, and within {MISSING_AFTER_SECONDS} s "
        "not all were made again. The owner's own Events may say why"
    )
    return owner, "missing", Event("Warning", "ReplacementMissing", message)
