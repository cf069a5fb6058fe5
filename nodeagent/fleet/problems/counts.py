"""Where the number that the scheduler believes is at odds with what the machine holds."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.text import plural
from nodeagent.findings import MachineLimit
from nodeagent.fleet.model.nodes import Node, Pool, labelled_pool_of
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.storage import Claim, StorageClass, disk_type_label
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem
from nodeagent.fleet.problems.remedies import node_problem
from nodeagent.fleet.problems.rules import RuledLimits
from nodeagent.fleet.scheduling.needs import Eligibility, needs_of
from nodeagent.fleet.scheduling.node_sets import NodeOrder, NodeSet
from nodeagent.limits.decision import Decision

# What a driver answers when nobody has told it the limit. Cinder's did so up to its release 1.31.
PLACEHOLDER_COUNTS = {names.CINDER: 256}


class DiskTypes:
    """A pool uses a disk type if such a volume is on one of its nodes, or if a pod with one waits and may go there."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._by_pool: dict[Pool, set[tuple[str, str]]] = defaultdict(set)  # Pairs of a CSI driver and a disk type.
        limited = {disk_type for machine in fleet.snapshot.machines.values() for disk_type in machine.by_disk_type}
        if classes := dict(_classes_by_volume(fleet.snapshot, limited)):
            for node, kinds in _classes_by_node(fleet, classes):
                self._by_pool[self._pool_of(node)] |= {(kind.driver, kind.disk_type_on(node.labels)) for kind in kinds}

    def lowest_limit(self, node: Node, driver: str) -> tuple[int, str] | None:
        """The fewest disks that the node holds of a type that its pool uses, with that type. None if none is lower."""
        machine = self._fleet.nodes[node.name].machine_for(driver)
        if machine is None or not machine.by_disk_type:
            return None
        in_use = self._by_pool.get(self._pool_of(node), set())
        limits = ((limit, name) for name, limit in machine.by_disk_type.items() if (driver, name) in in_use)
        return min(limits, default=None)

    def _pool_of(self, node: Node) -> Pool:
        return labelled_pool_of(node, self._fleet.snapshot.pool_label)


def _classes_by_volume(snapshot: Snapshot, disk_types: Container[str]) -> Iterator[tuple[Volume, StorageClass]]:
    """The volumes that may be of one of the disk types, each with its StorageClass."""
    classes = {
        name: storage_class
        for name, storage_class in snapshot.classes.items()
        if storage_class.disk_type in disk_types or storage_class.other_disk_type in disk_types
    }
    if not classes:
        return
    for key, claim in snapshot.claims.items():
        storage_class = classes.get(claim.storage_class or "")
        if storage_class and (volume := snapshot.storage.resolve(key, claim)):
            yield volume, _as_provisioned(snapshot, claim, storage_class)


def _as_provisioned(snapshot: Snapshot, claim: Claim, storage_class: StorageClass) -> StorageClass:
    """The class with only the disk type that it chose for this claim, where the volume's node affinity shows that."""
    if storage_class.other_disk_type and (bound := snapshot.volumes.get(claim.volume_name)):
        keys = {expression.key for term in bound.topology or () for expression in term}
        for disk_type in (storage_class.disk_type, storage_class.other_disk_type):
            if disk_type_label(disk_type) in keys:
                return replace(storage_class, disk_type=disk_type, other_disk_type="")
    return storage_class


def _classes_by_node(fleet: Fleet, classes: Mapping[Volume, StorageClass]) -> Iterator[tuple[Node, set[StorageClass]]]:
    """Each node with the classes of the volumes that it has, and then of those that may come to it."""
    for usage in fleet.nodes.values():
        yield usage.node, {classes[volume] for volume in (*usage.volumes, *usage.attachments) if volume in classes}

    waiting = [
        (pod, classes[volume]) for pod in fleet.waiting_pods for volume in fleet.volumes_of(pod) if volume in classes
    ]
    if not waiting:
        return
    nodes = NodeOrder(fleet)
    eligibility = Eligibility(fleet, nodes)
    eligible: dict[StorageClass, NodeSet] = defaultdict(int)
    for pod, storage_class in waiting:
        eligible[storage_class] |= eligibility.of(needs_of(fleet, pod))
    for storage_class, own in eligible.items():
        for usage in nodes.usages_in(own):
            yield usage.node, {storage_class}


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
        return node_problem(node, Kind.COUNT_MISSING, fact, driver, f"If the platform has one, set it {how}")

    def _against_table(self, node: Node, driver: str, count: int | None, machine: MachineLimit) -> Iterator[Problem]:
        least, has_agent = machine.with_every_interface, self._can_run_agent(node)
        believes = f"the scheduler believes {'that there is no limit' if count is None else count}"
        if count is None or count > machine.most:
            advice = "An agent corrects that" if has_agent else _without_agent(machine, machine.limit)
            fact = f"{believes}, but {node.machine_type} holds {machine.most} at most"
            yield node_problem(node, Kind.COUNT_TOO_HIGH, fact, driver, advice)
        elif machine.least is not None and count > least:
            fact = (
                f"{believes}, but each network interface that {node.machine_type} gains takes a slot, down to {least}"
            )
            if has_agent:
                advice = "An agent follows them, and a rule keeps room for them all"
                yield node_problem(node, Kind.COUNT_AT_RISK, fact, driver, advice, ("reserveInterfaces", "max"))
            else:
                yield node_problem(node, Kind.COUNT_AT_RISK, fact, driver, _without_agent(machine, least))
        elif count < least:
            slots, setting = self._within_disk_types(node, driver, least)
            if count >= slots:
                return
            fact = f"{believes}, but {node.machine_type} holds {slots} or more, unless disks were attached by hand"
            if has_agent:
                yield node_problem(node, Kind.SLOTS_STRANDED, fact, driver, rule=setting)
            else:
                yield node_problem(node, Kind.SLOTS_STRANDED, fact, driver, _without_agent(machine, slots))

    def _stranded_by_report(self, node: Node, decision: Decision) -> Iterator[Problem]:
        answer = decision.discovered or decision.limit or 0
        slots, setting = self._within_disk_types(node, decision.driver, answer + decision.stranded)
        if slots > answer:
            message = f"the machine has {plural(slots - answer, 'slot')} more than the CSI driver says"
            yield node_problem(node, Kind.SLOTS_STRANDED, message, decision.driver, rule=setting)

    def _within_disk_types(self, node: Node, driver: str, slots: int) -> tuple[int, tuple[str, int | str]]:
        """How many of the machine's slots the disk types in use can fill, and the rule's field that gives them."""
        lowest = self._disk_types.lowest_limit(node, driver)
        if lowest is None or lowest[0] >= slots:
            return slots, ("source", "host")
        return lowest[0], ("limit", lowest[0])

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
            yield node_problem(node, Kind.LIMIT_DEPENDS_ON_DISK_TYPE, fact, driver, _without_agent(machine, lower))
        elif not self._is_settled(node, driver, lower):
            advice = f"Where disks are also attached by hand, write `slots: {lower + 1}` in place of the rule's `limit`"
            yield node_problem(node, Kind.LIMIT_DEPENDS_ON_DISK_TYPE, fact, driver, advice, ("limit", lower))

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
