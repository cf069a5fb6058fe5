"""The CPU and the memory that no pod requests."""

from collections.abc import Collection
from typing import NamedTuple

from nodeagent.fleet.model.resources import CPU, MEMORY
from nodeagent.fleet.model.usage import Fleet


class Idle(NamedTuple):
    amount: int
    allocatable: int

    @property
    def share(self) -> float:
        return self.amount / self.allocatable if self.allocatable else 0


def idle_on(fleet: Fleet, nodes: Collection[str]) -> dict[str, Idle]:
    """By resource, summed over the nodes."""
    unrequested = [fleet.unrequested(name) for name in nodes]
    return {
        resource: Idle(
            sum(max(0, left.get(resource, 0)) for left in unrequested),
            sum(fleet.snapshot.nodes[name].allocatable.get(resource, 0) for name in nodes),
        )
        for resource in (CPU, MEMORY)
    }
