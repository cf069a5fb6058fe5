"""A ceiling that was learned from the cloud's refusals: how it comes, is put to the test, and goes."""

from dataclasses import dataclass, replace

from nodeagent.limits.attaches import AttachOutcome

FIRST_WAIT, LONGEST_WAIT = 3600, 7 * 24 * 3600


@dataclass(frozen=True)
class Ceiling:
    """It is in one of three states.

    Refusing: volumes are still being refused, and `quiet_since` is None.
    Quiet: none has been since then.
    On trial: it has been quiet for `wait` seconds, so one more volume is let in.
    """

    volumes: int  # Kubernetes's, attached when the cloud refused one more.
    foreign_slots: int = 0  # The most since then.
    wait: int = FIRST_WAIT
    quiet_since: int | None = None  # Unix time.
    is_on_trial: bool = False

    @property
    def limit(self) -> int:
        return self.volumes + 1 if self.is_on_trial else self.volumes

    @property
    def trial_starts(self) -> float | None:
        return None if self.quiet_since is None or self.is_on_trial else self.quiet_since + self.wait


def learn(ceiling: Ceiling | None, outcome: AttachOutcome, foreign_slots: int, now: float) -> Ceiling | None:
    """The next state of one driver's ceiling. `now` is Unix time."""
    if ceiling and (outcome.attached > ceiling.volumes or foreign_slots < ceiling.foreign_slots):
        ceiling = None
    if outcome.confirmed_refusal is not None:
        wait = ceiling.wait if ceiling else FIRST_WAIT
        if ceiling and ceiling.is_on_trial:
            wait = min(2 * wait, LONGEST_WAIT)
        return Ceiling(outcome.attached, foreign_slots, wait)
    if ceiling is None:
        return None

    ceiling = replace(ceiling, foreign_slots=foreign_slots)
    if ceiling.is_on_trial:
        return ceiling
    if outcome.refused:
        return replace(ceiling, quiet_since=None)
    if ceiling.trial_starts is None:
        return replace(ceiling, quiet_since=int(now))
    return replace(ceiling, is_on_trial=now >= ceiling.trial_starts)
