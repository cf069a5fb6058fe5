"""Where the number that the scheduler believes is at odds with the table of machine types. This needs no agent."""

from collections.abc import Container, Iterator

from nodeagent.base import names
from nodeagent.findings import MachineLimit
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.kinds import Kind, Problem
from nodeagent.fleet.problems.remedies import node_problem

# What a driver answers when nobody has told it the limit. Cinder's did so up to its release 1.31.
PLACEHOLDER_COUNTS = {names.CINDER: 256}


def disk_types_in_use(snapshot: Snapshot) -> set[tuple[str, str]]:
    """The disk types in use, as pairs of a CSI driver and a StorageClass's `type`.

    Where claims cannot be read, every class may be in use.
    """
    used = snapshot.classes if snapshot.pods is None else {claim.storage_class for claim in snapshot.claims.values()}
    return {(each.driver, each.disk_type) for name, each in snapshot.classes.items() if name in used}


def count_problems(fleet: Fleet, usage: NodeUsage, disk_types: Container[tuple[str, str]]) -> Iterator[Problem]:
    node = usage.node
    for driver in sorted(usage.csinode.counts):
        count, machine = fleet.believed_limit(usage, driver), fleet.machine_of(node, driver)
        if machine and not node.has_report:  # An agent has measured what a table can only bound.
            yield from _against_table(node, driver, count, machine)
        elif count is None and usage.limit(driver) is None and fleet.needs_attach(driver):
            message = (
                "attaches volumes but gives no count, so the scheduler sees no limit. "
                "If the platform has one, set it with a rule's `limit`"
            )
            yield node_problem(node, Kind.COUNT_MISSING, message, driver)
        elif _is_placeholder(usage, driver, count):
            message = (
                f"gives {count}, which is only the driver's default, so the scheduler sees no real limit. "
                "If the platform has one, set it with a rule's `limit`"
            )
            yield node_problem(node, Kind.COUNT_MISSING, message, driver)
        if machine:
            yield from _against_disk_types(usage, driver, machine, disk_types)


def _is_placeholder(usage: NodeUsage, driver: str, count: int | None) -> bool:
    decision = usage.node.decisions.get(driver)
    if count is None or (decision and decision.is_set_by_rule):
        return False
    return count == usage.limit(driver) == PLACEHOLDER_COUNTS.get(driver)


def _against_table(node: Node, driver: str, count: int | None, machine: MachineLimit) -> Iterator[Problem]:
    least = machine.with_every_interface
    believes = f"the scheduler believes {'that there is no limit' if count is None else count}"
    if count is None or count > machine.limit:
        message = f"{believes}, but {node.machine_type} holds {machine.limit} at most. An agent corrects that"
        yield node_problem(node, Kind.COUNT_TOO_HIGH, message, driver)
    elif count > least:
        message = (
            f"{believes}, but each network interface that {node.machine_type} gains takes a slot, down to {least}. "
            "An agent follows them, and a rule keeps room for them all"
        )
        yield node_problem(node, Kind.COUNT_AT_RISK, message, driver, "reserveInterfaces: max")
    elif count < least:
        message = f"{believes}, but {node.machine_type} holds {least} or more, unless disks were attached by hand"
        yield node_problem(node, Kind.SLOTS_STRANDED, message, driver, "source: host")


def _against_disk_types(
    usage: NodeUsage, driver: str, machine: MachineLimit, in_use: Container[tuple[str, str]]
) -> Iterator[Problem]:
    node, limit = usage.node, usage.limit(driver)
    if driver in node.decisions and node.decisions[driver].is_set_by_rule:  # An admin has settled it.
        return
    for disk_type, lower in machine.by_disk_type.items():
        if (driver, disk_type) in in_use and (limit is None or lower < limit):
            message = (
                f"claims use the disk type {disk_type}, of which {node.machine_type} holds only {lower}. "
                f"Where disks are also attached by hand, write `slots: {lower + 1}` in place of the rule's `limit`"
            )
            yield node_problem(node, Kind.LIMIT_DEPENDS_ON_DISK_TYPE, message, driver, f"limit: {lower}")
