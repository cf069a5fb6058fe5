"""A limit that is learned from the cloud's refusals of volumes: its states, and every transition between them.

The stored report and the code call a learned limit a *ceiling*. A CSI driver on a node has no learned limit, or a
learned limit in one of four states:

    STATED     The cloud has stated the machine's maximum. That is no guess, so it never goes on trial.
    REFUSING   A guess, and the cloud is still refusing volumes.
    WAITING    A guess, and the refusals have ended. A trial opens when the wait is over.
    ON_TRIAL   A guess that is being tested: the limit lets in `trial` more volumes, and 1 for a waiting suspect.

A *proof* is a repeated refusal that shows the node to be full (see pending_attaches.py). Where a proof rests on a
single volume, that volume is the *suspect*, since the fault may be the volume's own. A guess is WAITING while only the
suspect is refused, but the trial first gives the suspect's pod time to move to another node.

`learn` makes these transitions, in this order. Each is a function below. The six from `_take_maximum` to
`_guess_again` are alternatives: a proof makes only the first that applies.

    Transition          From               To                 When
    _fit_to_machine     any                none               The machine type or the CSI driver's answer has changed.
                        any guess          none               A foreign device has freed a slot.
                        STATED             STATED             The foreign slots have changed: `volumes` is recomputed.
    _disprove           any                none, or the       More have attached than `volumes`, which leaves out the
                                           limit it replaced  trial's. This is how a trial succeeds.
    _take_maximum       none, any          STATED             A proof states the maximum.
    _guess              none               REFUSING, WAITING  A proof states no maximum. WAITING if it rests on one
                                                              volume, and REFUSING if on several.
    _guess_lower        any                As for _guess      A proof comes with fewer attached than `volumes`.
    _interrupt_trial    any guess          WAITING            The suspect has come back, and a proof rests on it alone.
                                                              Never where the count changes by a swap.
    _fail_trial         ON_TRIAL           REFUSING           A proof rests on another volume.
    _guess_again        REFUSING, WAITING  REFUSING           A proof rests on another volume.
    _restart_wait       any guess          WAITING            The suspect has left, and no other volume uses a trial.
    _note_late_suspect  ON_TRIAL           ON_TRIAL           The suspect has come back.
    _hold_off_trial     REFUSING, WAITING  REFUSING           A volume other than the suspect is refused.
    _start_wait         REFUSING           WAITING            No volume but the suspect is refused any more.
    _open_trial         WAITING            ON_TRIAL           The wait is over.
    _widen_trial        ON_TRIAL           ON_TRIAL           No pod has used the trial for a while. It doubles, to 256.

`_guess_lower` keeps the highest limit so far. It caps the new one and, if it is a guess, goes on waiting and opening
trials of its own.

agent/learner.py calls `learn`, and takes the learned limits back from the report after a restart, if that is readable.
It drops them on `volume-limits forget`, and when learning is switched off. All times here are Unix times.
"""

import enum
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from nodeagent.base.quantities import MAX_COUNT, Count
from nodeagent.base.records import Record
from nodeagent.base.text import mark_of
from nodeagent.limits.pending_attaches import AttachOutcome, Proof

MINUTE, HOUR, DAY = 60, 3600, 24 * 3600
FIRST_WAIT, PROVEN_WAIT, LONGEST_WAIT = MINUTE, HOUR, 7 * DAY
# The kubelet fails a refused pod after two minutes, and the pod's replacement must not meet an open trial.
LONGEST_WAIT_FOR_SUSPECT = 4 * MINUTE
# A pod that goes from one full node to the next takes two minutes on each, until it gets to a node with room.
# This wait lets it pass about five full nodes. The cost is that a volume which every node refuses can close each
# node that it visits for that long.
WAIT_FOR_ROAMING_SUSPECT = 20 * MINUTE
WIDE_TRIAL, WIDEST_TRIAL = 4, 256
# A true limit must cost at most ten refused pods in its first day. A wait that triples gives seven trials of one.
# Each swap taints the node, so there the first two trials open wide, and the wait then leaves time for only two more.
GROWTH, FAST_GROWTH, WIDE_SWAP_TRIALS = 3, 15, 2
SEEN_WITHIN = 30  # From a pod's binding until the Node lists its volume as in use. That usually takes up to 10 s.

_Time = Annotated[int, Meta(ge=0, lt=2**53)]
_Width = Annotated[int, Meta(ge=0, le=1024)]


class State(enum.Enum):
    STATED = enum.auto()
    REFUSING = enum.auto()
    WAITING = enum.auto()
    ON_TRIAL = enum.auto()


