"""Where the number that the scheduler believes is at odds with what the machine holds."""

from collections.abc import Iterator

from nodeagent.base import names
from nodeagent.base.text import plural
from nodeagent.findings import MachineLimit
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.disk_types import DiskTypes
from nodeagent.fleet.problems.kinds import Kind, Problem
from nodeagent.fleet.problems.remedies import node_problem
from nodeagent.fleet.problems.rules import RuledLimits
from nodeagent.limits.decision import Decision

# What a driver answers when nobody has told it the limit. Cinder's did so up to its release 1.31.
PLACEHOLDER_COUNTS = {names.CINDER: 256}


class CountProblems:
    """Judges each node's counts. Only an agent applies a rule, so a node that can run no agent is offered none."""

    def __init__(self, fleet: Fleet, ruled: RuledLimits, allows_agents: bool) -> None:
        self._fleet = fleet
        self._ruled = ruled
        self._allows_agents = allows_agents
        self._disk_types = DiskTypes(fleet)

    def of(self, usage: NodeUsage) -> Iterator[Problem]:
        fleet, node = self._fleet, usage.node
        for driver in sorted(usage.csinode.counts):
            count, machine = usage.limit(driver).believed, usage.machine_for(driver)
            if machine and not node.has_report:  # An agent has measured what a table can only bound.
                yield from self._against_table(node, driver, count, machine)
            elif count is None and usage.limit(driver).published is None and fleet.needs_attach(driver):
                yield self._missing(node, driver, "attaches volumes but gives no count, so the scheduler sees no limit")
            elif _is_placeholder(usage, driver, count):
                fact = f"gives {count}, which is only the driver's default, so the scheduler sees no real limit"
                yield self._missing(node, driver, fact)
            if machine:
                yield from self._against_disk_types(usage, driver, machine)
        for decision in node.decisions.values():
            if decision.stranded and decision.driver in usage.drivers:
                yield from self._stranded_by_report(node, decision)

    def _can_run_agent(self, node: Node) -> bool:
        return self._allows_agents and node.expects_agent

    def _missing(self, node: Node, driver: str, fact: str) -> Problem:
        how = "with a rule's `limit`" if self._can_run_agent(node) else "in the CSI driver's own settings"
        return node_problem(node, Kind.COUNT_MISSING, f"{fact}. If the platform has one, set it {how}", driver)

    def _against_table(self, node: Node, driver: str, count: int | None, machine: MachineLimit) -> Iterator[Problem]:
        least, has_agent = machine.with_every_interface, self._can_run_agent(node)
        believes = f"the scheduler believes {'that there is no limit' if count is None else count}"
        if count is None or count > machine.most:
            remedy = "An agent corrects that" if has_agent else _without_agent(machine, machine.limit)
            message = f"{believes}, but {node.machine_type} holds {machine.most} at most. {remedy}"
            yield node_problem(node, Kind.COUNT_TOO_HIGH, message, driver)
        elif machine.least is not None and count > least:
            fact = (
                f"{believes}, but each network interface that {node.machine_type} gains takes a slot, down to {least}"
            )
            if has_agent:
                message = f"{fact}. An agent follows them, and a rule keeps room for them all"
                yield node_problem(node, Kind.COUNT_AT_RISK, message, driver, "reserveInterfaces: max")
            else:
                yield node_problem(node, Kind.COUNT_AT_RISK, f"{fact}. {_without_agent(machine, least)}", driver)
        elif count < least:
            slots, setting = self._within_disk_types(node, driver, least)
            if count >= slots:
                return
            fact = f"{believes}, but {node.machine_type} holds {slots} or more, unless disks were attached by hand"
            if has_agent:
                yield node_problem(node, Kind.SLOTS_STRANDED, fact, driver, setting)
            else:
                yield node_problem(node, Kind.SLOTS_STRANDED, f"{fact}. {_without_agent(machine, slots)}", driver)

    def _stranded_by_report(self, node: Node, decision: Decision) -> Iterator[Problem]:
        answer = decision.discovered or decision.limit or 0
        slots, setting = self._within_disk_types(node, decision.driver, answer + decision.stranded)
        if slots > answer:
            message = f"the machine has {plural(slots - answer, 'slot')} more than the CSI driver says"
            yield node_problem(node, Kind.SLOTS_STRANDED, message, decision.driver, setting)

    def _within_disk_types(self, node: Node, driver: str, slots: int) -> tuple[int, str]:
        """How many of the machine's slots the disk types in use can fill, and the rule's field that gives them."""
        lowest = self._disk_types.lowest_limit(node, driver)
        if lowest is None or lowest[0] >= slots:
            return slots, "source: host"
        return lowest[0], f"limit: {lowest[0]}"

    def _against_disk_types(self, usage: NodeUsage, driver: str, machine: MachineLimit) -> Iterator[Problem]:
        node, limit = usage.node, usage.limit(driver).published
        lowest = self._disk_types.lowest_limit(node, driver)
        if lowest is None:
            return
        lower, disk_type = lowest
        if limit is not None and limit <= lower:
            return
        fact = f"its pool uses the disk type {disk_type}, of which {node.machine_type} holds only {lower}"
        if not self._can_run_agent(node):
            yield node_problem(
                node, Kind.LIMIT_DEPENDS_ON_DISK_TYPE, f"{fact}. {_without_agent(machine, lower)}", driver
            )
        elif not self._is_settled(node, driver, lower):
            message = (
                f"{fact}. Where disks are also attached by hand, "
                f"write `slots: {lower + 1}` in place of the rule's `limit`"
            )
            yield node_problem(node, Kind.LIMIT_DEPENDS_ON_DISK_TYPE, message, driver, f"limit: {lower}")

    def _is_settled(self, node: Node, driver: str, lower: int) -> bool:
        """Whether an admin has chosen the node's limit, or has written a rule that is low enough."""
        if driver in node.decisions and node.decisions[driver].is_set_by_rule:
            return True
        ruled = self._ruled.of(node, driver)
        return ruled is not None and (ruled <= lower or self._ruled.is_final(node, driver))


def _without_agent(machine: MachineLimit, limit: int) -> str:
    setting = machine.driver_setting or "the CSI driver's own settings"
    return f"No agent can run on this node. Where you manage the CSI driver, set its limit to {limit} with {setting}"


def _is_placeholder(usage: NodeUsage, driver: str, count: int | None) -> bool:
    decision = usage.node.decisions.get(driver)
    if count is None or (decision and decision.is_set_by_rule):
        return False
    return count == usage.limit(driver).published == PLACEHOLDER_COUNTS.get(driver)
