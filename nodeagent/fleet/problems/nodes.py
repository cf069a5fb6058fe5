"""What is wrong with one node's agent or limits, or with a pool of nodes."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from nodeagent.base.gaps import Missing
from nodeagent.base.text import byte_size, plural
from nodeagent.fleet.model.constraints import CPU, MEMORY
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.usage import PIN_LEFTOVER, Fleet, NodeUsage
from nodeagent.fleet.model.waste import Idle, idle_on, lost_on, lost_slots
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, Remedy, sentences, volume_limits
from nodeagent.fleet.problems.remedies import (
    LIST_CONTROLLERS,
    explain_node_command,
    node_problem,
    read_agent_log,
    start_agent,
)
from nodeagent.fleet.problems.rules import change_rules, limit_warnings
from nodeagent.fleet.problems.turnover import awaits_agent, is_coming_or_going, should_have_agent
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import OBSERVE_ONLY, EnforcementStatus
from nodeagent.limits.inputs import part_of
from nodeagent.limits.learning import LearnedLimit

NEARLY_FULL = 0.9  # A share of a node's slots.
MUCH = 1 / 3  # A share of the CPU, and of the memory.
MOST_SLOTS = 128  # No machine type in the tables has more.

_NOT_REGISTERED = "DriverNotRegistered"
_RESTORE_HOLDER = Remedy(
    "Restore the chart's admission policy with `helm upgrade`. Where the controller's webhook is used instead, "
    "get the controller running",
    (LIST_CONTROLLERS,),
)
# By the reason of the agent's verdict: why the scheduler does not obey the limit, and the advice.
_WHY_NOT_ENFORCED = {
    _NOT_REGISTERED: (
        "the CSI driver is not registered on the node",
        "Check that the CSI driver's node plugin runs on the node",
    ),
    "KubeletOverwrites": (
        "the kubelet would overwrite a changed CSINode count",
        "Set controller.enabled in the chart's values. If the controller is starting, wait a minute",
    ),
    "CountImmutable": (
        "this cluster does not let a CSINode count change in place",
        "Set agent.allowSwap in the chart's values, or upgrade to Kubernetes 1.35",
    ),
    OBSERVE_ONLY: ("the agent only observes", "To enforce the limit, set the chart value agent.observeOnly to false"),
}


def is_nearly_full(usage: NodeUsage, driver: str) -> bool:
    return usage.used(driver) >= NEARLY_FULL * usage.limit(driver).usable > 0


def agent_problems(fleet: Fleet, usage: NodeUsage) -> Iterator[Problem]:
    node = usage.node
    lacks_agent, lacks_report = usage.has_agent is False, not node.has_report and not usage.has_dry_run_agent
    if not node.expects_agent or not (lacks_agent or lacks_report):
        return
    if is_coming_or_going(fleet, usage) or awaits_agent(fleet, usage):
        return
    remedy = start_agent(fleet, usage)
    if lacks_agent:
        yield node_problem(node, Kind.NO_AGENT, "No volume-limits agent is running and ready on the node", remedy)
    if lacks_report:
        yield node_problem(node, Kind.NO_REPORT, f"The node's limit is not known: {node.report_problem}", remedy)


def node_problems(fleet: Fleet, usage: NodeUsage, broken_keys: Container[str]) -> Iterator[Problem]:
    """The problems of one node. `broken_keys` are named once for the fleet, and so not again for every node."""
    node, is_settled = usage.node, not is_coming_or_going(fleet, usage)
    for driver in sorted(usage.csinode.changed_drivers):
        if fleet.is_left_over(usage, driver) and (is_settled or not should_have_agent(fleet, usage)):
            cause = f"volume-limits has set the CSINode count of {driver}, and no agent keeps the count up to date"
            yield node_problem(node, Kind.PIN_LEFTOVER, cause, _end_leftover_pin(fleet, usage), driver)
    # A webhook that is installed may still be down, which only the agent's dry runs show.
    for driver in sorted(usage.csinode.pinned_drivers):
        if fleet.snapshot.has_holder is False or driver in node.unheld_pins:
            cause = (
                f"No admission policy or webhook protects the pinned count of {driver}. The kubelet may overwrite the "
                "count or, where counts are immutable, drop the CSI driver at its next restart"
            )
            yield node_problem(node, Kind.HOLDER_MISSING, cause, _RESTORE_HOLDER, driver)
    for driver, decision in node.decisions.items():
        if decision.learned is not None:
            yield _learned_limit(node, driver, node.learned_limits.get(driver) or LearnedLimit(decision.learned))
    if is_settled:
        yield from _problems_of_a_settled_node(fleet, usage, broken_keys)


def _problems_of_a_settled_node(fleet: Fleet, usage: NodeUsage, broken_keys: Container[str]) -> Iterator[Problem]:
    node = usage.node
    for source, message in node.failing_sources.items():
        if part_of(source) not in broken_keys:
            cause = f"The agent cannot read its source {source}, so the node's limit may be out of date"
            detail = f'The error message is "{message}"'
            yield node_problem(node, Kind.SOURCE_FAILING, cause, read_agent_log(usage), detail=detail)
    for decision in node.decisions.values():
        if decision.driver in usage.drivers:
            yield from _limit_problems(fleet, usage, decision)
    for driver in sorted(usage.drivers):
        if usage.free(driver) == 0 and _loses_slots_for_good(usage, driver):
            lost = lost_slots([usage], driver)
            cause = f"The node has no free slot for {driver}, and no pod uses some of its slots"
            remedy = Remedy(
                "See what takes each slot, and free the slots that no pod needs", (explain_node_command(node),)
            )
            yield node_problem(node, Kind.NODE_FULL, cause, remedy, driver, detail=f"Slots are lost to {lost}")


def _loses_slots_for_good(usage: NodeUsage, driver: str) -> bool:
    """Leftover attachments do not count: every pod's end leaves one for a moment."""
    lost = lost_on(usage, driver)
    return bool(lost.disks or lost.stranded)


