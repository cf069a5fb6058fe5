"""All that needs a person. Each subject has its module: a volume, a pool, a rule, a node and so on."""

from collections.abc import Callable, Iterable, Iterator

from nodeagent.base.gaps import Weight, one_for_each_cause
from nodeagent.findings import Failure
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.autoscalers import karpenter_problems, slot_request_problems
from nodeagent.fleet.problems.counts import CountProblems
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.nodes import agent_problems, node_problems, pool_problems
from nodeagent.fleet.problems.problem import Problem
from nodeagent.fleet.problems.remedies import start_controller, with_finished_rules
from nodeagent.fleet.problems.rules import RuledLimits, rule_problems
from nodeagent.fleet.problems.volumes import volume_problems
from nodeagent.limits.inputs import read_keys


def find_problems(
    fleet: Fleet,
    expect_agents: bool = True,
    allows_agents: bool = True,
    is_shown: Callable[[str], bool] = lambda _: True,
) -> Iterator[Problem]:
    """Every problem of the fleet, warnings too. Without `allows_agents`, no remedy needs the chart.

    The agent, the limits and the counts are judged only on the nodes whose names pass `is_shown`.
    """
    ruled = RuledLimits(fleet)
    nodes = [usage for name, usage in fleet.nodes.items() if is_shown(name)]
    return with_finished_rules(fleet, _problems(fleet, nodes, ruled, expect_agents, allows_agents), ruled)


def controller_down(outage: str, subject: str, only_warns: bool) -> Problem:
    cause = f"Slot quotas are not enforced: {outage}"
    return Problem(
        Kind.CONTROLLER_DOWN, cause, start_controller("quota.enabled"), subject=subject, only_warns=only_warns
    )


def _problems(
    fleet: Fleet, nodes: Iterable[NodeUsage], ruled: RuledLimits, expect_agents: bool, allows_agents: bool
) -> Iterator[Problem]:
    for gap in one_for_each_cause(gap for gap in fleet.snapshot.gaps if gap.weight is not Weight.NOTE):
        cause, only_warns = f"Not everything was checked: {gap.cause}", gap.weight is Weight.WARNING
        yield Problem(Kind.NOT_CHECKED, cause, subject=gap.subject, only_warns=only_warns)
    if outage := fleet.snapshot.controller_problem:
        for quota, only_warns in fleet.snapshot.slot_quotas.items():
            yield controller_down(outage, f"resourcequota/{quota}", only_warns)
    yield from volume_problems(fleet)
    yield from pool_problems(fleet)
    yield from karpenter_problems(fleet)
    yield from slot_request_problems(fleet)
    keys = list(read_keys(fleet.snapshot.config_maps))
    yield from rule_problems(fleet, keys)
    broken_keys = {reading.part for _, reading in keys if isinstance(reading, Failure)}
    counts = CountProblems(fleet, ruled, allows_agents)
    for usage in nodes:
        if expect_agents:
            yield from agent_problems(fleet, usage)
        yield from node_problems(fleet, usage, broken_keys)
        yield from counts.of(usage)
