"""A limit that is learned from the cloud's refusals: how it comes, is put to the test, and goes."""

from dataclasses import dataclass, replace

from nodeagent.base.text import mark_of
from nodeagent.limits.pending_attaches import AttachOutcome, Proof

MINUTE, HOUR, DAY = 60, 3600, 24 * 3600
FIRST_WAIT, PROVEN_WAIT, LONGEST_WAIT = MINUTE, HOUR, 7 * DAY
# The kubelet fails a refused pod after two minutes, and the pod's replacement must not meet an open trial.
LONGEST_WAIT_FOR_SUSPECT = 4 * MINUTE
# A pod that goes from one full node to the next takes two minutes on each, until it gets to a node with room.
WAIT_FOR_ROAMING_SUSPECT = 20 * MINUTE
WIDE_TRIAL, WIDEST_TRIAL = 4, 256
# A true limit must cost at most ten refused pods in its first day. A wait that triples gives seven trials of one.
# Each swap taints the node, so there the first two trials open wide, and the wait then leaves time for only two more.
GROWTH, FAST_GROWTH, WIDE_SWAP_TRIALS = 3, 15, 2

SEEN_WITHIN = 30  # From a pod's binding until the Node lists its volume as in use. That usually takes up to 10 s.


@dataclass(frozen=True)
class Ceiling:
    """A cap on one node's limit, learned from the cloud's refusal of a volume.

    Unless the cloud has stated its maximum, the ceiling is a guess, and in one of three states.

    Refusing: volumes are still being refused, and `quiet_since` is None.
    Quiet: none has been since then.
    On trial: it has been quiet for `wait` seconds, so `trial` more volumes are let in.

    A suspect's repeated refusals count as quiet, but the trial first gives its pod time to leave.

    Times are Unix times.
    """

    volumes: int  # Kubernetes's, attached when the cloud refused one more.
    foreign_slots: int = 0  # The most since then.
    wait: int = FIRST_WAIT
    quiet_since: int | None = None
    trial: int = 0
    widened_at: int | None = None  # When the trial got its width.
    failed_trials: int = 0
    suspect: str = ""  # The mark of a volume that was the only one refused. The fault may be that volume's.
    has_suspect: bool = False  # That volume still waits here, so a trial needs room beside it.
    suspect_refused_at: int | None = None  # When it was first refused, since its pod last came here.
    is_suspect_roaming: bool = False  # Its pod came back so late that another node has probably refused it too.
    interrupted_trial: int = 0  # The width of a trial that the suspect's return has closed.
    maximum: int | None = None  # The machine's, as the cloud stated it.
    disk_type: str = ""  # Where the cloud refused only that type,
    most_of_type: int | None = None  # of which it said that the machine holds so many.
    machine_type: str = ""
    answer: int | None = None  # The CSI driver's own limit at the time.
    replaced: "Ceiling | None" = None  # A higher one, which returns if this one is disproved.

    @property
    def is_on_trial(self) -> bool:
        return self.trial > 0

    @property
    def limit(self) -> int:
        own = self.volumes + self.trial + (1 if self.is_on_trial and self.has_suspect else 0)
        return min(own, self.replaced.limit) if self.replaced else own

    @property
    def is_proven(self) -> bool:
        """Whether it is sure enough to become a rule for other nodes too."""
        return self.maximum is not None or self.wait >= PROVEN_WAIT

    @property
    def earns_a_rule(self) -> bool:
        return self.is_proven or self.most_of_type is not None

    @property
    def next_step(self) -> int | None:
        """When the trial opens, or widens if nobody uses it."""
        if self.maximum is not None or self.trial >= WIDEST_TRIAL:
            return None
        if self.is_on_trial:
            return None if self.widened_at is None else self.widened_at + (MINUTE if self.trial < WIDE_TRIAL else DAY)
        if self.quiet_since is None:
            return None
        if self.suspect_refused_at is None:
            return self.quiet_since + (WAIT_FOR_ROAMING_SUSPECT if self.is_suspect_roaming else self.wait)
        return max(self.quiet_since + self.wait, self.suspect_refused_at + LONGEST_WAIT_FOR_SUSPECT)

    def next_width(self, changes_by_swap: bool) -> int:
        """How many volumes the trial lets in at its next step."""
        if self.is_on_trial:
            return min(2 * self.trial, WIDEST_TRIAL)
        if self.interrupted_trial:  # It goes on widening, or a faulty volume would keep out every pod with several.
            return min(2 * self.interrupted_trial, WIDE_TRIAL)
        return WIDE_TRIAL if changes_by_swap and self.failed_trials < WIDE_SWAP_TRIALS else 1

    def wait_after_failed_trial(self, changes_by_swap: bool) -> int:
        has_spent_wide_trials = changes_by_swap and self.failed_trials >= WIDE_SWAP_TRIALS
        return min(self.wait * (FAST_GROWTH if has_spent_wide_trials else GROWTH), LONGEST_WAIT)