def _end_leftover_pin(fleet: Fleet, usage: NodeUsage) -> Remedy:
    prune = (volume_limits("prune", usage.node.name),)
    if usage.has_dry_run_agent:
        return Remedy("The agent runs with --dry-run. Restore the CSI driver's own count", prune)
    if fleet.daemon_sets_for(usage.node):
        return start_agent(fleet, usage)
    if fleet.snapshot.agent_daemon_sets is None:
        return Remedy(
            "If an agent should run there, fix the agent. Otherwise restore the CSI driver's own count", prune
        )
    return Remedy("No agent DaemonSet selects the node. Restore the CSI driver's own count", prune)


def _limit_problems(fleet: Fleet, usage: NodeUsage, decision: Decision) -> Iterator[Problem]:
    node, driver = usage.node, decision.driver
    if (verdict := fleet.verdict(usage, driver)) and not verdict.enforced and verdict.reason != PIN_LEFTOVER:
        is_registering = verdict.reason == _NOT_REGISTERED and fleet.is_new(node)
        if not is_registering:
            yield _not_enforced(fleet, usage, driver, verdict)
    for kind, doubt in limit_warnings(decision, usage.used(driver)):
        problem = node_problem(node, kind, f"For {driver}, {doubt}", _settle_doubt(fleet, node, decision, kind), driver)
        yield replace(problem, only_warns=decision.is_set_by_rule)
    if decision.unknown_type and not decision.is_set_by_rule:
        named = f"The machine type {node.machine_type}" if node.machine_type else "The node's machine type"
        cause = f"{named} is not known, so the agent cannot check the limit that {driver} reports"
        remedy = Remedy("Upgrade volume-limits, set agent.cloudApi, or add an override rule with a `limit`")
        yield node_problem(node, Kind.UNKNOWN_TYPE, cause, remedy, driver)


def _not_enforced(fleet: Fleet, usage: NodeUsage, driver: str, verdict: EnforcementStatus) -> Problem:
    node, cause = usage.node, f"The scheduler does not obey the node's limit for {driver}"
    if verdict.reason not in _WHY_NOT_ENFORCED:
        detail = f"The reason is {verdict.reason}: {verdict.message}"
        return node_problem(node, Kind.NOT_ENFORCED, cause, start_agent(fleet, usage), driver, detail=detail)
    why, advice = _WHY_NOT_ENFORCED[verdict.reason]
    remedy = Remedy(f"{advice}. To see what the agent reports, run", (explain_node_command(node),))
    count = usage.csinode.counts.get(driver)
    detail = f"The limit is {usage.limit(driver).published}, and the CSINode count is {count}" if count else ""
    return node_problem(
        node, Kind.NOT_ENFORCED, f"{cause}, because {why} ({verdict.reason})", remedy, driver, detail=detail
    )


def _settle_doubt(fleet: Fleet, node: Node, decision: Decision, kind: Kind) -> Remedy:
    if kind is Kind.LIMIT_BELOW_USE:
        advice = "Move pods off the node, or raise its limit. To see how the limit came about, run"
        return Remedy(advice, (explain_node_command(node),))
    if kind is Kind.RULE_ABOVE_DISCOVERED:
        config_maps = [rule.config_map for rule in decision.rules if rule.field == "limit"]
        return change_rules(fleet, "Unless the machine holds that many volumes, lower the rule's `limit`", config_maps)
    config_maps = [rule.config_map for rule in decision.rules]
    return change_rules(fleet, "Unless the node is meant for no volumes, correct the rule", config_maps)


