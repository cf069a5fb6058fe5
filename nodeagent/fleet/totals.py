"""The fleet's slots, by node and summed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nodeagent.base.values import value
from nodeagent.fleet.usage import Fleet, NodeUsage
from nodeagent.limits.decision import Decision
from nodeagent.limits.inputs import driver_of


@value
class Row:
    node: str
    driver: str
    limit: int
    used: int
    free: int
    enforced: bool | None  # None where the agent has no limit to enforce.
    reason: str | None
    count: int | None
    machine_type: str
    source: str
    foreign_slots: int
    stranded_slots: int


@value
class Total:
    driver: str
    nodes: int
    limit: int
    used: int
    free: int
    full_nodes: int


def rows_of(fleet: Fleet, usage: NodeUsage) -> Iterator[Row]:
    for driver in usage.drivers:
        if (limit := usage.limit(driver)) is None:
            continue
        decision, verdict = usage.node.decisions.get(driver, Decision(driver, None)), fleet.verdict(usage, driver)
        yield Row(
            node=usage.node.name,
            driver=driver,
            limit=limit,
            used=usage.used(driver),
            free=max(0, limit - usage.used(driver)),
            enforced=verdict.enforced if verdict else None,
            reason=verdict.reason if verdict else None,
            count=usage.csinode.counts.get(driver),
            machine_type=usage.node.machine_type,
            source="rule" if decision.is_set_by_rule else driver_of(decision.chosen or "csinode"),
            foreign_slots=sum((decision.foreign_slots or {}).values()),
            stranded_slots=decision.stranded,
        )


def totals_of(rows: Sequence[Row]) -> list[Total]:
    by_driver = defaultdict(list)
    for row in rows:
        by_driver[row.driver].append(row)
    return [
        Total(
            driver=driver,
            nodes=len(own),
            limit=sum(row.limit for row in own),
            used=sum(row.used for row in own),
            free=sum(row.free for row in own),
            full_nodes=sum(row.free == 0 for row in own),
        )
        for driver, own in sorted(by_driver.items())
    ]
