"""A node's report: what the agent published, why, and the inputs that it needs after a restart."""

from collections.abc import Iterable, Mapping

from msgspec import field
from msgspec.structs import asdict

from nodeagent.base.names import NODE_SLOT_RESOURCE_AMOUNT, capacity_keys, is_slot_resource, volume_keys
from nodeagent.base.quantities import Count
from nodeagent.base.records import Record
from nodeagent.findings import Finding
from nodeagent.limits.answers import answers_in
from nodeagent.limits.decision import Decision
from nodeagent.limits.inputs import Input, findings_in
from nodeagent.limits.learning import LearnedLimit


class BaseReport(Record, omit_defaults=True):
    """What a Report and its stored form share, which is all but the drivers' findings."""

    keys: tuple[str, ...] = ()  # What the agent owns in the Node's capacity.
    drivers: tuple[Decision, ...] = ()
    machine_type: str = ""
    problems: Mapping[str, str] = {}  # By source.
    held: Mapping[str, Count] = {}  # By CSI driver, the limits not to pass while a source fails.
    unheld_pins: tuple[str, ...] = ()  # The CSI drivers whose pinned count no admission policy or webhook keeps.
    # The learned limits, by CSI driver.
    learned_limits: Mapping[str, LearnedLimit] = field(default={}, name="ceilings")
    forgotten: str = ""  # The last request to forget the learned limits that has been obeyed.
    uncounted: Mapping[str, Count] = {}  # By CSI driver, the volumes that take a slot unseen by the scheduler.
    present_drivers: tuple[str, ...] = ()  # The CSI drivers that have had a CSINode entry or a socket here.
    is_observe_only: bool = False  # The limits are only what the agent would enforce.
    landmarks: tuple[str, ...] = ()  # The paths in sysfs that have had content.

    @property
    def findings(self) -> list[Finding]:
        raise NotImplementedError

    @property
    def answers(self) -> dict[str, int | None]:
        """By CSI driver, the limit that it reports itself."""
        return {driver: answer.slots for driver, answer in answers_in(self.findings).items()}


class Report(BaseReport):
    """A node's report. The agent writes a report only if it differs from the stored report."""

    inputs: Mapping[str, Input] = {}  # By source.
    recorded: tuple[Finding, ...] = ()  # The CSI drivers' limits that were read from the CSINode, for want of a socket.

    def __eq__(self, other: object) -> bool:
        """Ignores `landmarks`, since a pod's volume may be the first content of a path, and must cause no write."""
        return isinstance(other, Report) and asdict(self) | {"landmarks": other.landmarks} == asdict(other)

    def __ne__(self, other: object) -> bool:  # A Struct's own `!=` does not call `__eq__`.
        return not self == other

    @property
    def findings(self) -> list[Finding]:
        return [*findings_in(self.inputs), *self.recorded]

    @property
    def status_amounts(self) -> dict[str, int]:
        """All that the report puts in the Node's capacity: the limits, and any slot resources."""
        if self.is_observe_only:
            return {}
        return key_values(self.drivers) | dict.fromkeys(filter(is_slot_resource, self.keys), NODE_SLOT_RESOURCE_AMOUNT)

    def decision_for(self, driver: str) -> Decision | None:
        return next((decision for decision in self.drivers if decision.driver == driver), None)


EMPTY_REPORT = Report()


def key_values(decisions: Iterable[Decision]) -> dict[str, int]:
    """Returns the resources that the decisions put in the Node's capacity, with their amounts."""
    values: dict[str, int] = {}
    for decision in decisions:
        if decision.limit is not None:
            values |= dict.fromkeys(volume_keys(decision.driver), decision.limit)
        if decision.capacity_bytes is not None:
            values |= dict.fromkeys(capacity_keys(decision.driver), decision.capacity_bytes)
    return values
