"""A limit that was learned from the cloud's refusals."""

from dataclasses import dataclass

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
