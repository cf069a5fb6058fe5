"""`volume-limits status`"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from nodeagent.base.text import byte_size, plural, some_of
from nodeagent.cli import options
from nodeagent.cli.findings import show_ignored, show_problems
from nodeagent.cli.fleet import check_grouping, from_option, open_source, require_pods
from nodeagent.cli.output import bar, coloured, echo_line, echo_paragraph, echo_table, output_option, show
from nodeagent.cli.page.render import show_status_page
from nodeagent.cli.report_options import (
    check_option,
    exit_code_option,
    exit_on_problems,
    ignore_option,
    tolerate_option,
)
from nodeagent.cli.scope import Heading, Scope, show_heading
from nodeagent.fleet.model.selectors import Toleration
from nodeagent.fleet.problems.ignoring import Ignore
from nodeagent.fleet.reports.picture import pictures_of
from nodeagent.fleet.reports.status import LOWER_COUNT, NO_DRIVER, Row, Status, Total, status_of
from nodeagent.fleet.scheduling.needs import TAINTED

_NODES_WITH = {NO_DRIVER: "that do not run the CSI driver", LOWER_COUNT: "whose CSINode count is below the limit"}


def show_status(status: Status, heading: Heading, wide: bool = False) -> None:
    show_heading(heading, status.verdict)
    echo_line()
    show_problems(status.problems, wide)
    if wide:
        show_ignored(status.ignored)
    for position, total in enumerate(status.totals):
        if position:
            echo_line()
        _show_driver(total, status.groups if status.by else status.limits, status.by, wide)
        _show_out_of_reach(total, status.limits)
        if total.corrections:
            echo_paragraph(total.corrections)
    if status.lacks_counts and status.limits:
        echo_paragraph("Where the CSINode count is unknown, the limit is the agent's, or the most that the type holds.")
    elif not (status.limits or status.namespace or status.lacks_counts):
        echo_line("No node has a volume limit.")


def _show_driver(total: Total, lines: Sequence[Any], by: str | None, wide: bool) -> None:
    share = math.floor(100 * total.used / total.limit) if total.limit else 100
    echo_line(f"{total.driver}: {plural(total.nodes, 'node')}, {total.full_nodes} full")
    own = [line for line in lines if line.driver == total.driver]
    if by == "namespace":
        cells = ((use.group or "(no pod)", use.pods, use.used, use.waiting) for use in own)
        echo_table(["NAMESPACE", "PODS", "USED", "WAITING"], cells)
    elif by:
        headers = [by.upper(), "NODES", "FULL", "LIMIT", "USED", "FREE", "USABLE", ""]
        if any(group.idle_cpu is not None for group in own):
            headers += ["IDLE CPU", "IDLE MEM"]
        echo_table(headers, map(_group_cells, own))
    else:
        headers = ["NODE", "LIMIT", "USED", "FREE", "USABLE", "", "ENFORCED"]
        if wide:
            headers += ["COUNT", "TYPE", "SOURCE", "FOREIGN", "STRANDED"]
        echo_table(headers, (_node_cells(row)[: len(headers)] for row in own))
    echo_line(f"{total.used} of {total.limit} slots used ({share}%), {total.free} free, {total.usable} usable")


def _show_out_of_reach(total: Total, rows: Sequence[Row]) -> None:
    for obstacle, slots in total.out_of_reach.items():
        text = f"Not usable: {slots} on nodes {_NODES_WITH.get(obstacle, f'that are {obstacle}')}"
        if obstacle == TAINTED:
            tainted = (row for row in rows if row.driver == total.driver and row.obstacle == TAINTED and row.free)
            keys = sorted({key for row in tainted for key in row.taints})
            text += f" with {some_of(keys)}. `--tolerate KEY` counts those slots too"
        echo_paragraph(f"{text}.")


def _group_cells(total: Total) -> list[object]:
    figures = [total.nodes, total.full_nodes, total.limit, total.used, total.free, total.usable]
    idle = [] if total.idle_cpu is None else [f"{total.idle_cpu:.1f}", byte_size(total.idle_memory or 0)]
    return [total.group or "(none)", *figures, bar(total.used, total.limit), *idle]


def _node_cells(row: Row) -> list[object]:
    enforced = "yes" if row.enforced else row.reason and coloured("no", "red")
    details = [row.count, row.machine_type or None, row.source, row.foreign_slots, row.stranded_slots]
    usable = row.obstacle or row.usable
    return [row.node, row.limit, row.used, row.free, usable, bar(row.used, row.limit), enforced, *details]


@click.command(epilog=options.examples("status -n shop", "status --by pool --check -o json"))
@options.cluster_options
@from_option
@options.selector_option
@options.driver_option
@options.by_option
@options.pool_label_option
@tolerate_option
@ignore_option
@check_option
@exit_code_option
@output_option("wide", "html")
def status(
    selector: str | None,
    driver: str | None,
    by: str | None,
    tolerations: tuple[Toleration, ...],
    ignores: tuple[Ignore, ...],
    check: bool,
    exit_code: int | None,
    output: str,
) -> None:
    """Shows each node's limit, used and free slots, with problems first."""
    scope = Scope(open_source(), selector, driver, ignores)
    fleet, selection = scope.read_quickly()
    check_grouping(fleet, by)
    if by == "namespace":
        require_pods(fleet)
    heading = scope.heading()

    def show_page(report: Status) -> None:
        show_status_page(report, pictures_of(fleet, selection, report.problems), heading)

    report = status_of(fleet, selection, by, tolerations)
    show_text = partial(show_status, heading=heading)
    show(report, output, text=show_text, wide=partial(show_text, wide=True), html=show_page)
    exit_on_problems(report.problems, check, exit_code)
