"""`volume-limits status`"""

import difflib
import gc
import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

import click

from nodeagent.base.objects import name_of
from nodeagent.base.text import plural, printable, some_of
from nodeagent.base.values import to_json, value
from nodeagent.cli import options
from nodeagent.cli.text import bar, coloured, echo_line, echo_paragraph, echo_table, with_progress
from nodeagent.fleet.problems import Problem, find_problems
from nodeagent.fleet.snapshot import Fleet, FleetNode, read_fleet
from nodeagent.kube.api import NODES, Api, ApiError, scheduler_reads_keys
from nodeagent.kube.holder import is_holder_installed

SUBJECTS_SHOWN = 3


@value
class Row:
    node: str
    driver: str
    limit: int
    used: int
    free: int
    enforced: bool | None  # None where the agent has no limit to enforce.
    reason: str | None
    count: int | None
    machine_type: str
    source: str
    foreign_slots: int
    stranded_slots: int


@value
class Total:
    driver: str
    nodes: int
    limit: int
    used: int
    free: int
    full_nodes: int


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
    fleet = read_fleet(
        lambda path: with_progress(api.items(path), path.rpartition("/")[2]),
        options.product_namespace(),
        scheduler_reads_keys(api),
    )
    if driver is not None and driver not in fleet.drivers:
        raise click.ClickException(printable(f"no node has the driver {driver!r}. {_hint(driver, fleet.drivers)}"))
    if any(node.pins for node in fleet.nodes.values()):
        fleet.has_holder = _has_holder(api)

    def is_asked_for(item: Row | Problem) -> bool:
        has_node = selected is None or item.node is None or item.node in selected
        return has_node and (driver is None or item.driver in (None, driver))

    problems = list(filter(is_asked_for, find_problems(fleet)))
    troubled = {problem.node for problem in problems}
    rows = [row for node in fleet.nodes.values() for row in _rows(fleet, node) if is_asked_for(row)]
    rows.sort(key=lambda row: (row.node not in troubled, row.limit - row.used, row.node, row.driver))
    totals = _totals(rows)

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


def _has_holder(api: Api) -> bool | None:
    try:
        return is_holder_installed(api)
    except ApiError as error:
        if error.status != 403:
            raise
        return None  # The agents' own findings stand in.


def _rows(fleet: Fleet, node: FleetNode) -> Iterator[Row]:
    for driver in node.decisions.keys() | node.counts.keys():
        if (limit := node.limit(driver)) is None:
            continue
        decision, verdict = node.decisions.get(driver), fleet.verdict(node, driver)
        by_rule = decision and decision.is_set_by_rule
        yield Row(
            node=node.identity.name,
            driver=driver,
            limit=limit,
            used=node.used(driver),
            free=max(0, limit - node.used(driver)),
            enforced=verdict.enforced if verdict else None,
            reason=verdict.reason if verdict else None,
            count=node.counts.get(driver),
            machine_type=node.identity.instance_type,
            source="rule" if by_rule else ((decision and decision.chosen) or "csinode").partition(":")[0],
            foreign_slots=sum((decision.foreign_slots or {}).values()) if decision else 0,
            stranded_slots=decision.stranded if decision else 0,
        )


def _totals(rows: Sequence[Row]) -> list[Total]:
    by_driver = defaultdict(list)
    for row in rows:
        by_driver[row.driver].append(row)
    return [
        Total(
            driver=driver,
            nodes=len(own),
            limit=sum(row.limit for row in own),
            used=sum(row.used for row in own),
            free=sum(row.free for row in own),
            full_nodes=sum(row.free == 0 for row in own),
        )
        for driver, own in sorted(by_driver.items())
    ]


def _show_problems(problems: Sequence[Problem]) -> None:
    alike = defaultdict(list)
    for problem in problems:
        alike[problem.kind, problem.message].append(problem.subject)
    for (kind, message), subjects in alike.items():
        echo_line(coloured(f"{kind}: {some_of(subjects, SUBJECTS_SHOWN)}", "red"))
        echo_paragraph(message, indent=2)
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
