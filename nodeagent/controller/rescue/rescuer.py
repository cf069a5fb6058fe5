"""One reconcile of rescue: it plans, records the evictions, starts them, and reports on the pods that stay."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from prometheus_client.core import Metric

from nodeagent.base.serving import Samples, by_label, counter, gauge
from nodeagent.base.text import plural
from nodeagent.base.timing import Clock
from nodeagent.controller.events import reference_to
from nodeagent.controller.rescue import guards
from nodeagent.controller.rescue.cluster import FreedSlots, LastingEvent, OwnerLookups, RescueClient
from nodeagent.controller.rescue.evictions import Evictions, State
from nodeagent.controller.rescue.guards import SkipReason
from nodeagent.controller.rescue.history import MISSING_AFTER_SECONDS, Awaited, History
from nodeagent.controller.rescue.plan import Caps, Circumstances, RescuePlan, plan_rescues, slot_in_sight
from nodeagent.fleet.model.attaches import FailedAttach, failed_attaches
from nodeagent.fleet.model.owners import Owner
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.kube.api import ApiError
from nodeagent.kube.node import Event

OUTCOME_IS_FOLLOWED_FOR = 600


class Rescuer:
    def __init__(self, client: RescueClient, clock: Clock, caps: Caps, dry_run: bool, wake: Callable[[], None]) -> None:
        """Makes a rescuer whose tasks call `wake` to ask for a reconcile."""
        self.followed_nodes: frozenset[str] = frozenset()  # A change to one of these nodes calls for a reconcile.
        self.followed_owners: frozenset[str] = frozenset()  # So does a change to a pod of one of these owners.
        self.is_following = True  # Whether reconciles are needed even while no attach fails.
        self.freed_slots = FreedSlots(clock)
        self._client = client
        self._clock = clock
        self._caps = caps
        self._dry_run = dry_run
        self._owners = OwnerLookups(client, clock, wake)
        self._evictions = Evictions(client, clock, wake)
        self._to_take_back: list[FailedAttach] = []  # The history has their evictions, which did not happen.
        self._skipped: Counter[str] = Counter()  # Pods, by reason.
        self._missing = 0

    def reconcile(self, fleet: Fleet) -> None:
        evictions, failed = self._evictions, list(failed_attaches(fleet))
        self.followed_nodes = frozenset(attach.usage.node.name for attach in failed) | evictions.nodes
        stuck_pods = [attach for attach in failed if attach.is_stuck]
        self._owners.forget_old()
        self._advance_evictions(fleet, stuck_pods)

        staying = [stuck for stuck in stuck_pods if evictions.state_of(stuck.pod) in (State.STUCK, State.FAILED)]
        candidates = [stuck for stuck in staying if evictions.state_of(stuck.pod) is State.STUCK]
        try:
            plan, history = self._plan_and_record(fleet, candidates)
        except ApiError as error:
            if error.status == 409 or not staying:  # After a conflict, the next reconcile has the newer history.
                raise
            evictions.fail([stuck.pod for stuck in candidates], guards.failed(error))
            plan, history = RescuePlan(), History()

        if self._dry_run:
            plan.skipped += [(rescue.stuck, guards.DRY_RUN) for rescue in plan.rescues]
        else:
            evictions.start(fleet, plan.rescues)
        plan.skipped += [(stuck, failure) for stuck in staying if (failure := evictions.failure_of(stuck.pod))]
        self._report([(stuck.pod, skip) for stuck, skip in plan.skipped if skip is not guards.OWNER_UNREAD], history)
        self._choose_what_to_follow(history)

    def metrics(self, is_leader: bool) -> Iterator[Metric]:
        skipped = by_label(self._skipped) if is_leader else {}
        missing: Samples = {(): self._missing} if is_leader else {}
        yield counter("rescue_evictions", "Evictions of stuck pods.", ["result"], by_label(self._evictions.results))
        yield gauge("rescue_pods_left_alone", "Stuck pods that are not evicted.", ["reason"], skipped)
        yield gauge("rescue_replacements_missing", "Owners that have not replaced an evicted pod.", [], missing)

    def _advance_evictions(self, fleet: Fleet, stuck_pods: Sequence[FailedAttach]) -> None:
        if self._dry_run:  # It has no evictions, and must not lift another leader's taint.
            return
        freed_at = self.freed_slots.by_node()
        still_stuck = {stuck.pod.uid for stuck in stuck_pods if not slot_in_sight(fleet, stuck, freed_at)}
        for stuck in self._evictions.advance(fleet, still_stuck):
            self._to_take_back.append(stuck)
            self._owners.forget(stuck.pod)

    def _plan_and_record(self, fleet: Fleet, stuck_pods: Sequence[FailedAttach]) -> tuple[RescuePlan, History]:
        """Plans the rescues, and records their evictions in the history before any is made.

        So a leader that dies in between costs a back-off, and never an eviction too many.
        """
        has_history = not self._dry_run and (stuck_pods or self._to_take_back or self.is_following)
        stored = self._client.history.load() if has_history else History()
        history = stored.without(self._to_take_back).as_of(fleet)
        circumstances = Circumstances(
            history,
            self._caps,
            self._client.namespace,
            lambda pod: self._owners.skip_reason(fleet, pod),
            leaving=self._evictions.leaving,
            closed_nodes=self._evictions.nodes_with_a_closed_taint,
            slot_freed_at=self.freed_slots.by_node(),
        )
        plan = plan_rescues(fleet, stuck_pods, circumstances)
        if plan.rescues and not self._dry_run:
            history = history.after(fleet, [rescue.stuck for rescue in plan.rescues])
        if history != stored:
            self._client.history.save(history)
        self._to_take_back = []
        return plan, history

    def _report(self, skipped: Sequence[tuple[Pod, SkipReason]], history: History) -> None:
        missing = [
            _missing_event(uid, awaited)
            for uid, awaited in history.awaited.items()
            if awaited.is_missing(self._clock.time())
            if self._owners.is_gone(awaited.namespace, Owner(awaited.kind, awaited.name, uid)) is False
        ]
        self._skipped, self._missing = Counter(skip.reason for _, skip in skipped), len(missing)
        self._client.record_lasting_events([*missing, *(_skip_event(pod, skip) for pod, skip in skipped)])

    def _choose_what_to_follow(self, history: History) -> None:
        now = self._clock.time()
        awaits_outcome = any(now < attempts.last + OUTCOME_IS_FOLLOWED_FOR for attempts in history.claims.values())
        self.followed_nodes |= self._evictions.nodes
        self.followed_owners = frozenset(history.awaited) | self._evictions.owners
        self.is_following = bool(self.followed_nodes or self.followed_owners or self._to_take_back or awaits_outcome)


def _skip_event(pod: Pod, skip: SkipReason) -> LastingEvent:
    message = f"Stuck on the full node {pod.node}, and left alone: {skip.message}"
    return reference_to(pod), skip.message, Event("Warning", "NotRescued", message)


def _missing_event(uid: str, awaited: Awaited) -> LastingEvent:
    owner = {"kind": awaited.kind.partition(".")[0], "namespace": awaited.namespace, "name": awaited.name, "uid": uid}
    message = (
        f"Rescue evicted {plural(len(awaited.evicted), 'pod')} of this owner, and within {MISSING_AFTER_SECONDS} s "
        "not all were made again. The owner's own Events may say why"
    )
    return owner, "missing", Event("Warning", "ReplacementMissing", message)
