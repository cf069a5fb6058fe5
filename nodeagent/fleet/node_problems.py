"""What is wrong with one node's agent or limits."""

from collections.abc import Container, Iterator

from nodeagent.base.text import plural
from nodeagent.fleet.problem import Problem
from nodeagent.fleet.remedies import rule_for_nodes_like
from nodeagent.fleet.usage import Fleet, NodeUsage
from nodeagent.limits.enforcement import HOLDER_MISSING
from nodeagent.limits.inputs import part_of


def node_problems(fleet: Fleet, usage: NodeUsage, broken_keys: Container[str]) -> Iterator[Problem]:
    """`broken_keys` are named once for the fleet, and so not again for every node."""
    node = usage.node

    def problem(kind: str, message: str, driver: str | None = None, setting: str | None = None) -> Problem:
        rule = rule_for_nodes_like(node, driver, setting) if driver and setting else None
        return Problem(
            kind, f"node/{node.name}", f"{driver}: {message}" if driver else message, node.name, driver, rule
        )

    if usage.has_agent is False:
        yield problem("NoAgent", "no agent pod is running and ready")
    if node.report_problem:
        yield problem("NoReport", node.report_problem)
    for source, message in node.failing_sources.items():
        if part_of(source) not in broken_keys:
            yield problem("SourceFailing", f"{source}: {message}")
    # A webhook that is installed may still be down, which only the agent's dry runs show.
    for driver in sorted(usage.csinode.pinned_drivers):
        if fleet.snapshot.has_holder is False or driver in node.unheld_pins:
            yield problem("HolderMissing", HOLDER_MISSING, driver)
    for driver, decision in node.decisions.items():
        if (verdict := fleet.verdict(usage, driver)) and not verdict.enforced:
            yield problem("NotEnforced", f"{verdict.reason}: {verdict.message}", driver)
        if decision.learned is not None:
            message = (
                f"the cloud refused more than {plural(decision.learned, 'volume')}, so that is now the limit. "
                "Without a rule, each node of its kind hangs a pod to learn the same"
            )
            yield problem("LimitLearned", message, driver, f"limit: {decision.learned}")
        if decision.unknown_type and not decision.is_set_by_rule:
            remedy = "Upgrade, set agent.cloudApi, or set a limit by rule"
            yield problem(
                "UnknownType", f"the machine type {node.machine_type or '(not given)'} is unknown. {remedy}", driver
            )
