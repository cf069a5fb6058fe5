"""What the scheduler believes beside what the tables allow, by machine type and zone."""

from collections import defaultdict
from collections.abc import Iterable

from nodeagent.base.values import value
from nodeagent.fleet.model.usage import Fleet, NodeUsage

BLIND_SPOTS = (
    "disks that were attached outside Kubernetes",
    "how many network interfaces a node has now",
    "the limit of a machine type that is in no table",
)


@value
class Comparison:
    driver: str
    machine_type: str
    zone: str
    count: int | None  # What the scheduler believes. None is no limit.
    nodes: int
    most_used: int
    table_least: int | None  # With every network interface.
    table_most: int | None


def compare(fleet: Fleet, nodes: Iterable[NodeUsage]) -> list[Comparison]:
    """Nodes that differ in their count get a line each. A driver with neither a count nor an attach gets none."""
    alike = defaultdict(list)
    for usage in nodes:
        for driver in usage.csinode.counts:
            count = fleet.believed_limit(usage, driver)
            if count is not None or fleet.needs_attach(driver):
                alike[driver, usage.node.machine_type, usage.node.zone or "", count].append(usage)
    comparisons = []
    for (driver, machine_type, zone, count), group in alike.items():
        machine = fleet.machine_of(group[0].node, driver)
        most = machine.limit if machine else None
        least = most if machine is None or machine.least is None else machine.least
        most_used = max(usage.used(driver) for usage in group)
        comparisons.append(Comparison(driver, machine_type, zone, count, len(group), most_used, least, most))
    return sorted(comparisons, key=lambda each: (each.driver, each.machine_type, each.zone, each.count or 0))
