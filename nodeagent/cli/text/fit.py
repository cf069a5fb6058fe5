"""`fit` as text."""

import math
from collections import defaultdict
from collections.abc import Sequence

from nodeagent.base.text import plural, some_of
from nodeagent.cli.text.terminal import echo_line, echo_paragraph, echo_table
from nodeagent.fleet.reports.budgets import BudgetInTheWay
from nodeagent.fleet.reports.drain import Drain, NewNodes
from nodeagent.fleet.reports.losses import Losses
from nodeagent.fleet.reports.room import NO_REQUESTS, Room
from nodeagent.fleet.reports.unplaced import NotJudged, Unplaced

BEST_CASE = "This is a best case: the scheduler takes pods in its own order, and may leave more waiting."
BEST_CASES = "Where room was found, the scheduler may miss it. Check with `fit --drain NODE`."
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
    rows = ((each.zone or "(none)", each.nodes, ", ".join(each.decided_by)) for each in new_nodes.zones)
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
        echo_paragraph(f"{moving}. There is room for those with volumes.")
    else:
        echo_paragraph(f"{moving}. There is room for all.", colour="green")


def _show_reasons(unplaced: Unplaced, keys: Sequence[str]) -> None:
    by_reason = defaultdict(list)
    for key in keys:
        by_reason[unplaced.shortages[key].text].append(key)
    for reason, alike in by_reason.items():
        echo_paragraph(f"{some_of(alike, PODS_SHOWN)}: {reason}", indent=2)


def _show_budgets(budgets: Sequence[BudgetInTheWay]) -> None:
    if budgets:
        echo_paragraph(f"{plural(len(budgets), 'disruption budget')} would hold the drain up:", colour="yellow")
    for each in budgets[:ENTRIES_SHOWN]:
        echo_paragraph(f"{each.budget} {each.reason}. It guards {some_of(each.pods)}", indent=2)
    _show_rest(len(budgets))


def _show_rest(entries: int) -> None:
    if entries > ENTRIES_SHOWN:
        echo_line(f"{entries - ENTRIES_SHOWN} more. -o json lists them all.")


def _show_not_judged(items: Sequence[NotJudged]) -> None:
    for each in items:
        of_pods = f" for {some_of(each.pods)}" if each.pods else ""
        echo_paragraph(f"Not judged{of_pods}: {each.what}.", colour="yellow")


def show_losses(losses: Losses) -> None:
    tried, cannot_lose = plural(losses.tried, losses.each), losses.cannot_lose
    if cannot_lose:
        echo_paragraph(f"Of {tried}, the cluster could not lose {len(cannot_lose)}.", colour="red")
    else:
        echo_paragraph(f"Of {tried}, any one could go, and its pods with volumes would find room.", colour="green")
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
        echo_paragraph(f"The same slots may go to {plural(pods, 'other pod')} with no node yet.", colour="yellow")


def _amount(pods: float) -> str:
    return "no limit" if pods == math.inf else str(pods)
