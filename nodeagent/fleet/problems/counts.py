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
from nodeagent.fleet.problems.nodes import is_nearly_full
from nodeagent.fleet.problems.problem import Problem, Remedy
from nodeagent.fleet.problems.remedies import has_agents, node_problem, start_agent
from nodeagent.fleet.problems.rules import RuledLimits
from nodeagent.fleet.problems.turnover import awaits_agent, is_coming_or_going
from nodeagent.fleet.scheduling.needs import Eligibility, needs_of
from nodeagent.fleet.scheduling.node_sets import NodeOrder, NodeSet
from nodeagent.rules.attach_errors import well_known_drivers

# What a driver answers when nobody has told it the limit. Cinder's did so up to its release 1.31.
PLACEHOLDER_COUNTS = {names.CINDER: 256}
NEAR = 2  # Slots.

_INSTALL = Remedy(
    "Install volume-limits, whose agent keeps the CSINode count right. To get the chart's values, run",
    ("volume-limits audit -o values",),
)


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
        node = usage.node
        if is_coming_or_going(self._fleet, usage):
            return
        is_unmeasured = _is_unmeasured(self._fleet, usage)
        for driver in sorted(usage.csinode.counts):
            machine = usage.machine_for(driver)
            if machine and is_unmeasured:
                yield from self._against_table(usage, driver, machine)
            elif node.has_report or is_unmeasured:
                yield from self._missing(usage, driver)
            if machine:
                yield from self._against_disk_types(usage, driver, machine)
        for driver, decision in node.decisions.items():
            if decision.stranded and driver in usage.drivers:
                answer = decision.discovered or decision.limit or 0
                yield from self._stranded(usage, driver, answer, answer + decision.stranded)

    def _can_run_agent(self, node: Node) -> bool:
        return self._allows_agents and node.expects_agent

    def _get_agent(self, usage: NodeUsage) -> Remedy:
        return start_agent(self._fleet, usage) if has_agents(self._fleet) else _INSTALL

    def _add_rule(self, advice: str) -> Remedy:
        """`advice` asks for an override rule."""
        return Remedy(advice if has_agents(self._fleet) else f"{advice}. Rules need volume-limits to be installed")

    def _missing(self, usage: NodeUsage, driver: str) -> Iterator[Problem]:
        limit = usage.limit(driver)
        if limit.believed is None and limit.published is None and has_known_limit(self._fleet, driver):
            cause = f"{driver} reports no limit, so the scheduler may give the node more volumes than can be attached"
        elif _is_placeholder(usage, driver, limit.believed):
            cause = f"{driver} reports its default of {limit.believed}, which is not the platform's real limit"
        else:
            return
        if self._can_run_agent(usage.node):
            remedy = self._add_rule("Set the platform's limit in the CSI driver's settings, or with an override rule")
        else:
            remedy = Remedy("Set the platform's limit in the CSI driver's settings")
        yield node_problem(usage.node, Kind.COUNT_MISSING, f"The CSI driver {cause}", remedy, driver)

    def _against_table(self, usage: NodeUsage, driver: str, machine: MachineLimit) -> Iterator[Problem]:
        node, count, least = usage.node, usage.limit(driver).believed, machine.with_every_interface
        can_run_agent = self._can_run_agent(node)
        allows = f"The scheduler allows {'any number of' if count is None else count} volumes of {driver}"
        if count is None or count > machine.most:
            cause = f"{allows}, but {node.machine_type} holds {machine.most} at most"
            remedy = self._get_agent(usage) if can_run_agent else _without_agent(machine, machine.limit)
            yield node_problem(node, Kind.COUNT_TOO_HIGH, cause, remedy, driver)
        elif _may_lose_slots(usage, driver) and _is_near_the_least(usage, driver):
            cause = f"{allows}, but {node.machine_type} holds only {least} once it has all its network interfaces"
            remedy, rule = _without_agent(machine, least), None
            if can_run_agent:
                afterwards = (
                    f"Once no such node uses more than {least} slots, an override rule can keep room for interfaces"
                )
                remedy, rule = replace(self._get_agent(usage), afterwards=afterwards), ("reserveInterfaces", "max")
            yield node_problem(node, Kind.COUNT_AT_RISK, cause, remedy, driver, rule, _use_of(usage, driver))
        elif count < least:
            yield from self._stranded(usage, driver, count, least)

    def _stranded(self, usage: NodeUsage, driver: str, count: int, holds: int) -> Iterator[Problem]:
        """The warning for a node that is nearly full, though the machine `holds` more than `count` volumes."""
        node, machine = usage.node, usage.machine_for(driver)
        slots, setting = self._within_disk_types(node, driver, holds)
        if slots <= count or not is_nearly_full(usage, driver):
            return
        cause = (
            f"The node is nearly full with a limit of {count} for {driver}, but the machine has room for "
            f"{plural(slots - count, 'more volume')}. The low limit may be deliberate"
        )
        if not node.has_report:
            cause += ", as where disks are attached outside Kubernetes"
        if machine and not self._can_run_agent(node):
            remedy, rule = _without_agent(machine, slots), None
        else:
            remedy, rule = self._add_rule("To use those slots, add an override rule"), setting
        yield node_problem(node, Kind.SLOTS_STRANDED, cause, remedy, driver, rule, _use_of(usage, driver))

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
        kind = Kind.LIMIT_DEPENDS_ON_DISK_TYPE
        cause = (
            f"The node's pool uses the disk type {disk_type}. {node.machine_type} holds only {lower} such volumes, "
            "which is fewer than the scheduler allows"
        )
        if not self._can_run_agent(node):
            yield node_problem(node, kind, cause, _without_agent(machine, lower), driver)
        elif not self._is_settled(node, driver, lower):
            advice = (
                "Add an override rule. If disks are also attached outside Kubernetes, write "
                f"`slots: {lower + 1}` in place of the rule's `limit`"
            )
            yield node_problem(node, kind, cause, self._add_rule(advice), driver, ("limit", lower))

    def _is_settled(self, node: Node, driver: str, lower: int) -> bool:
        """Whether an admin has chosen the node's limit, or has written a rule that is low enough."""
        if driver in node.decisions and node.decisions[driver].is_set_by_rule:
            return True
        ruled = self._ruled.of(node, driver)
        return ruled is not None and (ruled <= lower or self._ruled.is_final(node, driver))


