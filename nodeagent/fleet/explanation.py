"""What `explain` shows of one node."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nodeagent.base.objects import Json
from nodeagent.findings import Device, Finding, RuleSet
from nodeagent.fleet.snapshot import Snapshot
from nodeagent.fleet.usage import Fleet, NodeUsage
from nodeagent.limits.decision import Decision
from nodeagent.limits.inputs import findings_in
from nodeagent.limits.overrides import read_keys
from nodeagent.limits.report import Report
from nodeagent.limits.volumes import ListedHandles
from nodeagent.rules.rule import NodeIdentity, Setting, settings_for

FOREIGN, KUBERNETES, NO_SLOT, UNKNOWN = "foreign", "kubernetes", "takes no slot", "unknown"


@dataclass(frozen=True)
class Activity:
    mounts: tuple[str, ...]
    read_bytes: int | None
    written_bytes: int | None


@dataclass(frozen=True)
class Attached:
    kind: str
    name: str
    id: str
    owner: str
    pods: tuple[str, ...] = ()
    activity: Activity | None = None


@dataclass(frozen=True)
class DriverView:
    decision: Decision
    devices: tuple[Attached, ...]
    used: int | None = None
    count: int | None = None  # In the CSINode.


@dataclass(frozen=True)
class Explanation:
    node: str
    machine_type: str
    drivers: tuple[DriverView, ...]
    problems: Mapping[str, str]
    notes: tuple[str, ...] = ()


def devices_of(driver: str, findings: Sequence[Finding]) -> Iterator[Device]:
    return (device for finding in findings if finding.driver == driver for device in finding.devices)


def explain_node(snapshot: Snapshot, report: Report) -> Explanation:
    """The snapshot is of one node."""
    (usage,) = Fleet(snapshot).nodes.values()
    live_rules = _live_rules(snapshot.config_maps, usage.node.identity)
    drivers = []
    for decision in report.drivers:
        driver = decision.driver
        foreign = devices_of(driver, findings_in(report.inputs))
        view = DriverView(
            decision=replace(decision, rules=tuple(live_rules.get(rule, rule) for rule in decision.rules)),
            devices=(
                *(Attached(d.kind, d.name, d.id, FOREIGN) for d in foreign),
                *_pod_volumes(usage, driver, snapshot),
            ),
            used=None if snapshot.pods is None else usage.used(driver),
            count=usage.csinode.counts.get(driver),
        )
        drivers.append(view)
    notes = tuple(f"Not read: {what}: {cause}" for what, cause in snapshot.unread.items())
    return Explanation(usage.node.name, report.machine_type, tuple(drivers), report.problems, notes)


def _pod_volumes(usage: NodeUsage, driver: str, snapshot: Snapshot) -> Iterator[Attached]:
    users = {} if snapshot.pods is None else usage.users.get(driver, {})
    for handle in sorted(usage.node.listed.get(driver, ListedHandles()).attached.union(users)):
        yield Attached("disk", "", handle, KUBERNETES, tuple(pod.key for pod in users.get(handle, ())))


def _live_rules(config_maps: Iterable[Json], node: NodeIdentity) -> dict[Setting, Setting]:
    """Each setting with its position of today: the agent does not write the report when a rule only moves."""
    return {
        setting: setting
        for name, reading in read_keys(config_maps)
        if isinstance(reading, RuleSet)
        for setting in settings_for(node, name, reading.key, reading.rules)
    }
