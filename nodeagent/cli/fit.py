"""`volume-limits fit`"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import click

from nodeagent.base.gaps import Missing, Weight, one_for_each_cause
from nodeagent.base.records import Record
from nodeagent.base.text import plural, printable, some_of
from nodeagent.cli import options
from nodeagent.cli.fleet import (
    check_driver,
    check_grouping,
    from_option,
    hint,
    open_source,
    read_whole_fleet,
    require_pods,
    selected_nodes,
)
from nodeagent.cli.output import echo_line, echo_paragraph, echo_table, output_option, show
from nodeagent.cli.report_options import exit_code_option, exit_on_findings, tolerate_option
from nodeagent.fleet.model.selectors import Toleration
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.reports.fit import (
    NO_REQUESTS,
    BudgetInTheWay,
    Drain,
    Losses,
    NewNodes,
    NotJudged,
    Room,
    Unplaced,
    plan_drain,
    plan_drain_with_new_nodes,
    room_for,
    try_each,
)
from nodeagent.fleet.scheduling.growth import Template
from nodeagent.kube.kinds import BUDGETS

BEST_CASE = "This is a best case: the scheduler takes pods in its own order, and may leave more waiting."
BEST_CASES = "The scheduler may miss room that was found here. To check one node, use `fit --drain`."
PODS_SHOWN, ENTRIES_SHOWN = 10, 20


def show_drain(drain: Drain) -> None:
    if drain.new_nodes:
        _show_new_nodes(drain.new_nodes, drain.unplaced)
    _show_verdict(drain)
    _show_reasons(drain.unplaced, drain.unplaced.with_volumes)
    if others := drain.unplaced.others:
        echo_paragraph(f"No room is left for {plural(len(others), 'pod')} with no volume:", colour="yellow")
        _show_reasons(drain.unplaced, others)
    if drain.by and drain.groups:
        rows = ((group or "(none)", *figures) for group, figures in drain.groups.items())
        echo_table([drain.by.upper(), "PODS", "UNPLACED"], rows)
    _show_budgets(drain.budgets)
    _show_waiting(drain.waiting)
    _show_not_judged(drain.not_judged)
    if drain.is_best_case:
        echo_paragraph(BEST_CASE)


def _show_new_nodes(new_nodes: NewNodes, unplaced: Unplaced) -> None:
    limits = " and ".join(f"{plural(limit, 'slot')} of {driver}" for driver, limit in new_nodes.limits.items())
    like = f"like {new_nodes.like}, with {limits or 'no limit'}"
    if not new_nodes.total:
        no_help = f"New nodes {like}, would not take the pods that are left."
        echo_paragraph(no_help if unplaced.shortages else "The drain needs no new node.")
        return
    echo_paragraph(f"The drain needs {plural(new_nodes.total, 'new node')} {like}:")
    rows = ((zone.zone or "(none)", zone.nodes, ", ".join(zone.decided_by)) for zone in new_nodes.zones)
    echo_table(["ZONE", "NODES", "DECIDED BY"], rows, indent=2)


def _show_verdict(drain: Drain) -> None:
    opening = "With the new nodes, draining" if drain.new_nodes and drain.new_nodes.total else "Draining"
    moving = f"{opening} {plural(len(drain.nodes), 'node')} moves {plural(drain.pods, 'pod')} with volumes"
    if drain.other_pods:
        moving += f", and {drain.other_pods} with none"
    if left := len(drain.unplaced.with_volumes):
        which = " with volumes" if drain.other_pods else ""
        echo_paragraph(f"{moving}. No room is left for {left}{which}:", colour="red")
    elif drain.unplaced.others:
        echo_paragraph(f"{moving}. There is room for the pods with volumes.")
    else:
        echo_paragraph(f"{moving}. There is room for all.", colour="green")


def _show_reasons(unplaced: Unplaced, keys: Sequence[str]) -> None:
    by_reason = defaultdict(list)
    for key in keys:
        by_reason[unplaced.shortages[key].text].append(key)
    for reason, alike in by_reason.items():
        echo_paragraph(f"{some_of(alike, PODS_SHOWN)}: {reason}", indent=2)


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


def _show_not_judged(items: Sequence[NotJudged]) -> None:
    for item in items:
        of_pods = f" for {some_of(item.pods)}" if item.pods else ""
        echo_paragraph(f"Not judged{of_pods}: {item.what}.", colour="yellow")


def show_losses(losses: Losses) -> None:
    tried, cannot_lose = plural(losses.tried, losses.each), losses.cannot_lose
    if cannot_lose:
        echo_paragraph(f"Of {tried}, the cluster could not lose {len(cannot_lose)}.", colour="red")
    else:
        echo_paragraph(
            f"Of {tried}, the cluster could lose any one: its pods with volumes would find room.", colour="green"
        )
    for name in cannot_lose[:ENTRIES_SHOWN]:
        unplaced = losses.unplaced[name]
        echo_line(f"Without {name}, no room is left for {plural(len(unplaced.with_volumes), 'pod')} with volumes:")
        _show_reasons(unplaced, unplaced.with_volumes)
    _show_rest(len(cannot_lose))
    if names := [name for name, unplaced in losses.unplaced.items() if unplaced.others]:
        text = f"Each of these losses would leave pods with no volume waiting: {some_of(names, PODS_SHOWN)}."
        echo_paragraph(f"{text} `fit --drain` names the pods.", colour="yellow")
    _show_not_judged(losses.not_judged)
    if losses.is_best_case:
        echo_paragraph(BEST_CASES)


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


class _Question(Record):
    nodes: tuple[str, ...]
    drain: bool
    add_like: str | None
    slots: int | None
    each: str | None
    volumes: int | None
    driver: str | None
    tolerations: tuple[Toleration, ...]
    selector: str | None
    by: str | None

    def check(self) -> None:
        if self.add_like is not None and not self.drain:
            raise click.UsageError("--add-like goes with --drain")
        if self.slots is not None and self.add_like is None:
            raise click.UsageError("--slots goes with --add-like")
        is_about_new_pods = self.volumes or self.tolerations or (self.driver and self.slots is None)
        if self.each:
            if self.drain or self.nodes or self.by or is_about_new_pods:
                raise click.UsageError("--each takes -l, and no NODE, --drain, --volumes, --driver, --tolerate or --by")
        elif self.drain:
            if is_about_new_pods or not (self.nodes or self.selector):
                raise click.UsageError("--drain takes NODEs or -l, and none of --volumes, --driver and --tolerate")
        elif self.nodes or not self.volumes or not self.driver or self.by == "namespace":
            raise click.UsageError(
                "give --drain NODE..., or --each node or zone, or --volumes N --driver NAME with --by zone or a label"
            )


@click.command(epilog=options.examples("fit --drain -l pool=old --add-like new-1", "fit --each zone"))
@click.argument("nodes", metavar="[NODE]...", nargs=-1)
@click.option("--drain", is_flag=True, help="Whether the pods of the NODEs, or else of -l, find room elsewhere.")
@click.option("--add-like", metavar="NODE", help="With --drain: how many new nodes like that one the drain needs.")
@click.option("--slots", type=click.IntRange(min=0), metavar="N", help="With --add-like: the new nodes' limit.")
@click.option("--each", type=click.Choice(["node", "zone"]), help="Which of them the cluster could not lose.")
@click.option("--volumes", type=click.IntRange(min=1), metavar="N", help="How many more pods with N volumes fit.")
@click.option("--driver", metavar="NAME", help="With --volumes or --slots: the CSI driver.")
@tolerate_option
@options.selector_option
@options.by_option
@options.pool_label_option
@options.cluster_options
@from_option
@exit_code_option
@output_option()
def fit(output: str, exit_code: int | None, **given: Any) -> None:
    """Tells whether nodes can be drained or lost, or how many more pods fit."""
    question = _Question(**given)
    question.check()
    api = open_source(warn_of_gaps=question.volumes is not None)
    certain = [gap for gap in api.gaps if gap.weight is Weight.PROBLEM]
    if any(gap.missing in (Missing.OTHER_NAMESPACES, Missing.SOME_OBJECTS) for gap in certain):
        lacks = "; ".join(gap.cause for gap in one_for_each_cause(certain))
        raise click.ClickException(printable(f"objects that take up room on nodes are missing, since {lacks}"))
    selected = selected_nodes(api, question.selector)
    fleet = require_pods(read_whole_fleet(api, extras=[BUDGETS] if question.drain else []))
    check_driver(fleet, question.driver)
    check_grouping(fleet, question.by)
    in_scope = fleet.nodes.keys() & (selected or fleet.nodes)

    if question.volumes and question.driver:
        room = room_for(fleet, in_scope, question.driver, question.volumes, question.tolerations, question.by)
        show(room, output, text=show_room)
        return
    if question.each:
        losses = try_each(fleet, question.each, in_scope)
        if not losses.tried:
            raise click.ClickException("no node has a zone label" if in_scope else "there are no nodes")
        show(losses, output, text=show_losses)
        leaves_pods_waiting = bool(losses.cannot_lose)
    else:
        planned = _plan(fleet, question, in_scope)
        show(planned, output, text=show_drain)
        leaves_pods_waiting = bool(planned.unplaced.with_volumes)
    # What was not read may hide volumes or requests.
    failed_to_look = fleet.snapshot.lacks(Missing.FIELDS, Missing.OTHER_NAMESPACES)
    exit_on_findings(found=leaves_pods_waiting, failed_to_look=failed_to_look, exit_code=exit_code)


def _plan(fleet: Fleet, question: _Question, in_scope: set[str]) -> Drain:
    drained = {_node_named(fleet, name).node.name for name in sorted(question.nodes)} or in_scope
    closed = fleet.nodes.keys() - in_scope if question.nodes else set()
    if question.add_like is None:
        return plan_drain(fleet, drained, closed, question.by)
    like, slots = _node_named(fleet, question.add_like), {}
    if question.slots is not None:
        slots = {question.driver or _only_driver(fleet, like, drained): question.slots}
    return plan_drain_with_new_nodes(Template(fleet, like, slots), drained, closed, question.by)


def _node_named(fleet: Fleet, typed: str) -> NodeUsage:
    name = typed.removeprefix("node/")
    if name not in fleet.nodes:
        raise click.ClickException(printable(f"there is no node {name!r}. {hint(name, fleet.nodes)}"))
    return fleet.nodes[name]


def _only_driver(fleet: Fleet, like: NodeUsage, drained: Collection[str]) -> str:
    """The CSI driver that --slots must mean: of those with a limit on the node, the one that the drained pods use."""
    limited = {driver for driver in like.drivers if like.limit(driver).volumes is not None}
    in_use = {volume.driver for name in drained for volume in fleet.nodes[name].volumes}
    drivers = sorted(limited & in_use or in_use or limited)
    if len(drivers) != 1:
        choices = f": {' or '.join(drivers)}" if drivers else ""
        raise click.UsageError(printable(f"--slots needs --driver to name the CSI driver{choices}"))
    return drivers[0]
