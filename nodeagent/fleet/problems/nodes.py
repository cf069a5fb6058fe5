"""What is wrong with one node's agent or limits, or with a pool of nodes."""

import math
import shlex
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from nodeagent.base.gaps import Missing
from nodeagent.base.text import byte_size, plural
from nodeagent.fleet.model.constraints import CPU, MEMORY
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.usage import PIN_LEFTOVER, Fleet, NodeUsage
from nodeagent.fleet.model.waste import Idle, idle_on, lost_slots
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, Remedy, kubectl, quoted
from nodeagent.fleet.problems.remedies import node_problem
from nodeagent.fleet.problems.rules import limit_warnings
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import HOLDER_MISSING
from nodeagent.limits.inputs import part_of
from nodeagent.limits.learning import LearnedLimit

NEARLY_FULL = 0.9  # A share of a node's slots.
MUCH = 1 / 3  # A share of the CPU, and of the memory.


def agent_problems(usage: NodeUsage) -> Iterator[Problem]:
    node = usage.node
    if not node.expects_agent:
        return
    if usage.has_agent is False:
        yield node_problem(node, Kind.NO_AGENT, "no agent pod is running and ready")
    if node.report_problem and not usage.has_dry_run_agent:
        yield node_problem(node, Kind.NO_REPORT, node.report_problem)


def node_problems(fleet: Fleet, usage: NodeUsage, broken_keys: Container[str]) -> Iterator[Problem]:
    """The problems of one node. `broken_keys` are named once for the fleet, and so not again for every node."""
    node = usage.node
    for source, message in node.failing_sources.items():
        if part_of(source) not in broken_keys:
            yield node_problem(node, Kind.SOURCE_FAILING, f"{source}: {message}")
    for driver in sorted(usage.csinode.changed_drivers):
        if fleet.is_left_over(usage, driver):
            yield _leftover_pin(fleet, usage, driver)
    # A webhook that is installed may still be down, which only the agent's dry runs show.
    for driver in sorted(usage.csinode.pinned_drivers):
        if fleet.snapshot.has_holder is False or driver in node.unheld_pins:
            yield node_problem(node, Kind.HOLDER_MISSING, HOLDER_MISSING, driver)
    for decision in node.decisions.values():
        if decision.driver in usage.drivers:
            yield from _limit_problems(fleet, usage, decision)
    for driver in sorted(usage.drivers):
        if usage.free(driver) == 0 and (lost := lost_slots([usage], driver)):
            cause = f"full, and loses slots to {lost}"
            yield node_problem(node, Kind.NODE_FULL, cause, driver, "`explain NODE` lists them")


def _leftover_pin(fleet: Fleet, usage: NodeUsage, driver: str) -> Problem:
    node, selecting = usage.node, fleet.daemon_sets_for(usage.node)
    command = shlex.join(["volume-limits", "prune", node.name])
    if usage.has_dry_run_agent:
        why, advice = "--dry-run", f"The agent runs with --dry-run. To give the count back, run {quoted(command)}"
    elif selecting:
        namespace, _, name = selecting[0].key.partition("/")
        subject = ["pod", usage.agent_pods[0].name] if usage.agent_pods else ["daemonset", name]
        command = kubectl("describe", "-n", namespace, *subject)
        why, advice = selecting[0].key, f"Fix the agent: {quoted(command)} shows why"
    elif fleet.snapshot.agent_daemon_sets is None:
        why, advice = "unknown", f"If an agent should run there, fix it. Otherwise run {quoted(command)}"
    else:
        why, advice = "none", f"No agent DaemonSet selects the node. To give the count back, run {quoted(command)}"
    cause = "volume-limits has set the CSINode count, and no agent keeps it up to date"
    problem = node_problem(node, Kind.PIN_LEFTOVER, cause, driver)
    return replace(problem, remedy=Remedy(advice, (command,)))


