"""The agent's metrics, and the state that they are made from."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from nodeagent.base.records import Record
from nodeagent.base.serving import Samples, by_label, counter, gauge
from nodeagent.limits.decision import Decision
from nodeagent.limits.pending_attaches import AttachOutcome
from nodeagent.limits.report import EMPTY_REPORT, Report
from nodeagent.limits.volumes import ListedHandles


class AgentState(Record):
    report: Report | None = None  # None until the first pass has ended.
    volumes: Mapping[str, ListedHandles] = {}  # By CSI driver.
    counts: Mapping[str, int | None] = {}  # In the CSINode.
    attaches: Mapping[str, AttachOutcome] = {}
    sources_up: Mapping[str, bool] = {}
    source_durations: Mapping[str, float] = {}
    has_device_events: bool = False
    is_observe_only: bool = False
    node_writes: int = 0
    csinode_writes: int = 0
    unreadable_reports: int = 0
    api_errors: Mapping[int, int] = {}  # By HTTP status.


class AgentCollector(Collector):
    def __init__(self, read_state: Callable[[], AgentState]) -> None:
        self._read_state = read_state

    def collect(self) -> Iterator[Metric]:
        state = self._read_state()
        yield from _driver_metrics(state, state.report or EMPTY_REPORT)
        yield from _attach_metrics(state, state.report or EMPTY_REPORT)
        yield from _agent_metrics(state)


def _driver_metrics(state: AgentState, report: Report) -> Iterator[Metric]:
    decisions = [decision for decision in report.drivers if not decision.is_idle]

    def per_driver(name: str, help_text: str, read: Callable[[Decision], float | None]) -> Metric:
        return gauge(name, help_text, ["driver"], {(decision.driver,): read(decision) for decision in decisions})

    def slots(decision: Decision) -> int | None:
        learned = decision.learned_limit(report.uncounted.get(decision.driver, 0))
        return decision.limit if learned is None or decision.limit is None else min(decision.limit, learned)

    def used(decision: Decision) -> int:
        return len(state.volumes.get(decision.driver, ListedHandles()).handles)

    def overpromised(decision: Decision) -> int:
        return decision.overpromised_by(report.answers.get(decision.driver))

    def enforced(decision: Decision) -> bool | None:
        return decision.enforcement.enforced if decision.enforcement else None

    yield per_driver("slots", "Volumes that Kubernetes may attach to this node.", slots)
    yield per_driver(
        "csinode_slots", "The CSINode count, which the scheduler obeys.", lambda d: state.counts.get(d.driver)
    )
    yield per_driver("slots_used", "Volumes that the Node lists as attached or in use.", used)
    yield per_driver("overpromised_slots", "Slots that the CSI driver reports beyond the limit.", overpromised)
    yield per_driver("stranded_slots", "Slots lost because the CSI driver reports less.", lambda d: d.stranded)
    yield per_driver("capacity_bytes", "Total bytes that can be attached.", lambda d: d.capacity_bytes)
    yield per_driver("enforced", "1 if the scheduler obeys the limit.", enforced)
    yield per_driver(
        "holder_missing",
        "1 if no admission policy or webhook protects the pinned count.",
        lambda d: d.driver in report.unheld_pins,
    )
    yield per_driver("unknown_machine_type", "1 if the machine type is in no table.", lambda d: d.unknown_type)
    yield per_driver("set_by_rule", "1 if a rule sets the limit.", lambda d: d.is_set_by_rule)
    foreign: Samples = {
        (decision.driver, kind): slots
        for decision in report.drivers
        for kind, slots in (decision.foreign_slots or {}).items()
    }
    yield gauge("foreign_slots", "Slots held by what Kubernetes did not attach.", ["driver", "kind"], foreign)


def _attach_metrics(state: AgentState, report: Report) -> Iterator[Metric]:
    failing: dict[tuple[str, ...], float] = {}
    for driver in {*state.attaches, *(decision.driver for decision in report.drivers)}:
        outcome = state.attaches.get(driver, AttachOutcome())
        failing |= {(driver, "full"): len(outcome.refused), (driver, "other"): outcome.failing}
    learned = by_label({driver: limit.volumes for driver, limit in report.learned_limits.items()})
    yield gauge("attaches_failing", "Volumes whose attach is refused or hangs.", ["driver", "cause"], failing)
    yield gauge("learned_slots", "The most volumes that the cloud's refusals have shown to fit.", ["driver"], learned)


def _agent_metrics(state: AgentState) -> Iterator[Metric]:
    durations = by_label(state.source_durations)
    writes = by_label({"node": state.node_writes, "csinode": state.csinode_writes})
    errors = by_label(state.api_errors)
    yield gauge("source_up", "1 if the source could be read.", ["source"], by_label(state.sources_up))
    yield gauge("source_duration_seconds", "How long the last read of the source took.", ["source"], durations)
    yield gauge("device_events_up", "1 if kernel device events arrive.", [], {(): state.has_device_events})
    yield gauge("observe_only", "1 if the agent enforces nothing.", [], {(): state.is_observe_only})
    yield counter("writes", "Changes that the agent made.", ["object"], writes)
    yield counter("api_errors", "Failed API requests, by HTTP status; 0 means no response.", ["code"], errors)
    yield counter(
        "unreadable_reports", "Corrupt or newer reports that were replaced.", [], {(): state.unreadable_reports}
    )
