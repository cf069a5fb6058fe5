"""Override rules that settle a problem, ready to paste, with a warning where one would harm a node."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import yaml
from msgspec.structs import replace

from nodeagent.base.objects import Json
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.model.attaches import is_stuck
from nodeagent.fleet.model.nodes import POOL_LABELS, Node, Pool, labelled_pool_of
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.problems.kinds import Kind, Problem
from nodeagent.fleet.problems.rules import RuledLimits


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


def with_rule_warnings(
    fleet: Fleet, problems: Iterable[Problem], scopes: Scopes, ruled: RuledLimits
) -> Iterator[Problem]:
    """The problems with their rules' warnings. A warning also covers selected nodes that do not have the problem."""
    warnings: dict[tuple[Kind, str], str | None] = {}  # Many nodes are offered the same rule.
    for problem in problems:
        if not problem.rule or not problem.node:
            yield problem
            continue
        if (problem.kind, problem.rule) not in warnings:
            rule = yaml.safe_load(problem.rule)
            selected = [usage for usage in scopes.selected_with(problem.node) if usage.node.expects_agent]
            warning = _below_use(fleet, rule, selected)
            if warning is None and problem.kind is Kind.LIMIT_DEPENDS_ON_DISK_TYPE:
                warning = _above_present_limit(rule, selected, ruled)
            warnings[problem.kind, problem.rule] = warning
        if warning := warnings[problem.kind, problem.rule]:
            yield replace(problem, message=f"{problem.message}. {warning}", rule_warning=warning)
        else:
            yield problem


def _below_use(fleet: Fleet, rule: Json, selected: Sequence[NodeUsage]) -> str | None:
    left_out, driver = {}, rule["driver"]
    for usage in selected:
        limit = _limit_under(rule, usage)
        if limit is not None and usage.used(driver) > limit and _slots_in_use(fleet, usage, driver) > limit:
            left_out[usage.node.name] = _pods_left_out(fleet, usage, driver, limit)
    if not left_out:
        return None
    warning = f"Warning: the rule gives fewer slots than are in use on {some_of(sorted(left_out))}"
    pods = sum(left_out.values())
    return f"{warning}, so {plural(pods, 'pod')} could not restart there" if pods else warning


def _above_present_limit(rule: Json, selected: Sequence[NodeUsage], ruled: RuledLimits) -> str | None:
    """The warning that a rule which is meant to lower limits would raise some: its `limit` is final, up or down."""
    raised = []
    for usage in selected:
        limits = (usage.limit(rule["driver"]).published, ruled.of(usage.node, rule["driver"]))
        if any(limit is not None and limit < rule["limit"] for limit in limits):
            raised.append(usage.node.name)
    return f"Warning: the rule would raise the lower limit of {some_of(sorted(raised))}" if raised else None


def _slots_in_use(fleet: Fleet, usage: NodeUsage, driver: str) -> int:
    """The used slots, without the volumes that stuck pods wait for in vain."""
    in_vain = 0
    for handle, pods in usage.users.get(driver, {}).items():
        volume = Volume(driver, handle)
        is_awaited = bool(pods) and all(pod.is_pending for pod in pods) and not fleet.is_attached(usage, volume)
        if is_awaited and volume.is_counted and all(is_stuck(fleet, pod) for pod in pods):
            in_vain += 1
    return usage.used(driver) - in_vain


def _limit_under(rule: Json, usage: NodeUsage) -> int | None:
    if "limit" in rule:
        return int(rule["limit"])
    machine, decision = usage.machine_for(rule["driver"]), usage.node.decisions.get(rule["driver"])
    if "reserveInterfaces" in rule:
        return machine.least if machine else None
    # What remains is `source: host`.
    if decision and decision.limit is not None:
        return decision.limit + decision.stranded
    return machine.limit if machine else None


def _pods_left_out(fleet: Fleet, usage: NodeUsage, driver: str, limit: int) -> int:
    """How many pods would find no slots if all restarted under that limit, the largest first.

    A stuck pod has no slot to lose.
    """
    if fleet.snapshot.pods is None:  # Without the pods, each volume stands for one.
        return usage.used(driver) - limit
    handles_of = defaultdict(set)
    for handle, pods in usage.users[driver].items():
        for pod in pods:
            if Volume(driver, handle).is_counted and not is_stuck(fleet, pod):
                handles_of[pod.key].add(handle)
    taken, left_out = set[str](), 0
    for handles in sorted(handles_of.values(), key=len, reverse=True):
        if len(taken | handles) <= limit:
            taken |= handles
        else:
            left_out += 1
    return left_out