def _limit_problems(fleet: Fleet, usage: NodeUsage, decision: Decision) -> Iterator[Problem]:
    node, driver = usage.node, decision.driver
    if (verdict := fleet.verdict(usage, driver)) and not verdict.enforced and verdict.reason != PIN_LEFTOVER:
        yield node_problem(node, Kind.NOT_ENFORCED, f"{verdict.reason}: {verdict.message}", driver)
    for kind, message in limit_warnings(decision, usage.used(driver)):
        yield replace(node_problem(node, kind, message, driver), only_warns=decision.is_set_by_rule)
    if decision.learned is not None:
        yield _learned_limit(node, driver, node.learned_limits.get(driver) or LearnedLimit(decision.learned))
    if decision.unknown_type and not decision.is_set_by_rule:
        message = f"the machine type {node.machine_type or '(not given)'} is unknown"
        yield node_problem(
            node, Kind.UNKNOWN_TYPE, message, driver, "Upgrade, set agent.cloudApi, or set a limit by rule"
        )


def _learned_limit(node: Node, driver: str, learned_limit: LearnedLimit) -> Problem:
    """The problem that tells of a learned limit, with a rule where the limit is sure.

    A rule reaches every node of the type and is never put to the test, so a mere guess gets none.
    """
    refused = f"the cloud refused more than {plural(learned_limit.volumes, 'volume')}, so that is now the limit"
    if learned_limit.most_of_type is not None:
        cause = (
            f"{refused}. It says that the machine holds {learned_limit.most_of_type} disks of the type "
            f"{learned_limit.disk_type}, the boot disk included"
        )
        advice, rule = "Only the rule's limit is safe for every mix of types", ("limit", learned_limit.most_of_type - 1)
        return node_problem(node, Kind.LIMIT_DEPENDS_ON_DISK_TYPE, cause, driver, advice, rule)
    if not learned_limit.earns_a_rule:
        state = "is on trial now" if learned_limit.is_on_trial else "goes on trial by itself"
        forget = f"volume-limits forget {node.name}"
        problem = node_problem(node, Kind.LIMIT_LEARNED, f"{refused}. That is a guess, which {state}", driver)
        return replace(problem, remedy=Remedy(f"{quoted(forget)} drops it", (forget,)))
    advice = "Without a rule, each node of its kind hangs a pod to learn the same"
    return node_problem(node, Kind.LIMIT_LEARNED, refused, driver, advice, ("limit", learned_limit.volumes))


def pool_problems(fleet: Fleet) -> Iterator[Problem]:
    if fleet.snapshot.pods is None or fleet.snapshot.lacks(Missing.OTHER_NAMESPACES):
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
            if min(resource.share for resource in idle.values()) >= MUCH:
                cause = (
                    f"{driver}: slots run out on {len(full)} of its {len(nodes)} nodes, where no pod requests "
                    f"{_amounts(idle[CPU], idle[MEMORY])}"
                )
                remedy = Remedy(_advice_for_pool(full, driver, idle[CPU], idle[MEMORY]))
                yield Problem(Kind.SLOTS_RUN_OUT_FIRST, cause, remedy, driver, f"pool/{pool or '(none)'}")


def _amounts(cpu: Idle, memory: Idle) -> str:
    cpus = f"{round(cpu.amount / 1000, 1):g} of {round(cpu.allocatable / 1000, 1):g} CPUs ({cpu.share:.0%})"
    return f"{cpus} and {byte_size(memory.amount)} of {byte_size(memory.allocatable)} of memory ({memory.share:.0%})"


def _advice_for_pool(full: Sequence[NodeUsage], driver: str, cpu: Idle, memory: Idle) -> str:
    remedy = "smaller nodes, or types with more slots for their size (`volume-limits lookup '*'` lists types by slots)"
    if requested := 1 - min(cpu.share, memory.share):
        slots = math.ceil(sum(usage.used(driver) for usage in full) / len(full) / requested)
        remedy += f". Such pods would fill a node of this size with about {slots} volumes"
    lost = lost_slots(full, driver)
    return f"First free the slots that are lost to {lost}. Then use {remedy}" if lost else f"Use {remedy}"
