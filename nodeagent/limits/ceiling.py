"""A limit that was learned from the cloud's refusals."""

from dataclasses import dataclass

MINUTE, HOUR, DAY = 60, 3600, 24 * 3600
FIRST_WAIT, PROVEN_WAIT, LONGEST_WAIT = MINUTE, HOUR, 7 * DAY
WIDE_TRIAL, WIDEST_TRIAL = 4, 256


@dataclass(frozen=True)
class Ceiling:
    """A cap on one node's limit, learned from the cloud's refusal of a volume.

    Unless the cloud has stated its maximum, the ceiling is a guess, and in one of three states.

    Refusing: volumes are still being refused, and `quiet_since` is None.
    Quiet: none has been since then.
    On trial: it has been quiet for `wait` seconds, so `trial` more volumes are let in.

    Times are Unix times.
    """

    volumes: int  # Kubernetes's, attached when the cloud refused one more.
    foreign_slots: int = 0  # The most since then.
    wait: int = FIRST_WAIT
    quiet_since: int | None = None
    trial: int = 0
    widened_at: int | None = None  # When the trial got its width.
    suspect: str = ""  # The mark of a volume that was the only one refused. The fault may be that volume's.
    has_suspect: bool = False  # That volume still waits here, so a trial needs room beside it.
    maximum: int | None = None  # The machine's, as the cloud stated it.
    disk_type: str = ""  # Where the cloud refused only that type,
    most_of_type: int | None = None  # of which it said that the machine holds so many.
    machine_type: str | None = None  # None if the release that learned it did not keep that.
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
        return self.maximum is not None or (self.wait >= PROVEN_WAIT and not self.has_untested_wait)

    @property
    def earns_a_rule(self) -> bool:
        return self.is_proven or self.most_of_type is not None

    @property
    def has_untested_wait(self) -> bool:
        """Whether the wait is from release 0.1, which gave every new ceiling a wait of an hour."""
        return self.machine_type is None and self.wait == HOUR

    @property
    def next_step(self) -> int | None:
        """When the trial opens, or widens if nobody uses it."""
        if self.maximum is not None or self.trial >= WIDEST_TRIAL:
            return None
        if not self.is_on_trial:
            return None if self.quiet_since is None else self.quiet_since + self.wait
        return None if self.widened_at is None else self.widened_at + (MINUTE if self.trial < WIDE_TRIAL else DAY)