@dataclass(frozen=True)
class Machine:
    """What a ceiling depends on, for one CSI driver. What is empty or None is not known just now."""

    type: str = ""
    answer: int | None = None  # The CSI driver's own limit.
    foreign_slots: int | None = None
    changes_by_swap: bool = False  # The count is immutable, so the kubelet fails no refused pod.


def learn(ceiling: Ceiling | None, outcome: AttachOutcome, machine: Machine, now: float) -> Ceiling | None:
    """The next state of one driver's ceiling. `now` is Unix time."""
    ceiling = _on_this_machine(ceiling, machine, int(now))
    while ceiling and outcome.attached > ceiling.volumes:
        ceiling = ceiling.replaced
    if outcome.proof:
        ceiling = _after_proof(ceiling, outcome.proof, outcome.attached, machine, int(now))
    return ceiling and _tested(ceiling, outcome, machine, int(now))


def faulty_volumes(ceiling: Ceiling | None, outcome: AttachOutcome) -> frozenset[str]:
    """The ceiling's suspect, if more volumes have attached while the cloud goes on refusing that one."""
    if ceiling is None or outcome.attached <= ceiling.volumes:
        return frozenset()
    return outcome.refused - _besides_suspect(outcome.refused, ceiling)


def _on_this_machine(ceiling: Ceiling | None, machine: Machine, now: int) -> Ceiling | None:
    """The ceiling, fitted to the machine as it is now. None where the machine has changed so that it may hold more."""
    if ceiling is None:
        return None
    has_other_type = ceiling.machine_type and machine.type and ceiling.machine_type != machine.type
    has_other_answer = ceiling.answer and machine.answer and ceiling.answer != machine.answer
    foreign_slots = ceiling.foreign_slots if machine.foreign_slots is None else machine.foreign_slots
    volumes = ceiling.volumes if ceiling.maximum is None else max(1, ceiling.maximum - foreign_slots)
    if has_other_type or has_other_answer or (foreign_slots < ceiling.foreign_slots and ceiling.maximum is None):
        return None
    return replace(
        ceiling,
        volumes=ceiling.volumes if foreign_slots == ceiling.foreign_slots else volumes,
        foreign_slots=foreign_slots,
        machine_type=machine.type or ceiling.machine_type,
        answer=machine.answer or ceiling.answer,
        # A clock that was set back must not put off the trial.
        quiet_since=None if ceiling.quiet_since is None else min(ceiling.quiet_since, now),
        suspect_refused_at=ceiling.suspect_refused_at and min(ceiling.suspect_refused_at, now),
        widened_at=min(ceiling.widened_at or now, now) if ceiling.is_on_trial else None,
        replaced=_on_this_machine(ceiling.replaced, machine, now),
    )


def _after_proof(old: Ceiling | None, proof: Proof, attached: int, machine: Machine, now: int) -> Ceiling:
    foreign_slots = machine.foreign_slots or 0
    new = Ceiling(attached, foreign_slots, machine_type=machine.type, answer=machine.answer)
    if maximum := proof.refusal.maximum:
        return replace(new, volumes=max(maximum - foreign_slots, attached, 1), maximum=maximum, wait=LONGEST_WAIT)

    suspect = mark_of(min(proof.handles)) if len(proof.handles) == 1 else ""
    new = replace(new, disk_type=proof.refusal.disk_type, most_of_type=proof.refusal.most_of_type)
    new = replace(new, suspect=suspect, suspect_refused_at=now if suspect else None)
    lower = replace(new, quiet_since=now if suspect else None)
    if old is None:
        return lower
    if attached < old.volumes:
        highest = old.replaced or replace(old, quiet_since=old.quiet_since or now, has_suspect=False)
        return replace(lower, replaced=highest)
    if old.maximum is not None:
        return old
    if not _besides_suspect(proof.handles, old):
        has_returned = old.suspect_refused_at is None and not machine.changes_by_swap
        return _after_suspect_is_refused_again(old, now) if has_returned else old
    # The last volume that is still refused must not hold off the next trial, whatever came before it.
    new = replace(new, wait=old.wait, failed_trials=old.failed_trials, replaced=old.replaced)
    if not old.is_on_trial:
        return new
    return replace(new, wait=old.wait_after_failed_trial(machine.changes_by_swap), failed_trials=old.failed_trials + 1)


