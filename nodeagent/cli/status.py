"""`volume-limits status`"""

import math
import sys
from collections.abc import Sequence
from typing import Any

import click

from nodeagent.base.text import plural
from nodeagent.base.values import to_json
from nodeagent.cli import options
from nodeagent.cli.fleet import Scope, check_driver, check_grouping, read_fleet, require_pods, selected_nodes
from nodeagent.cli.text.problems import show_problems
from nodeagent.cli.text.terminal import bar, coloured, echo_line, echo_table
from nodeagent.fleet.problems.kinds import by_severity
from nodeagent.fleet.problems.search import find_problems
from nodeagent.fleet.reports.status import Row, Total, rows_of, totals_by, totals_of, use_by_namespace


@click.command()
@options.cluster_options
@options.selector_option
@options.driver_option
@options.by_option
@options.check_option
@options.output_option("wide", "json")
def status(selector: str | None, driver: str | None, by: str | None, check: bool, output: str) -> None:
    """Shows each node's limit, used and free slots, with problems first."""
    api = options.connect()
    scope = Scope(selected_nodes(api, selector), driver)
    fleet = read_fleet(api, options.product_namespace())
    check_driver(fleet, driver)
    check_grouping(fleet, by)

    problems = [each for each in find_problems(fleet) if scope.has(each.node, each.driver)]
    troubled = {each.node for each in problems if not each.is_warning}
    rows = [row for usage in fleet.nodes.values() for row in rows_of(fleet, usage) if scope.has(row.node, row.driver)]
    rows.sort(key=lambda row: (row.node not in troubled, row.limit - row.used, row.node, row.driver))
    sections: dict[str, Sequence[Any]] = {"limits": rows, "totals": totals_of(rows)}
    if by:
        sections["groups"] = (
            use_by_namespace(require_pods(fleet), rows) if by == "namespace" else totals_by(fleet, rows, by)
        )

    if output == "json":
        options.echo_json(by_severity(problems) | {name: list(map(to_json, items)) for name, items in sections.items()})
    else:
        show_problems(problems)
        for position, total in enumerate(sections["totals"]):
            if position:
                echo_line()
            _show_driver(total, sections.get("groups", rows), by, wide=output == "wide")
        if not rows:
            echo_line("No node has a limit here.")
    if check and troubled:
        sys.exit(1)


def _show_driver(total: Total, lines: Sequence[Any], by: str | None, wide: bool) -> None:
    share = math.floor(100 * total.used / total.limit) if total.limit else 100
    echo_line(f"{total.driver}: {plural(total.nodes, 'node')}, {total.full_nodes} full")
    own = [line for line in lines if line.driver == total.driver]
    if by == "namespace":
        cells = ((use.group or "(no pod)", use.pods, use.used, use.waiting) for use in own)
        echo_table(["NAMESPACE", "PODS", "USED", "WAITING"], cells)
    elif by:
        headers = [by.upper(), "NODES", "FULL", "LIMIT", "USED", "FREE", "USABLE", ""]
        echo_table(headers, map(_group_cells, own))
    else:
        headers = ["NODE", "LIMIT", "USED", "FREE", "USABLE", "", "ENFORCED"]
        if wide:
            headers += ["COUNT", "TYPE", "SOURCE", "FOREIGN", "STRANDED"]
        echo_table(headers, (_node_cells(row)[: len(headers)] for row in own))
    echo_line(f"{total.used} of {total.limit} slots used ({share}%), {total.free} free, {total.usable} usable")


def _group_cells(total: Total) -> list[object]:
    figures = [total.nodes, total.full_nodes, total.limit, total.used, total.free, total.usable]
    return [total.group or "(none)", *figures, bar(total.used, total.limit)]


def _node_cells(row: Row) -> list[object]:
    enforced = "yes" if row.enforced else row.reason and coloured("no", "red")
    details = [row.count, row.machine_type or None, row.source, row.foreign_slots, row.stranded_slots]
    usable = row.obstacle or row.usable
    return [row.node, row.limit, row.used, row.free, usable, bar(row.used, row.limit), enforced, *details]
