"""The answers of `fit` as text."""

import math
from collections import defaultdict
from collections.abc import Sequence

from nodeagent.base.text import plural, some_of
from nodeagent.cli.findings import echo_labelled, show_ignored, show_problems
from nodeagent.cli.output import echo_line, echo_paragraph, echo_table
from nodeagent.fleet.reports.fit import BudgetInTheWay, Losses, NewNodes, Plan
from nodeagent.fleet.reports.fit_manifests import ManifestFit, WorkloadAnswer
from nodeagent.fleet.reports.room import NO_REQUESTS, Room
from nodeagent.fleet.scheduling.outcome import FitVerdict, NotJudged, Outcome, Unplaced

BEST_CASE = "This is a best case: the scheduler takes pods in its own order, and may leave more waiting."
BY_ORDER = "How many pods wait depends on the order in which the controllers and the scheduler take them."
UNPROVEN = "Another placement may have room for all. There are too many to try."
PODS_SHOWN, ENTRIES_SHOWN = 10, 20
COLOURS = {FitVerdict.FITS: "green", FitVerdict.MAY_FIT: "yellow", FitVerdict.DOES_NOT_FIT: "red"}


def _show_verdict(verdict: FitVerdict, text: str) -> None:
    echo_paragraph(f"{verdict}: {text}", colour=COLOURS[verdict])


def show_drain(plan: Plan) -> None:
    unplaced = plan.outcome.unplaced
    opening = "With the new nodes, draining" if plan.new_nodes and plan.new_nodes.total else "Draining"
    moving = f"{opening} {plural(len(plan.nodes), 'node')} moves {plural(plan.pods, 'pod')} with volumes"
    if plan.other_pods:
        moving += f", and {plan.other_pods} with none"
    if left := len(unplaced.with_volumes):
        _show_verdict(
            plan.verdict, f"{moving}. No room is left for {left}{' with volumes' if plan.other_pods else ''}:"
        )
    else:
        _show_verdict(
            plan.verdict, f"{moving}. There is room for {'the pods with volumes' if unplaced.others else 'all'}."
        )
    _show_reasons(unplaced, unplaced.with_volumes)
    if unplaced.others:
        echo_paragraph(f"No room is left for {plural(len(unplaced.others), 'pod')} with no volume:")
        _show_reasons(unplaced, unplaced.others)
    if plan.new_nodes:
        _show_new_nodes("The drain needs", plan.new_nodes, unplaced)
    if plan.by and plan.groups:
        rows = ((group or "(none)", *figures) for group, figures in plan.groups.items())
        echo_table([plan.by.upper(), "PODS", "UNPLACED"], rows)
    _show_budgets(plan.budgets)
    _show_waiting(plan.waiting)
    _show_doubts(plan.outcome, BEST_CASE)


def show_manifests(answer: ManifestFit) -> None:
    plan, unplaced = answer.plan, answer.plan.outcome.unplaced
    of_workloads = {key for workload in answer.workloads for key in workload.unplaced}
    of_the_drain = [key for key in unplaced.shortages if key not in of_workloads]
    _show_verdict(answer.verdict, _summary(answer, sum(each.waiting for each in answer.workloads) + len(of_the_drain)))
    if answer.workloads:
        rows = ((each.workload, each.source, each.change.value, each.pods, each.waiting) for each in answer.workloads)
        echo_table(["WORKLOAD", "FILE", "CHANGE", "NEW PODS", "WAITING"], rows, indent=2)
    echo_line()
    for workload in answer.workloads:
        if workload.waiting:
            _show_workload(workload, unplaced)
    if of_the_drain:
        echo_paragraph(f"No room is left for {plural(len(of_the_drain), 'pod')} of the drained nodes:", colour="red")
        _show_reasons(unplaced, of_the_drain)
    show_problems(answer.problems, wide=True)
    show_ignored(answer.ignored)
    if plan.new_nodes:
        _show_new_nodes("The pods need", plan.new_nodes, unplaced)
    elif any(workload.lacks_nodes for workload in answer.workloads):
        echo_paragraph("Nodes that an autoscaler would add are not counted. `--add-like NODE` tells how many it takes.")
    _show_budgets(plan.budgets)
    _show_doubts(plan.outcome, BY_ORDER)
    if answer.passed_over:
        kinds = ", ".join(f"{count} {kind}" for kind, count in answer.passed_over.items())
        echo_paragraph(f"These objects make no pods: {kinds}.")


def _summary(answer: ManifestFit, waiting: int) -> str:
    plan, pods = answer.plan, answer.plan.pods + answer.plan.other_pods
    if waiting:
        parts = [f"{waiting} of {plural(pods, 'pod')} would wait"]
    elif answer.verdict is FitVerdict.MAY_FIT:
        parts = ["no pod is known to wait, but not all is certain"]
    else:
        parts = [f"there is room for {plural(pods, 'pod')}" if pods else "no pod needs a node"]
    if plan.nodes:
        parts.append(f"with {plural(len(plan.nodes), 'node')} drained")
    if plan.new_nodes and plan.new_nodes.total:
        parts.append(f"with {plural(plan.new_nodes.total, 'new node')}")
    if problems := sum(not problem.is_warning for problem in answer.problems):
        parts.append(f"and {plural(problems, 'problem')} would follow")
    return f"{', '.join(parts)}."


