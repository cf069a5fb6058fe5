"""What `explain` shows of one node."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec import to_builtins
from msgspec.structs import replace

from nodeagent.base.gaps import NEEDED_FOR_USE, one_for_each_cause
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.findings import Device, Finding, RuleSet
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Volume, comparable_handle
from nodeagent.limits.decision import Decision, Opinion, Step
from nodeagent.limits.inputs import findings_in, read_keys
from nodeagent.limits.report import Report
from nodeagent.limits.volumes import ListedHandles
from nodeagent.rules.rule import NodeIdentity, Setting, settings_for

FOREIGN, KUBERNETES, NO_SLOT, UNKNOWN = "foreign", "kubernetes", "takes no slot", "unknown"
ROOT, PRIMARY = "root", "primary"  # The machine's own disk and interface.
CSINODE, TABLE = "csinode", "table"  # The sources of a limit where no agent has reported.
NO_REPORT = (
    "No volume-limits agent has reported on this node, so disks and network interfaces that were attached outside "
    "Kubernetes are not counted."
)


class Activity(Record):
    mounts: tuple[str, ...]
    read_bytes: int | None
    written_bytes: int | None


class Attached(Record):
    kind: str
    name: str
    id: str
    owner: str
    pods: tuple[str, ...] = ()
    state: str | None = None  # Only for a volume that Kubernetes attached.
    activity: Activity | None = None


class DriverView(Record):
    decision: Decision
    devices: tuple[Attached, ...]
    used: int | None = None
    count: int | None = None  # In the CSINode.

    def document(self) -> Json:
        """The CSI driver's part of the explanation, as plain data.

        Scripts rely on these fields, so each is named here, and none comes from a Decision unseen.
        """
        decision, verdict = self.decision, self.decision.enforcement
        return {
            "driver": decision.driver,
            "limit": decision.limit,
            "capacityBytes": decision.capacity_bytes,
            "opinions": [
                {
                    "source": opinion.source,
                    "origin": opinion.origin,
                    "limit": opinion.limit,
                    "steps": _steps(opinion.steps),
                }
                for opinion in decision.opinions
            ],
            "chosen": decision.chosen,
            "steps": _steps(decision.steps),
            "rules": [_rule(rule) for rule in decision.rules],
            "foreignSlots": decision.foreign_slots,
            "stranded": decision.stranded,
            "learned": decision.learned,
            "unknownType": decision.unknown_type,
            "warnings": decision.warnings,
            "notes": decision.notes,
            "enforcement": verdict
            and {"enforced": verdict.enforced, "reason": verdict.reason, "message": verdict.message},
            "devices": to_builtins(self.devices),
            "used": self.used,
            "count": self.count,
        }


def _steps(steps: Iterable[Step]) -> list[Json]:
    return [{"amount": step.amount, "text": step.text} for step in steps]


def _rule(rule: Setting) -> Json:
    place = {"configMap": rule.config_map, "key": rule.key, "position": rule.position}
    return {"driver": rule.driver, "field": rule.field, "value": rule.value, **place}


class Explanation(Record):
    node: str  # Empty for a host whose name is not known.
    machine_type: str
    drivers: tuple[DriverView, ...]
    problems: Mapping[str, str]
    notes: tuple[str, ...] = ()
    # For writing a signature, by its own field names. Only the host itself shows them.
    dmi: Mapping[str, str] = {}
    unclaimed_disks: tuple[Mapping[str, str], ...] = ()

    def document(self) -> Json:
        return {
            "node": self.node,
            "machineType": self.machine_type,
            "drivers": [view.document() for view in self.drivers],
            "problems": dict(self.problems),
            "notes": self.notes,
            "dmi": self.dmi,
            "unclaimedDisks": self.unclaimed_disks,
        }


def with_owners(finding: Finding, owner_of: Callable[[Device], str]) -> Iterator[Attached]:
    """The finding's devices. The first foreign interface is the machine's own, and so is a first disk that is root."""
    unclaimed = {"interface": PRIMARY}
    if finding.includes_root:
        unclaimed["disk"] = ROOT
    for device in finding.devices:
        owner = owner_of(device)
        yield Attached(
            device.kind, device.name, device.id, unclaimed.pop(device.kind, owner) if owner == FOREIGN else owner
        )


def explain_node(snapshot: Snapshot, report: Report | None) -> Explanation:
    """Explains the snapshot's only node. With no report, its CSINode and the table of machine types give the limits."""
    fleet = Fleet(snapshot)
    (usage,) = fleet.nodes.values()
    notes = [f"Not read: {gap.subject}: {gap.cause}" for gap in one_for_each_cause(snapshot.gaps_in(*NEEDED_FOR_USE))]
    if report is None:
        report = Report(drivers=tuple(_decisions_without_agent(fleet, usage)))
        notes.append(NO_REPORT)
    live_rules = _live_rules(snapshot.config_maps, usage.node.identity)
    drivers = []
    for decision in report.drivers:
        driver = decision.driver
        findings = [finding for finding in findings_in(report.inputs) if finding.driver == driver]
        foreign = (device for finding in findings for device in with_owners(finding, lambda _: FOREIGN))
        view = DriverView(
            decision=replace(decision, rules=tuple(live_rules.get(rule, rule) for rule in decision.rules)),
            devices=(*foreign, *_pod_volumes(fleet, usage, driver)),
            used=None if snapshot.pods is None else usage.used(driver),
            count=usage.csinode.counts.get(driver),
        )
        drivers.append(view)
    return Explanation(usage.node.name, usage.node.machine_type, tuple(drivers), report.problems, tuple(notes))


