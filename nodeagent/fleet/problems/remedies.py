"""Override rules that settle a problem, ready to paste."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from nodeagent.base.objects import Json
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pools import POOL_LABELS, Pool, labelled_pool_of
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.kinds import Kind, Problem


def rule_for_nodes_like(node: Node, driver: str, setting: str) -> str:
    """One line of YAML. It selects the node's machine type, or else the node. `Scopes` narrows it to the pool."""
    selector = (
        f"instanceTypes: [{json.dumps(node.machine_type)}]"
        if node.machine_type
        else f"nodes: [{json.dumps(node.name)}]"
    )
    return f"{{driver: {driver}, {selector}, {setting}}}"


def node_problem(
    node: Node, kind: Kind, message: str, driver: str | None = None, setting: str | None = None
) -> Problem:
    """Makes a problem of one node. `setting` is the field of the rule that would settle the problem."""
    rule = rule_for_nodes_like(node, driver, setting) if driver and setting else None
    return Problem(kind, f"node/{node.name}", f"{driver}: {message}" if driver else message, node.name, driver, rule)


class Scopes:
    """The nodes that an offered rule selects: those of one machine type in one pool.

    Another pool of the same type may use other disks, and more of them.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._selector_of = functools.cache(self._selector)

    def narrow(self, problems: Iterable[Problem]) -> Iterator[Problem]:
        """The problems, with each rule for a machine type narrowed to the pool of the problem's node."""
        for problem in problems:
            node = self._fleet.snapshot.nodes.get(problem.node or "") if problem.rule else None
            if problem.rule and node and (selector := self._selector_of(self._pool_of(node), node.machine_type)):
                rule = problem.rule.replace("instanceTypes:", f"nodeSelector: {selector}, instanceTypes:", 1)
                yield replace(problem, rule=rule)
            else:
                yield problem

    def selected_with(self, node_name: str) -> list[NodeUsage]:
        """The nodes that the rule for this node selects."""
        usage = self._fleet.nodes[node_name]
        if not usage.node.machine_type:
            return [usage]
        return self._pools_by_type[usage.node.machine_type][self._pool_of(usage.node)]

    def _pool_of(self, node: Node) -> Pool:
        return labelled_pool_of(node, self._fleet.snapshot.pool_label)

    @functools.cached_property
    def _pools_by_type(self) -> dict[str, dict[Pool, list[NodeUsage]]]:
        pools: dict[str, dict[Pool, list[NodeUsage]]] = defaultdict(lambda: defaultdict(list))
        for usage in self._fleet.nodes.values():
            pools[usage.node.machine_type][self._pool_of(usage.node)].append(usage)
        return pools

    @functools.cached_property
    def _outranking_labels(self) -> dict[tuple[Pool, str], set[str]]:
        """By pool and machine type, the labels that put nodes into other pools though this pool's label selects them.

        A pool with no label selects every node of its machine type.
        """
        outranking = defaultdict(set)
        keys = (self._fleet.snapshot.pool_label, *POOL_LABELS)
        for node in self._fleet.snapshot.nodes.values():
            own = self._pool_of(node)
            labelled = (Pool(key, node.labels[key]) for key in keys if key in node.labels)
            for pool in (*labelled, Pool("", node.machine_type)):
                if own.label and pool != own:
                    outranking[pool, node.machine_type].add(own.label)
        return outranking

    def _selector(self, pool: Pool, machine_type: str) -> str | None:
        """A `nodeSelector` for the pool's nodes of that type. None where the type alone selects no others."""
        labels = {pool.label: pool.name} if pool.label else {}
        absent = sorted(self._outranking_labels.get((pool, machine_type), ()))
        if not absent:
            return json.dumps(labels) if labels else None
        selector: Json = {"matchLabels": labels} if labels else {}
        selector["matchExpressions"] = [{"key": key, "operator": "DoesNotExist"} for key in absent]
        return json.dumps(selector)
