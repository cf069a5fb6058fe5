"""What a snapshot keeps of a Node and of a CSINode."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, labels_of, last_written, name_of, ready_status
from nodeagent.findings import Finding
from nodeagent.fleet.model.selectors import Taint, shared
from nodeagent.limits.answers import answers_in
from nodeagent.limits.ceiling import Ceiling
from nodeagent.limits.csinode import counts_of, pinned_drivers
from nodeagent.limits.decision import Decision
from nodeagent.limits.inputs import findings_in
from nodeagent.limits.report_format import UnreadableReportError, read_report
from nodeagent.limits.volumes import ListedHandles, listed_volumes
from nodeagent.rules.rule import NodeIdentity


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    machine_type: str = ""
    is_cordoned: bool = False
    is_unready: bool = False
    taints: tuple[Taint, ...] = ()
    listed: Mapping[str, ListedHandles] = field(default_factory=dict)  # By CSI driver.
    attached_changed_at: float = 0  # When the list of attached volumes was last written. 0 is unknown.
    # The rest is from the agent's report.
    decisions: Mapping[str, Decision] = field(default_factory=dict)
    ceilings: Mapping[str, Ceiling] = field(default_factory=dict)
    answers: Mapping[str, int | None] = field(default_factory=dict)  # The CSI drivers' own limits.
    failing_sources: Mapping[str, str] = field(default_factory=dict)
    unheld_pins: tuple[str, ...] = ()
    root_disks: frozenset[str] = frozenset()  # The CSI drivers whose foreign slots include the root disk's.
    report_problem: str | None = None

    @property
    def zone(self) -> str | None:
        return self.labels.get(names.ZONE_LABEL)

    @property
    def is_windows(self) -> bool:
        return self.labels.get(names.OS_LABEL) == "windows"

    @property
    def is_virtual(self) -> bool:
        """Fargate's and virtual-kubelet's nodes run no DaemonSet."""
        return self.labels.get(names.EKS_COMPUTE_LABEL) == "fargate" or self.labels.get("type") == "virtual-kubelet"

    @property
    def expects_agent(self) -> bool:
        return not self.is_windows and not self.is_virtual

    @property
    def has_report(self) -> bool:
        return self.report_problem is None

    def has_taint(self, key: str) -> bool:
        return any(taint.key == key for taint in self.taints)

    @property
    def identity(self) -> NodeIdentity:
        return NodeIdentity(self.name, self.labels, self.machine_type)


@dataclass(frozen=True, slots=True)
class CsiNode:
    counts: Mapping[str, int | None] = field(default_factory=dict)  # Of the registered drivers.
    pinned_drivers: frozenset[str] = frozenset()


class CsiDriverSpec(NamedTuple):
    needs_attach: bool
    has_update_period: bool


def read_csidriver(csidriver: Json) -> CsiDriverSpec:
    spec = csidriver.get("spec") or {}
    return CsiDriverSpec(spec.get("attachRequired") is not False, bool(spec.get("nodeAllocatableUpdatePeriodSeconds")))


def read_node(node: Json) -> Node:
    labels, taints = labels_of(node), dig(node, "spec", "taints") or ()
    bare = Node(
        name=name_of(node),
        labels=labels,
        machine_type=labels.get(names.INSTANCE_TYPE_LABEL, ""),
        is_cordoned=bool(dig(node, "spec", "unschedulable")),
        is_unready=ready_status(node) in ("False", "Unknown"),
        taints=tuple(Taint(taint["key"], taint.get("value", ""), taint["effect"]) for taint in taints),
        listed=listed_volumes(node),
        attached_changed_at=last_written(node, "status", "volumesAttached"),
    )
    try:
        report = read_report(node)
    except UnreadableReportError as error:
        return replace(bare, report_problem=str(error))
    if report is None:
        return replace(bare, report_problem="no agent has written a report")
    return replace(
        bare,
        machine_type=report.machine_type,
        decisions={decision.driver: decision for decision in report.drivers},
        ceilings=report.ceilings,
        answers={driver: answer.slots for driver, answer in answers_in(report.findings).items()},
        failing_sources=report.problems,
        unheld_pins=report.unheld_pins,
        root_disks=shared(
            frozenset(finding.driver for finding in findings_in(report.inputs) if _subtracts_root(finding))
        ),
    )


def _subtracts_root(finding: Finding) -> bool:
    return finding.includes_root and not finding.included_disks


def read_csinode(csinode: Json) -> CsiNode:
    return CsiNode(counts_of(csinode), frozenset(pinned_drivers(csinode)))