def _show_workload(workload: WorkloadAnswer, unplaced: Unplaced) -> None:
    decided = f", decided by {' and '.join(workload.decided_by)}" if workload.decided_by else ""
    heading = f"{workload.workload} ({workload.source}): {plural(workload.waiting, 'pod')} would wait{decided}"
    echo_paragraph(heading, colour="red")
    _show_reasons(unplaced, workload.unplaced, most=3, label="- ")
    echo_labelled("Fix", workload.remedy or "")
    echo_line()


def _show_new_nodes(who_needs: str, new_nodes: NewNodes, unplaced: Unplaced) -> None:
    limits = " and ".join(f"{plural(limit, 'slot')} of {driver}" for driver, limit in new_nodes.limits.items())
    like = f"like {new_nodes.like}, with {limits or 'no limit'}"
    if not new_nodes.total:
        no_help = f"New nodes {like}, would not take the pods that are left."
        echo_paragraph(no_help if unplaced.shortages else f"{who_needs} no new node.")
        return
    echo_paragraph(f"{who_needs} {plural(new_nodes.total, 'new node')} {like}:")
    rows = ((zone.zone or "(none)", zone.nodes, ", ".join(zone.decided_by)) for zone in new_nodes.zones)
    echo_table(["ZONE", "NODES", "DECIDED BY"], rows, indent=2)


def _show_reasons(unplaced: Unplaced, keys: Sequence[str], most: int = PODS_SHOWN, label: str = "") -> None:
    by_reason = defaultdict(list)
    for key in keys:
        by_reason[unplaced.shortages[key].text].append(key)
    for reason, alike in by_reason.items():
        echo_paragraph(f"{some_of(alike, most)}: {reason}", indent=2, label=label)


def _show_budgets(budgets: Sequence[BudgetInTheWay]) -> None:
    """A budget that only has the drain wait for replacements is doing its job, and is left to the JSON."""
    blocking = [budget for budget in budgets if budget.blocks]
    if blocking:
        echo_paragraph(f"{plural(len(blocking), 'PodDisruptionBudget')} would block the drain:", colour="yellow")
    for budget in blocking[:ENTRIES_SHOWN]:
        echo_paragraph(f"{budget.budget} {budget.reason}. It covers {some_of(budget.pods)}", indent=2)
    _show_rest(len(blocking))


def _show_rest(entries: int) -> None:
    if entries > ENTRIES_SHOWN:
        echo_line(f"{entries - ENTRIES_SHOWN} more. -o json lists them all.")


def _show_doubts(outcome: Outcome, of_the_order: str) -> None:
    _show_not_judged(outcome.not_judged)
    if outcome.is_best_case:
        echo_paragraph(of_the_order)
    if outcome.is_best_case and outcome.unplaced.shortages and not outcome.is_impossible:
        echo_paragraph(UNPROVEN)


def _show_not_judged(items: Sequence[NotJudged]) -> None:
    """Those that could change the verdict come first."""
    for item in sorted(items, key=lambda item: not item.may_change_verdict):
        of_pods = f" for {some_of(item.pods)}" if item.pods else ""
        if item.may_change_verdict:
            echo_paragraph(f"Not judged{of_pods}: {item.what}.", colour="yellow")
        else:
            echo_paragraph(f"Not judged, with no effect on the verdict: {item.what}.")


def show_losses(losses: Losses) -> None:
    tried = plural(losses.tried, losses.each)
    lost = [name for name, outcome in losses.outcomes.items() if outcome.verdict is FitVerdict.DOES_NOT_FIT]
    if lost:
        _show_verdict(losses.verdict, f"Of {tried}, the cluster could not lose {len(lost)}.")
    elif losses.verdict is FitVerdict.MAY_FIT:
        _show_verdict(losses.verdict, f"Of {tried}, it is not certain that the cluster could lose any one.")
    else:
        _show_verdict(losses.verdict, f"Of {tried}, the cluster could lose any one: its pods would find room.")
    for name in lost[:ENTRIES_SHOWN]:
        unplaced = losses.outcomes[name].unplaced
        echo_line(f"Without {name}, no room is left for {plural(len(unplaced.shortages), 'pod')}:")
        _show_reasons(unplaced, [*unplaced.with_volumes, *unplaced.others])
    _show_rest(len(lost))
    if losses.uncertain:
        text = f"The loss of each of these may leave pods waiting: {some_of(losses.uncertain, PODS_SHOWN)}."
        echo_paragraph(f"{text} `fit --drain` says why.", colour="yellow")
    _show_not_judged(losses.not_judged)


def show_room(room: Room) -> None:
    echo_paragraph(f"Room for pods with {plural(room.volumes, 'volume')} of {room.driver}: {_amount(room.total)}")
    if room.by and room.groups:
        rows = ((group or "(none)", _amount(pods)) for group, pods in room.groups.items())
        echo_table([room.by.upper(), "ROOM"], rows)
    for obstacle, pods in room.out_of_reach.items():
        echo_line(f"Not counted, on nodes that are {obstacle}: {_amount(pods)}")
    _show_waiting(room.waiting)
    echo_line(NO_REQUESTS)


def _show_waiting(pods: int) -> None:
    if pods:
        echo_paragraph(f"{plural(pods, 'unscheduled pod')} may take the same slots.", colour="yellow")


def _amount(pods: float) -> str:
    return "no limit" if pods == math.inf else str(pods)
