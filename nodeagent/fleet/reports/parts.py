"""What the reports share."""

from collections.abc import Callable, Collection, Container, Iterable, Sequence, Set

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.ignoring import Ignore, is_ignored
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, by_severity

_OF_POOLS = ("pool", "nodepool")  # Kinds of subject.


class Selection(Record):
    """What -n, -l, --driver and --ignore leave. Whatever belongs to no node, or to no driver, stays."""

    nodes: Container[str] | None = None  # By -l.
    driver: str | None = None
    namespace: str | None = None
    nodes_of_namespace: Set[str] = frozenset()
    ignores: tuple[Ignore, ...] = ()

    def has(self, node: str | None, driver: str | None = None) -> bool:
        return self._is_chosen(node, driver) and self._is_used_by_namespace(node)

    def findings(self, snapshot: Snapshot, found: Iterable[Problem]) -> tuple[list[Problem], list[Problem]]:
        """Returns the selected findings that count, and those that are ignored."""
        counted: list[Problem] = []
        ignored: list[Problem] = []
        for problem in found:
            if self._is_chosen(problem.node, problem.driver) and self._bears_on_namespace(problem):
                is_accepted = is_ignored(snapshot, problem.kind, problem.subject, self.ignores)
                (ignored if is_accepted else counted).append(problem)
        return counted, ignored

    def _is_chosen(self, node: str | None, driver: str | None) -> bool:
        has_node = self.nodes is None or node is None or node in self.nodes
        return has_node and (self.driver is None or driver in (None, self.driver))

    def _is_used_by_namespace(self, node: str | None) -> bool:
        return self.namespace is None or node is None or node in self.nodes_of_namespace

    def _bears_on_namespace(self, problem: Problem) -> bool:
        """A finding of a rule or of a CSI driver bears on every namespace, and so does a gap."""
        if self.namespace is None or problem.kind is Kind.NOT_CHECKED:
            return True
        kind, _, key = problem.subject.partition("/")
        if namespace := key.rpartition("/")[0]:
            return namespace == self.namespace
        return kind not in _OF_POOLS and self._is_used_by_namespace(key if kind == "node" else problem.node)


def document_of_findings(problems: Sequence[Problem], ignored: Iterable[Problem], namespace: str | None) -> Json:
    """Returns the fields with which the documents of `status` and `audit` begin."""
    narrowed = {"namespace": namespace} if namespace else {}
    return narrowed | by_severity(problems) | {"ignored": [problem.document() for problem in ignored]}


def grouping(fleet: Fleet, by: str) -> Callable[[Node], str]:
    """Returns the function that gives a node's group. `by` is `zone`, `pool`, or any label."""
    if by == "pool":
        return fleet.pool_of
    label = names.ZONE_LABEL if by == "zone" else by
    return lambda node: node.labels.get(label, "")


def waiting_for(fleet: Fleet, drivers: Collection[str], drained: Collection[str] = ()) -> int:
    """How many pods with volumes of those CSI drivers have no node, nor slots on a node that stays."""
    displaced = [pod for pod in fleet.pending_pods if fleet.provisioning.get(pod.key) in drained]
    waiting = (*fleet.waiting_pods, *displaced)
    return sum(any(volume.driver in drivers for volume in fleet.volumes_of(pod)) for pod in waiting)
