"""A node's limit for one CSI driver. Every report, metric and controller reads it from here."""

import math

import msgspec

from nodeagent.base.records import Record
from nodeagent.findings import MachineLimit
from nodeagent.fleet.model.nodes import CsiNode, Node


class NodeLimit(Record, gc=False):
    """What is known of how many volumes a node can attach. None means that a source sets no limit."""

    believed: int | None  # The number that the scheduler obeys.
    published: int | None  # The agent's limit, with the slots of a trial. Otherwise the CSINode count.
    learned: int | None  # The learned limit, without the slots of a trial, which the cloud may refuse.
    by_table: int | None  # The most that the machine type holds. Only for a node that no agent has measured.
    least_by_table: int | None = None  # Likewise, what it holds once it has all its network interfaces.

    @property
    def volumes(self) -> int | None:
        """The node's limit: how many volumes the machine holds."""
        return _lowest(self.published, self.learned, self.by_table)

    @property
    def usable(self) -> float:
        """How many volumes both get past the scheduler and attach. Infinite where there is no limit."""
        usable = _lowest(self.volumes, self.believed)
        return math.inf if usable is None else usable

    @property
    def usable_with_trial(self) -> float:
        return msgspec.structs.replace(self, learned=None).usable

    @property
    def usable_with_every_interface(self) -> float:
        return self.usable if self.least_by_table is None else min(self.usable, self.least_by_table)

    @property
    def believed_or_infinite(self) -> float:
        return math.inf if self.believed is None else self.believed

    @property
    def is_capped_by_table(self) -> bool:
        return self.by_table is not None and (self.published is None or self.by_table < self.published)


def limit_of(
    node: Node, csinode: CsiNode, driver: str, machine: MachineLimit | None, uncounted: int, scheduler_reads_keys: bool
) -> NodeLimit:
    """`uncounted` volumes take slots that the scheduler does not count."""
    count, decision = csinode.counts.get(driver), node.decisions.get(driver)
    if decision is None or decision.limit is None:
        if machine and not node.has_report:
            return NodeLimit(count, count, None, machine.most, machine.least)
        return NodeLimit(count, count, None, None)
    obeys_our_key = count is None and scheduler_reads_keys and not node.is_observe_only
    believed = decision.limit if obeys_our_key else count
    return NodeLimit(believed, decision.limit, decision.learned_limit(uncounted), None)


def _lowest(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)
