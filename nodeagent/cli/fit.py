"""`volume-limits fit`"""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence

import click

from nodeagent.base.text import plural, printable, some_of
from nodeagent.cli import options
from nodeagent.cli.fleet import NOT_JUDGED, check_driver, check_grouping, hint, read_fleet, require_pods, selected_nodes
from nodeagent.cli.text.terminal import echo_line, echo_paragraph, echo_table
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.fit import Drain, Room, plan_drain, room_for

BEST_CASE = "This is a best case: the scheduler takes pods in its own order, and may leave more waiting."
PODS_SHOWN = 10


@click.command()
@click.argument("nodes", metavar="[NODE]...", nargs=-1)
@click.option("--drain", is_flag=True, help="Whether the pods of the NODEs, or else of -l, find slots elsewhere.")
@click.option("--volumes", type=click.IntRange(min=1), metavar="N", help="How many more pods with N volumes fit.")
@click.option("--driver", metavar="NAME", help="With --volumes: their CSI driver.")
@click.option("--tolerate", metavar="KEY", multiple=True, help="With --volumes: a taint that they tolerate.")
@options.selector_option
@options.by_option
@options.cluster_options
@options.output_option("json")
def fit(
    nodes: tuple[str, ...],
    drain: bool,
    volumes: int | None,
    driver: str | None,
    tolerate: tuple[str, ...],
    selector: str | None,
    by: str | None,
    output: str,
) -> None:
    """Tells whether nodes can be drained, or how many more pods fit. Only slots are judged."""
    if drain and (volumes or driver or tolerate or not (nodes or selector)):
        raise click.UsageError("--drain takes NODEs or -l, and none of --volumes, --driver and --tolerate")
    if not drain and (nodes or not volumes or not driver or by == "namespace"):
        raise click.UsageError("give --drain NODE..., or --volumes N --driver NAME with --by zone or a label")
    api = options.connect()
    selected = selected_nodes(api, selector)
    fleet = require_pods(read_fleet(api, options.product_namespace()))
    check_driver(fleet, driver)
    check_grouping(fleet, by)
    in_scope = fleet.nodes.keys() & (selected or fleet.nodes)

    if volumes and driver:
        _tell_room(fleet, room_for(fleet, in_scope, driver, volumes, tolerate), volumes, driver, by, output)
        return
    drained = {name.removeprefix("node/") for name in nodes} or in_scope
    for name in sorted(drained - fleet.nodes.keys()):
        raise click.ClickException(printable(f"there is no node {name!r}. {hint(name, fleet.nodes)}"))
    planned = plan_drain(fleet, drained, closed=fleet.nodes.keys() - in_scope if nodes else ())
    _tell_drain(fleet, planned, sorted(drained), by, output)
    if planned.unplaced:
        sys.exit(1)


def _tell_drain(fleet: Fleet, drain: Drain, drained: Sequence[str], by: str | None, output: str) -> None:
    groups = drain.by(fleet, by) if by else {}
    if output == "json":
        document = {
            "unplaced": sorted(drain.unplaced),
            "reasons": drain.unplaced,
            "nodes": drained,
            "pods": len(drain.pods),
            "waiting": drain.waiting,
            "bestCase": drain.is_best_case,
            "groups": [{"group": group, "pods": pods, "unplaced": left} for group, (pods, left) in groups.items()],
            "note": NOT_JUDGED,
        }
        options.echo_json(document)
        return

    moving = f"Draining {plural(len(drained), 'node')} moves {plural(len(drain.pods), 'pod')} with volumes"
    if drain.unplaced:
        echo_paragraph(f"{moving}. No slots are left for {len(drain.unplaced)}:", colour="red")
    else:
        echo_paragraph(f"{moving}. There are slots for all.", colour="green")
    by_reason = defaultdict(list)
    for key, reason in sorted(drain.unplaced.items()):
        by_reason[reason].append(key)
    for reason, keys in by_reason.items():
        echo_paragraph(f"{some_of(keys, PODS_SHOWN)}: {reason}", indent=2)
    if by and groups:
        echo_table([by.upper(), "PODS", "UNPLACED"], ((group or "(none)", *groups[group]) for group in groups))
    _tell_waiting(drain.waiting)
    echo_paragraph(f"{BEST_CASE} {NOT_JUDGED}" if drain.is_best_case else NOT_JUDGED)


def _tell_room(fleet: Fleet, room: Room, volumes: int, driver: str, by: str | None, output: str) -> None:
    total, groups = sum(room.by_node.values()), room.by(fleet, by) if by else {}
    if output == "json":
        document = {
            "room": _finite(total),
            "driver": driver,
            "volumes": volumes,
            "waiting": room.waiting,
            "outOfReach": {obstacle: _finite(pods) for obstacle, pods in room.out_of_reach.items()},
            "groups": [{"group": group, "room": _finite(pods)} for group, pods in groups.items()],
            "note": NOT_JUDGED,
        }
        options.echo_json(document)
        return

    echo_paragraph(f"Room for pods with {plural(volumes, 'volume')} of {driver}: {_amount(total)}")
    if by and groups:
        echo_table([by.upper(), "ROOM"], ((group or "(none)", _amount(pods)) for group, pods in groups.items()))
    for obstacle, pods in sorted(room.out_of_reach.items()):
        echo_line(f"Not counted, on nodes that are {obstacle}: {_amount(pods)}")
    _tell_waiting(room.waiting)
    echo_line(NOT_JUDGED)


def _tell_waiting(pods: int) -> None:
    if pods:
        echo_paragraph(f"The same slots may go to {plural(pods, 'other pod')} with no node yet.", colour="yellow")


def _finite(pods: float) -> float | None:
    return None if pods == math.inf else pods


def _amount(pods: float) -> str:
    return "no limit" if pods == math.inf else str(pods)
