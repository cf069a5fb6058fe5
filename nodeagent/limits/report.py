"""A node's report: what the agent published, why, and the inputs that it needs after a restart."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nodeagent.base.names import NODE_SLOT_RESOURCE_AMOUNT, capacity_keys, is_slot_resource, volume_keys
from nodeagent.findings import Finding
from nodeagent.limits.answers import answers_in
from nodeagent.limits.decision import Decision
from nodeagent.limits.inputs import Input, findings_in
from nodeagent.limits.learning import Ceiling


@dataclass(frozen=True)
class Report:
    keys: tuple[str, ...] = ()
    drivers: tuple[Decision, ...] = ()
    machine_type: str = ""
    inputs: Mapping[str, Input] = field(default_factory=dict)
    problems: Mapping[str, str] = field(default_factory=dict)
    held: Mapping[str, int] = field(default_factory=dict)  # Limits not to pass while a source fails.
    recorded: tuple[Finding, ...] = ()  # The answers that were read from the CSINode, since no socket gave them.
    unheld_pins: tuple[str, ...] = ()  # The drivers whose pin has no holder.
    ceilings: Mapping[str, Ceiling] = field(default_factory=dict)  # By CSI driver.
    forgotten: str = ""  # The last request to forget the ceilings that has been obeyed.
    # By CSI driver, the volumes that take a slot and that the scheduler does not count.
    uncounted: Mapping[str, int] = field(default_factory=dict)
    present_drivers: tuple[str, ...] = ()  # Those of `drivers` that have had an entry or a socket here.
    is_observe_only: bool = False  # The limits are only what the agent would enforce.
    # The paths in sysfs that have had content. Not compared: a pod's volume may be the first in one.
    landmarks: tuple[str, ...] = field(default=(), compare=False)

    @property
    def findings(self) -> list[Finding]:
        return [*findings_in(self.inputs), *self.recorded]

    @property
    def status_amounts(self) -> dict[str, int]:
        """All that it puts in the Node's capacity: the limits, and any slot resources."""
        if self.is_observe_only:
            return {}
        return key_values(self.drivers) | dict.fromkeys(filter(is_slot_resource, self.keys), NODE_SLOT_RESOURCE_AMOUNT)

    @property
    def answers(self) -> dict[str, int | None]:
        """By CSI driver, the limit that it reports itself."""
        return {driver: answer.slots for driver, answer in answers_in(self.findings).items()}

    def decision_for(self, driver: str) -> Decision | None:
        return next((decision for decision in self.drivers if decision.driver == driver), None)


EMPTY_REPORT = Report()


def key_values(decisions: Iterable[Decision]) -> dict[str, int]:
    """The Node status keys that these decisions publish."""
    values: dict[str, int] = {}
    for decision in decisions:
        if decision.limit is not None:
            values |= dict.fromkeys(volume_keys(decision.driver), decision.limit)
        if decision.capacity_bytes is not None:
            values |= dict.fromkeys(capacity_keys(decision.driver), decision.capacity_bytes)
    return values