def _decisions_without_agent(fleet: Fleet, usage: NodeUsage) -> Iterator[Decision]:
    """Leaves out the CSI drivers that neither attach volumes nor have a count."""
    counts = usage.csinode.counts
    for driver in sorted({*usage.drivers, *usage.users}):
        if counts.get(driver) is None and not fleet.needs_attach(driver):
            continue
        limit, machine, machine_type = usage.limit(driver), usage.machine_for(driver), usage.node.machine_type
        count, notes, warnings = limit.believed, [], []
        steps = () if count is None else (Step(count, "the CSINode count, which the scheduler obeys"),)
        opinions = [Opinion(CSINODE, "csi", count, steps)] if usage.csinode.is_known else []
        if machine:
            step = Step(machine.most, f"the most that {machine_type} holds, by the table of machine types")
            opinions.append(Opinion(TABLE, "host", machine.most, (step,)))
        if machine and machine.least is not None:
            notes.append(f"{machine_type} holds only {machine.least} once it has all its network interfaces")
        if usage.lacks_driver(driver):
            warnings.append("the CSI driver is not registered on this node")
        elif limit.is_capped_by_table and usage.csinode.is_known:
            warnings.append("the scheduler allows more volumes than the machine holds")
        chosen = None if limit.volumes is None else TABLE if limit.is_capped_by_table else CSINODE
        yield Decision(
            driver, limit.volumes, opinions=tuple(opinions), chosen=chosen, warnings=tuple(warnings), notes=tuple(notes)
        )


def _pod_volumes(fleet: Fleet, usage: NodeUsage, driver: str) -> Iterator[Attached]:
    attached = set(map(comparable_handle, usage.node.listed.get(driver, ListedHandles()).attached))
    if fleet.snapshot.pods is None:
        yield from (Attached("disk", "", handle, KUBERNETES, state="attached") for handle in sorted(attached))
        return
    users = usage.users.get(driver, {})
    known = {*users, *(volume.handle for volume in usage.attachments if volume.driver == driver)}
    for handle in sorted(known | (attached - set(map(comparable_handle, known)))):
        state = volume_state(fleet, usage, Volume(driver, handle))
        yield Attached("disk", "", handle, KUBERNETES, tuple(pod.key for pod in users.get(handle, ())), state=state)


def volume_state(fleet: Fleet, usage: NodeUsage, volume: Volume) -> str:
    attachment = fleet.attachment_of(usage, volume)
    if attachment and attachment.is_deleted:
        return "detaching"
    if not usage.is_shared(volume):
        return "leftover"
    if attachment is None:
        if usage.node.lists_as_attached(volume):
            return "attached"
        if not fleet.needs_attach(volume.driver):
            return "needs no attach"
        # An in-tree volume has no VolumeAttachment, and the Node lists it under another name.
        return "attached" if any(not pod.is_starting for pod in usage.pods_with(volume)) else "waiting"
    if attachment.is_attached:
        return "attached"
    if attachment.error is None:
        return "attaching"
    return "refused" if fleet.refusal_of(usage, attachment) else "failing"


def _live_rules(config_maps: Iterable[Json], node: NodeIdentity) -> dict[Setting, Setting]:
    """Each setting with its position of today: the agent does not write the report when a rule only moves."""
    return {
        setting: setting
        for name, reading in read_keys(config_maps)
        if isinstance(reading, RuleSet)
        for setting in settings_for(node, name, reading.key, reading.rules)
    }
