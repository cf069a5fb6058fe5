"""`status` as text."""

import math
from collections.abc import Sequence
from typing import Any

from nodeagent.base.text import byte_size, plural, some_of
from nodeagent.cli.text.problems import show_problems
from nodeagent.cli.text.terminal import bar, coloured, echo_line, echo_paragraph, echo_table
from nodeagent.fleet.reports.status import LOWER_COUNT, NO_DRIVER, Row, Status, Total
from nodeagent.fleet.scheduling.needs import TAINTED

_NODES_WITH = {NO_DRIVER: "that do not run the driver", LOWER_COUNT: "whose CSINode count is below the limit"}


def show_status(status: Status, wide: bool = False) -> None:
    show_problems(status.problems)
    for position, total in enumerate(status.totals):
        if position:
            echo_line()
        _show_driver(total, status.groups if status.by else status.limits, status.by, wide)
        _show_out_of_reach(total, status.limits)
        if total.corrections:
            echo_paragraph(total.corrections)
    if not status.limits:
        echo_line("No node has a limit here.")


def show_wide_status(status: Status) -> None:
    show_status(status, wide=True)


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
            text += f" with {some_of(keys)}. `--tolerate KEY` counts those too"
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