def _after_suspect_came(ceiling: Ceiling, now: int) -> Ceiling:
    """A pod with no node takes a trial as soon as it opens. A pod that comes later has probably been on another."""
    opened_at = replace(ceiling, trial=0).next_step or now
    return replace(ceiling, is_suspect_roaming=now > opened_at + SEEN_WITHIN)


def _after_suspect_is_refused_again(ceiling: Ceiling, now: int) -> Ceiling:
    """Closes the trial again, so that this pod's replacement too gets its chance elsewhere."""
    closed = replace(ceiling, quiet_since=now, trial=0, widened_at=None)
    return replace(closed, suspect_refused_at=now, interrupted_trial=ceiling.trial or ceiling.interrupted_trial)


def _after_suspect_left(ceiling: Ceiling, now: int) -> Ceiling:
    """Starts the wait again. An open trial would take the pod straight back, before an autoscaler could see it."""
    rests_on_it_alone = ceiling.wait == FIRST_WAIT
    quiet_since = now
    if rests_on_it_alone and ceiling.suspect_refused_at and not ceiling.is_on_trial:
        quiet_since = min(now, ceiling.suspect_refused_at + LONGEST_WAIT_FOR_SUSPECT - FIRST_WAIT)
    suspect = ceiling.suspect if rests_on_it_alone else ""
    is_roaming = ceiling.is_suspect_roaming and ceiling.suspect_refused_at is not None
    return replace(
        ceiling, quiet_since=quiet_since, trial=0, widened_at=None, suspect=suspect, is_suspect_roaming=is_roaming
    )


def _tested(ceiling: Ceiling, outcome: AttachOutcome, machine: Machine, now: int) -> Ceiling:
    """Moves it on towards its trial, and through it."""
    if ceiling.maximum is not None:
        return ceiling
    if ceiling.replaced:  # Time passes for it too, or it would hold this one's trial down.
        ceiling = replace(ceiling, replaced=_tested(ceiling.replaced, AttachOutcome(), machine, now))

    others_pending = _besides_suspect(outcome.pending, ceiling)
    has_suspect = others_pending != outcome.pending
    is_trial_in_use = ceiling.is_on_trial and others_pending
    if ceiling.has_suspect and not has_suspect and not is_trial_in_use:
        ceiling = _after_suspect_left(ceiling, now)
    elif has_suspect and not ceiling.has_suspect and ceiling.is_on_trial:
        ceiling = _after_suspect_came(ceiling, now)
    refused_at = ceiling.suspect_refused_at if has_suspect and not machine.changes_by_swap else None
    ceiling = replace(ceiling, has_suspect=has_suspect, suspect_refused_at=refused_at)

    if not ceiling.is_on_trial:
        ceiling = _waiting(ceiling, outcome, now)
    is_due = ceiling.next_step is not None and now >= ceiling.next_step
    is_trial_used = ceiling.is_on_trial and outcome.attached + len(others_pending) > ceiling.volumes
    if is_due and not is_trial_used:
        width = ceiling.next_width(machine.changes_by_swap)
        return replace(ceiling, trial=width, widened_at=now, interrupted_trial=0)
    return ceiling


def _waiting(ceiling: Ceiling, outcome: AttachOutcome, now: int) -> Ceiling:
    """The ceiling with its wait for a trial brought up to date.

    The wait is at least twice as long as the refusals went on.
    """
    wait = max(ceiling.wait, min(int(2 * outcome.refused_for), LONGEST_WAIT))
    if _besides_suspect(outcome.refused, ceiling):
        # Each change is a write to the Node, so until the refusals end only the one that offers a rule is made.
        is_now_proven = ceiling.wait < PROVEN_WAIT <= wait
        return replace(ceiling, quiet_since=None, wait=wait if is_now_proven else ceiling.wait)
    if ceiling.quiet_since is None:
        return replace(ceiling, quiet_since=now, wait=wait)
    return ceiling


def _besides_suspect(handles: frozenset[str], ceiling: Ceiling) -> frozenset[str]:
    return frozenset(handle for handle in handles if mark_of(handle) != ceiling.suspect)
