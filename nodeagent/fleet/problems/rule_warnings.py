"""The warning that goes with an offered rule, where the rule would cut a limit below present use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import yaml
from msgspec.structs import replace

from nodeagent.base.objects import Json
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.model.failed_attaches import is_stuck
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.problems.kinds import Problem

NODES_NAMED = 3


def with_rule_warnings(fleet: Fleet, problems: Iterable[Problem]) -> Iterator[Problem]:
    warnings: dict[str, str | None] = {}  # Many nodes are offered the same rule.
    for problem in problems:
        if problem.rule and problem.rule not in warnings:
            warnings[problem.rule] = _warning_of(fleet, yaml.safe_load(problem.rule))
        if warning := warnings.get(problem.rule or ""):
            yield replace(problem, message=f"{problem.message}. {warning}", rule_warning=warning)
        else:
            yield problem


def _warning_of(fleet: Fleet, rule: Json) -> str | None:
    """The warning that pods could not restart under the rule, or None.

    It covers every node that the rule selects, also the nodes that do not have the problem.
    """
    if "nodes" in rule:
        selected = [fleet.nodes[name] for name in rule["nodes"]]
    else:
        selected = [usage for usage in fleet.nodes.values() if usage.node.machine_type in rule["instanceTypes"]]
    left_out = {}
    for usage in selected:
        limit = _limit_under(rule, fleet, usage)
        if limit is not None and (pods := _pods_left_out(fleet, usage, rule["driver"], limit)):
            left_out[usage.node.name] = pods
    if not left_out:
        return None
    nodes, total = some_of(sorted(left_out), NODES_NAMED), plural(sum(left_out.values()), "pod")
    return f"Warning: the rule gives fewer slots than are in use on {nodes}, so {total} could not restart there"


def _limit_under(rule: Json, fleet: Fleet, usage: NodeUsage) -> int | None:
    if "limit" in rule:
        return int(rule["limit"])
    machine, decision = fleet.machine_of(usage.node, rule["driver"]), usage.node.decisions.get(rule["driver"])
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
    excess = usage.used(driver) - limit
    if excess <= 0 or fleet.snapshot.pods is None:  # Without the pods, each volume stands for one.
        return max(0, excess)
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