def has_known_limit(fleet: Fleet, driver: str) -> bool:
    """Whether the CSI driver's platform is known to refuse volumes on a full node, to us or to the admin."""
    is_added = any(file.refusals.get(driver) for file in fleet.snapshot.refusals.added)
    return is_added or driver in well_known_drivers()


def has_room_for_interfaces(fleet: Fleet, usage: NodeUsage, driver: str) -> bool:
    """Whether network interfaces could take slots that the scheduler counts on, while the node's use is far below."""
    if not _may_lose_slots(usage, driver) or _is_near_the_least(usage, driver):
        return False
    return _is_unmeasured(fleet, usage) and not is_coming_or_going(fleet, usage)


def _is_unmeasured(fleet: Fleet, usage: NodeUsage) -> bool:
    """Whether no agent has reported on the node, or is about to. An agent measures what a table can only bound."""
    return not usage.node.has_report and not awaits_agent(fleet, usage)


def _may_lose_slots(usage: NodeUsage, driver: str) -> bool:
    """Whether the CSINode count is right only until the node gains network interfaces."""
    machine, count = usage.machine_for(driver), usage.limit(driver).believed
    if machine is None or machine.least is None or count is None:
        return False
    return machine.least < count <= machine.most


def _is_near_the_least(usage: NodeUsage, driver: str) -> bool:
    machine = usage.machine_for(driver)
    return machine is not None and usage.used(driver) >= machine.with_every_interface - NEAR


def _use_of(usage: NodeUsage, driver: str) -> str:
    return f"The node uses {plural(usage.used(driver), 'slot')}"


def _without_agent(machine: MachineLimit, limit: int) -> Remedy:
    setting = machine.driver_setting or "the CSI driver's own settings"
    return Remedy(
        f"No agent can run on the node. If you manage the CSI driver, set its limit to {limit} with {setting}"
    )


def _is_placeholder(usage: NodeUsage, driver: str, count: int | None) -> bool:
    decision = usage.node.decisions.get(driver)
    if count is None or (decision and decision.is_set_by_rule):
        return False
    return count == usage.limit(driver).published == PLACEHOLDER_COUNTS.get(driver)