def _learned_limit(node: Node, driver: str, learned_limit: LearnedLimit) -> Problem:
    """The problem that tells of a learned limit, with a rule where the limit is sure.

    A rule reaches every node of the type and is never put to the test, so a mere guess gets none.
    """
    volumes = learned_limit.volumes
    refused = f"The cloud refused more than {plural(volumes, 'volume')} of {driver}, so {volumes} is now the limit"
    if learned_limit.most_of_type is not None:
        cause = (
            f"{refused}. The cloud says that the machine holds {learned_limit.most_of_type} disks of the type "
            f"{learned_limit.disk_type}, the boot disk included"
        )
        remedy = Remedy("Add an override rule whose limit is safe for every mix of disk types")
        rule = "limit", learned_limit.most_of_type - 1
        return node_problem(node, Kind.LIMIT_DEPENDS_ON_DISK_TYPE, cause, remedy, driver, rule)
    if not learned_limit.earns_a_rule:
        testing = "is testing now" if learned_limit.is_on_trial else "will test by itself"
        cause = f"{refused}. This limit is a guess, which the agent {testing}"
        forget = volume_limits("forget", node.name)
        remedy = Remedy("Wait. If you know that the node holds more volumes, drop the learned limit", (forget,))
        return node_problem(node, Kind.LIMIT_LEARNED, cause, remedy, driver)
    remedy = Remedy("Add an override rule, so that no other node of this type has to hang a pod to learn the limit")
    return node_problem(node, Kind.LIMIT_LEARNED, refused, remedy, driver, ("limit", volumes))


def pool_problems(fleet: Fleet) -> Iterator[Problem]:
    if fleet.snapshot.pods is None or fleet.snapshot.lacks(Missing.OTHER_NAMESPACES, Missing.STORAGE):
        return
    pools = defaultdict(list)
    for usage in fleet.nodes.values():
        pool = fleet.pool_of(usage.node)
        for driver in usage.csinode.counts:
            if usage.node.is_open and usage.limit(driver).usable:
                pools[pool, driver].append(usage)
    for (pool, driver), nodes in sorted(pools.items()):
        full = [usage for usage in nodes if is_nearly_full(usage, driver)]
        if 2 * len(full) <= len(nodes):
            continue
        idle = idle_on(fleet, [usage.node.name for usage in full])
        if min(resource.share for resource in idle.values()) >= MUCH:
            cause = f"The pool runs out of slots for {driver} while much of its CPU and memory is idle"
            detail = sentences(
                f"On its full nodes ({len(full)} of {len(nodes)}), no pod requests {_amounts(idle[CPU], idle[MEMORY])}",
                _volumes_that_would_fill(full, driver, idle[CPU], idle[MEMORY]),
            )
            subject = f"pool/{pool or '(none)'}"
            yield Problem(
                Kind.SLOTS_RUN_OUT_FIRST, cause, _get_more_slots(full, driver), driver, subject, detail=detail
            )


def _amounts(cpu: Idle, memory: Idle) -> str:
    cpus = f"{round(cpu.amount / 1000, 1):g} of {round(cpu.allocatable / 1000, 1):g} CPUs ({cpu.share:.0%})"
    return f"{cpus} and {byte_size(memory.amount)} of {byte_size(memory.allocatable)} of memory ({memory.share:.0%})"


def _volumes_that_would_fill(full: Sequence[NodeUsage], driver: str, cpu: Idle, memory: Idle) -> str:
    """A sentence on how many slots such a node would need. Empty where no machine has that many."""
    requested = 1 - min(cpu.share, memory.share)
    used = sum(usage.used(driver) for usage in full) / len(full)
    if used > MOST_SLOTS * requested:
        return ""
    return f"Such pods would fill a node of this size with about {math.ceil(used / requested)} volumes"


def _get_more_slots(full: Sequence[NodeUsage], driver: str) -> Remedy:
    lost = lost_slots(full, driver)
    opening = f"First free the slots that are lost to {lost}. Then use" if lost else "Use"
    if not any(usage.machine_for(driver) for usage in full):
        return Remedy(f"{opening} more and smaller nodes, or raise the limit if the platform allows more volumes")
    advice = f"{opening} more and smaller nodes, or a machine type with more slots for its size. To list the types, run"
    return Remedy(advice, ("volume-limits lookup '*'",))