class LearnedLimit(Record, omit_defaults=True):
    """A learned limit. The report stores its fields under their own names."""

    volumes: Annotated[int, Meta(ge=1, lt=MAX_COUNT)]  # Kubernetes's, attached when the cloud refused one more.
    foreign_slots: Count = 0  # The most since then.

    # The wait and the trial.
    wait: Count = FIRST_WAIT  # Seconds.
    quiet_since: _Time | None = None  # When the wait began.
    trial: _Width = 0  # The trial's width, which is how many more volumes it lets in.
    widened_at: _Time | None = None  # When the trial got that width.
    failed_trials: Count = 0

    # The suspect.
    suspect: str = ""  # The mark of its handle.
    has_suspect: bool = False  # It still waits here, so a trial needs room beside it.
    suspect_refused_at: _Time | None = None  # When it was first refused, since its pod last came here.
    is_suspect_roaming: bool = False  # Its pod came back so late that another node has probably refused it too.
    interrupted_trial: _Width = 0  # The width of a trial that its return has closed.

    # What the cloud's error said.
    maximum: Count | None = None  # How many disks the machine holds.
    disk_type: str = ""  # Set if the cloud refused only this type of disk.
    most_of_type: Count | None = None  # How many disks of that type the machine holds.

    # The machine on which the limit was learned.
    machine_type: str = ""
    answer: Count | None = None  # The limit that the CSI driver reported.

    replaced: "LearnedLimit | None" = None  # A higher learned limit, which returns if this one is disproved.

    @property
    def state(self) -> State:
        if self.maximum is not None:
            return State.STATED
        if self.trial:
            return State.ON_TRIAL
        return State.REFUSING if self.quiet_since is None else State.WAITING

    @property
    def is_on_trial(self) -> bool:
        return self.state is State.ON_TRIAL

    @property
    def limit(self) -> int:
        """The limit to enforce, which includes a trial's volumes."""
        own = self.volumes + self.trial + (1 if self.is_on_trial and self.has_suspect else 0)
        return min(own, self.replaced.limit) if self.replaced else own

    @property
    def is_proven(self) -> bool:
        """Whether it is sure enough to become a rule for other nodes too."""
        return self.state is State.STATED or self.wait >= PROVEN_WAIT

    @property
    def earns_a_rule(self) -> bool:
        return self.is_proven or self.most_of_type is not None

    @property
    def wait_ends_at(self) -> int | None:
        if self.quiet_since is None:
            return None
        if self.suspect_refused_at is None:
            return self.quiet_since + (WAIT_FOR_ROAMING_SUSPECT if self.is_suspect_roaming else self.wait)
        return max(self.quiet_since + self.wait, self.suspect_refused_at + LONGEST_WAIT_FOR_SUSPECT)

    @property
    def next_step(self) -> int | None:
        """When the trial opens, or widens if no pod uses it. None if time alone changes nothing."""
        if self.state is State.WAITING:
            return self.wait_ends_at
        if self.state is State.ON_TRIAL and self.widened_at is not None and self.trial < WIDEST_TRIAL:
            return self.widened_at + (MINUTE if self.trial < WIDE_TRIAL else DAY)
        return None

    def besides_suspect(self, handles: frozenset[str]) -> frozenset[str]:
        return frozenset(handle for handle in handles if mark_of(handle) != self.suspect)


class Machine(Record):
    """What a learned limit depends on, for one CSI driver. What is empty or None is not known just now."""

    type: str = ""
    answer: int | None = None  # The limit that the CSI driver reports.
    foreign_slots: int | None = None
    changes_by_swap: bool = False  # The count is immutable, so the kubelet fails no refused pod.


def learn(learned: LearnedLimit | None, outcome: AttachOutcome, machine: Machine, now: float) -> LearnedLimit | None:
    """Returns one CSI driver's learned limit after every transition that is due."""
    now = int(now)
    learned = _fit_to_machine(learned, machine, now)
    learned = _disprove(learned, outcome.attached)
    if outcome.proof:
        learned = _on_proof(learned, outcome.proof, outcome.attached, machine, now)
    return learned and _advance(learned, outcome, machine, now)


def faulty_volumes(learned: LearnedLimit | None, outcome: AttachOutcome) -> frozenset[str]:
    """Returns the suspect's handle, if more volumes have attached while the cloud goes on refusing the suspect."""
    if learned is None or outcome.attached <= learned.volumes:
        return frozenset()
    return outcome.refused - learned.besides_suspect(outcome.refused)


