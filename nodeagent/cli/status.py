"""`volume-limits status`"""

import difflib
import gc
import math
import sys
from collections import defaultdict
from collections.abc import Sequence

import click

from nodeagent.base.objects import name_of
from nodeagent.base.text import plural, printable, some_of
from nodeagent.base.values import to_json
from nodeagent.cli import options
from nodeagent.cli.text import bar, coloured, echo_line, echo_paragraph, echo_table, with_progress
from nodeagent.fleet.problem import Problem
from nodeagent.fleet.problems import find_problems
from nodeagent.fleet.totals import Row, Total, rows_of, totals_of
from nodeagent.fleet.usage import Fleet
from nodeagent.kube.api import NODES
from nodeagent.kube.snapshots import list_fleet

SUBJECTS_SHOWN = 3


@click.command()
@options.cluster_options
@click.option("-l", "--selector", help="Only the nodes with these labels, as in kubectl.")
@click.option("--driver", metavar="NAME", help="Only this CSI driver.")
@click.option("--check", is_flag=True, help="Exit with 1 if anything needs a person.")
@options.output_option("wide", "json")
def status(selector: str | None, driver: str | None, check: bool, output: str) -> None:
    """Shows each node's limit, used and free slots, with problems first."""
    gc.set_threshold(100_000)  # At the default, a third of its CPU goes to searching parsed JSON for cycles.
    api = options.connect()
    selected = {name_of(node) for node in api.items(NODES, labelSelector=selector)} if selector else None
    if selected is not None and not selected:
        raise click.ClickException(f"no node has the labels {printable(selector or '')}")
    fleet = Fleet(
        list_fleet(
            api, lambda path: with_progress(api.items(path), path.rpartition("/")[2]), options.product_namespace()
        )
    )
    if driver is not None and driver not in fleet.drivers:
        raise click.ClickException(printable(f"no node has the driver {driver!r}. {_hint(driver, fleet.drivers)}"))

    def is_asked_for(item: Row | Problem) -> bool:
        has_node = selected is None or item.node is None or item.node in selected
        return has_node and (driver is None or item.driver in (None, driver))

    problems = list(filter(is_asked_for, find_problems(fleet)))
    troubled = {problem.node for problem in problems}
    rows = [row for usage in fleet.nodes.values() for row in rows_of(fleet, usage) if is_asked_for(row)]
    rows.sort(key=lambda row: (row.node not in troubled, row.limit - row.used, row.node, row.driver))
    totals = totals_of(rows)

    if output == "json":
        sections: dict[str, Sequence[object]] = {"problems": problems, "limits": rows, "totals": totals}
        options.echo_json({name: [to_json(item) for item in items] for name, items in sections.items()})
    else:
        _show_problems(problems)
        _show_rows(rows, totals, wide=output == "wide")
    if check and problems:
        sys.exit(1)


def _hint(driver: str, known: set[str]) -> str:
    containing = sorted(name for name in known if driver.lower() in name.lower())
    nearest = containing or difflib.get_close_matches(driver, sorted(known), n=1, cutoff=0)
    return f"Did you mean {' or '.join(nearest)}?" if nearest else "No node has any."


def _show_problems(problems: Sequence[Problem]) -> None:
    alike = defaultdict(list)
    for problem in problems:
        alike[problem.kind, problem.message, problem.rule].append(problem.subject)
    for (kind, message, rule), subjects in alike.items():
        echo_line(coloured(f"{kind}: {some_of(subjects, SUBJECTS_SHOWN)}", "red"))
        echo_paragraph(message, indent=2)
        if rule:
            echo_line("Add to overrides.rules:", indent=2)
            echo_line(f"- {rule}", indent=2)
    if problems:
        echo_line()


def _show_rows(rows: Sequence[Row], totals: Sequence[Total], wide: bool) -> None:
    if not rows:
        echo_line("No node has a limit here.")
        return
    headers = ["NODE", "DRIVER", "LIMIT", "USED", "FREE", "", "ENFORCED"]
    if wide:
        headers += ["COUNT", "TYPE", "SOURCE", "FOREIGN", "STRANDED"]
    echo_table(headers, (_cells(row)[: len(headers)] for row in rows))
    echo_line()
    for total in totals:
        nodes = f"{plural(total.nodes, 'node')}, {total.full_nodes} full"
        share = math.floor(100 * total.used / total.limit) if total.limit else 100
        echo_line(f"{total.driver}: {total.used} of {total.limit} slots used ({share}%), {total.free} free; {nodes}")


def _cells(row: Row) -> list[object]:
    enforced = "yes" if row.enforced else row.reason and coloured(f"no ({row.reason})", "red")
    details = [row.count, row.machine_type or None, row.source, row.foreign_slots, row.stranded_slots]
    return [row.node, row.driver, row.limit, row.used, row.free, bar(row.used, row.limit), enforced, *details]
