"""Pools whose nodes run out of slots long before they run out of CPU and memory."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from nodeagent.base.text import byte_size
from nodeagent.fleet.model.idle import Idle, idle_on
from nodeagent.fleet.model.lost_slots import lost_slots
from nodeagent.fleet.model.resources import CPU, MEMORY
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.kinds import Kind, Problem

NEARLY_FULL = 0.9  # Of a node's slots.
MUCH = 1 / 3  # Of the CPU, and of the memory.


def pool_problems(fleet: Fleet) -> Iterator[Problem]:
    if fleet.snapshot.pods is None or fleet.snapshot.gaps.lacks_namespaces:
        return
    pools = defaultdict(list)
    for usage in fleet.nodes.values():
        pool = fleet.pool_of(usage.node)
        for driver in usage.csinode.counts:
            if usage.node.is_open and usage.limit(driver).usable:
                pools[pool, driver].append(usage)
    for (pool, driver), nodes in sorted(pools.items()):
        full = [usage for usage in nodes if usage.used(driver) >= NEARLY_FULL * usage.limit(driver).usable]
        if 2 * len(full) > len(nodes):
            idle = idle_on(fleet, [usage.node.name for usage in full])
            if min(each.share for each in idle.values()) >= MUCH:
                message = (
                    f"{driver}: slots run out on {len(full)} of its {len(nodes)} nodes, where no pod requests "
                    f"{_amounts(idle[CPU], idle[MEMORY])}. {_remedy(full, driver, idle[CPU], idle[MEMORY])}"
                )
                yield Problem(Kind.SLOTS_RUN_OUT_FIRST, f"pool/{pool or '(none)'}", message, driver=driver)


def _amounts(cpu: Idle, memory: Idle) -> str:
    cpus = f"{round(cpu.amount / 1000, 1):g} of {round(cpu.allocatable / 1000, 1):g} CPUs ({cpu.share:.0%})"
    return f"{cpus} and {byte_size(memory.amount)} of {byte_size(memory.allocatable)} of memory ({memory.share:.0%})"


def _remedy(full: Sequence[NodeUsage], driver: str, cpu: Idle, memory: Idle) -> str:
    remedy = "smaller nodes, or types with more slots for their size (`volume-limits lookup '*'` lists types by slots)"
    if requested := 1 - min(cpu.share, memory.share):
        slots = math.ceil(sum(usage.used(driver) for usage in full) / len(full) / requested)
        remedy += f". Such pods would fill a node of this size with about {slots} volumes"
    lost = lost_slots(full, driver)
    return f"First free the slots that are lost to {lost}. Then use {remedy}" if lost else f"Use {remedy}"