def _on_proof(old: LearnedLimit | None, proof: Proof, attached: int, machine: Machine, now: int) -> LearnedLimit:
    """Chooses the transition for a proof."""
    if proof.refusal.maximum:
        return _take_maximum(proof.refusal.maximum, attached, machine)
    guess = _guess(proof, attached, machine, now)
    if old is None:
        return guess
    if attached < old.volumes:
        return _guess_lower(old, guess, now)
    if old.state is State.STATED:
        return old
    if not old.besides_suspect(proof.handles):
        has_come_back = old.suspect_refused_at is None and not machine.changes_by_swap
        return _interrupt_trial(old, now) if has_come_back else old
    return _fail_trial(old, guess, machine) if old.state is State.ON_TRIAL else _guess_again(old, guess)


def _advance(learned: LearnedLimit, outcome: AttachOutcome, machine: Machine, now: int) -> LearnedLimit:
    """Chooses the transitions that the pending attaches and the time bring about."""
    if learned.state is State.STATED:
        return learned
    if learned.replaced:  # Time passes for the replaced limit too, or it would hold this limit's trial down.
        learned = replace(learned, replaced=_advance(learned.replaced, AttachOutcome(), machine, now))

    others_pending = learned.besides_suspect(outcome.pending)
    has_suspect = others_pending != outcome.pending
    if learned.has_suspect and not has_suspect and not (learned.state is State.ON_TRIAL and others_pending):
        learned = _restart_wait(learned, now)
    elif has_suspect and not learned.has_suspect and learned.state is State.ON_TRIAL:
        learned = _note_late_suspect(learned, now)
    refused_at = learned.suspect_refused_at if has_suspect and not machine.changes_by_swap else None
    learned = replace(learned, has_suspect=has_suspect, suspect_refused_at=refused_at)

    if learned.state is not State.ON_TRIAL and learned.besides_suspect(outcome.refused):
        learned = _hold_off_trial(learned, outcome)
    elif learned.state is State.REFUSING:
        learned = _start_wait(learned, outcome, now)

    if learned.next_step is None or now < learned.next_step:
        return learned
    if learned.state is State.WAITING:
        return _open_trial(learned, machine, now)
    is_trial_used = outcome.attached + len(others_pending) > learned.volumes
    return learned if is_trial_used else _widen_trial(learned, now)


def _fit_to_machine(learned: LearnedLimit | None, machine: Machine, now: int) -> LearnedLimit | None:
    """Drops the limit if the machine may now hold more, and otherwise records the machine as it is now."""
    if learned is None:
        return None
    has_other_type = learned.machine_type and machine.type and learned.machine_type != machine.type
    has_other_answer = learned.answer and machine.answer and learned.answer != machine.answer
    foreign_slots = learned.foreign_slots if machine.foreign_slots is None else machine.foreign_slots
    has_freed_slot = foreign_slots < learned.foreign_slots
    if has_other_type or has_other_answer or (has_freed_slot and learned.state is not State.STATED):
        return None
    if learned.maximum is not None and foreign_slots != learned.foreign_slots:
        learned = replace(learned, volumes=max(1, learned.maximum - foreign_slots))
    return replace(
        learned,
        foreign_slots=foreign_slots,
        machine_type=machine.type or learned.machine_type,
        answer=machine.answer or learned.answer,
        # A clock that was set back must not put off the trial.
        quiet_since=learned.quiet_since and min(learned.quiet_since, now),
        suspect_refused_at=learned.suspect_refused_at and min(learned.suspect_refused_at, now),
        widened_at=min(learned.widened_at or now, now) if learned.is_on_trial else None,
        replaced=_fit_to_machine(learned.replaced, machine, now),
    )


def _disprove(learned: LearnedLimit | None, attached: int) -> LearnedLimit | None:
    while learned and attached > learned.volumes:
        learned = learned.replaced
    return learned


def _take_maximum(maximum: int, attached: int, machine: Machine) -> LearnedLimit:
    foreign_slots = machine.foreign_slots or 0
    volumes = max(maximum - foreign_slots, attached, 1)
    return LearnedLimit(
        volumes, foreign_slots, LONGEST_WAIT, maximum=maximum, machine_type=machine.type, answer=machine.answer
    )


def _guess(proof: Proof, attached: int, machine: Machine, now: int) -> LearnedLimit:
    """Takes the number of attached volumes for the limit."""
    guess = LearnedLimit(
        volumes=attached,
        foreign_slots=machine.foreign_slots or 0,
        disk_type=proof.refusal.disk_type,
        most_of_type=proof.refusal.most_of_type,
        machine_type=machine.type,
        answer=machine.answer,
    )
    if len(proof.handles) != 1:
        return guess
    (handle,) = proof.handles
    return replace(guess, suspect=mark_of(handle), suspect_refused_at=now, quiet_since=now)


def _guess_lower(old: LearnedLimit, guess: LearnedLimit, now: int) -> LearnedLimit:
    """Takes the new guess, and keeps the highest limit so far in case the guess is disproved."""
    highest = old.replaced or replace(old, quiet_since=old.quiet_since or now, has_suspect=False)
    return replace(guess, replaced=highest)


def _interrupt_trial(learned: LearnedLimit, now: int) -> LearnedLimit:
    """Closes the trial with no longer wait, so that this pod's replacement too gets its chance on another node."""
    width = learned.trial or learned.interrupted_trial
    return replace(learned, quiet_since=now, trial=0, widened_at=None, suspect_refused_at=now, interrupted_trial=width)


def _fail_trial(old: LearnedLimit, guess: LearnedLimit, machine: Machine) -> LearnedLimit:
    """Closes the trial, and lengthens the wait for the next."""
    has_spent_wide_trials = machine.changes_by_swap and old.failed_trials >= WIDE_SWAP_TRIALS
    wait = min(old.wait * (FAST_GROWTH if has_spent_wide_trials else GROWTH), LONGEST_WAIT)
    return replace(_guess_again(old, guess), wait=wait, failed_trials=old.failed_trials + 1)


def _guess_again(old: LearnedLimit, guess: LearnedLimit) -> LearnedLimit:
    """Takes the new guess with the old wait. The last volume that is still refused thus becomes the suspect."""
    return replace(guess, wait=old.wait, quiet_since=None, failed_trials=old.failed_trials, replaced=old.replaced)


def _restart_wait(learned: LearnedLimit, now: int) -> LearnedLimit:
    """Closes any trial, which would take the suspect's pod straight back before an autoscaler could see the pod."""
    rests_on_suspect_alone = learned.wait == FIRST_WAIT
    quiet_since = now
    if rests_on_suspect_alone and learned.suspect_refused_at and not learned.is_on_trial:
        quiet_since = min(now, learned.suspect_refused_at + LONGEST_WAIT_FOR_SUSPECT - FIRST_WAIT)
    suspect = learned.suspect if rests_on_suspect_alone else ""
    is_roaming = learned.is_suspect_roaming and learned.suspect_refused_at is not None
    return replace(
        learned, quiet_since=quiet_since, trial=0, widened_at=None, suspect=suspect, is_suspect_roaming=is_roaming
    )


def _note_late_suspect(learned: LearnedLimit, now: int) -> LearnedLimit:
    """Notes whether the suspect's pod is roaming. A pod with no node takes a trial as soon as the trial opens."""
    opened_at = learned.wait_ends_at or now
    return replace(learned, is_suspect_roaming=now > opened_at + SEEN_WITHIN)


def _hold_off_trial(learned: LearnedLimit, outcome: AttachOutcome) -> LearnedLimit:
    """Stops the wait. Each change is a write to the Node, so the wait grows now only if that proves the limit."""
    wait = _earned_wait(learned, outcome)
    is_now_proven = learned.wait < PROVEN_WAIT <= wait
    return replace(learned, quiet_since=None, wait=wait if is_now_proven else learned.wait)


def _start_wait(learned: LearnedLimit, outcome: AttachOutcome, now: int) -> LearnedLimit:
    return replace(learned, quiet_since=now, wait=_earned_wait(learned, outcome))


def _earned_wait(learned: LearnedLimit, outcome: AttachOutcome) -> int:
    """Returns a wait that is at least twice as long as the refusals went on."""
    return max(learned.wait, min(int(2 * outcome.refused_for), LONGEST_WAIT))


def _open_trial(learned: LearnedLimit, machine: Machine, now: int) -> LearnedLimit:
    if learned.interrupted_trial:  # It goes on widening, or a faulty volume would keep out every pod with several.
        width = min(2 * learned.interrupted_trial, WIDE_TRIAL)
    elif machine.changes_by_swap and learned.failed_trials < WIDE_SWAP_TRIALS:
        width = WIDE_TRIAL
    else:
        width = 1
    return replace(learned, trial=width, widened_at=now, interrupted_trial=0)


def _widen_trial(learned: LearnedLimit, now: int) -> LearnedLimit:
    """Doubles the trial's width, since a waiting pod may need several volumes."""
    return replace(learned, trial=min(2 * learned.trial, WIDEST_TRIAL), widened_at=now, interrupted_trial=0)
