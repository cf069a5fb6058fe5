"""`volume-limits audit`"""

import itertools
import sys
import textwrap
from collections.abc import Mapping, Sequence

import click
import yaml

from nodeagent.base.text import plural
from nodeagent.base.values import to_json
from nodeagent.cli import options
from nodeagent.cli.fleet import Scope, check_driver, read_fleet, selected_nodes
from nodeagent.cli.text.problems import show_problems
from nodeagent.cli.text.terminal import WIDTH, echo_line, echo_paragraph, echo_table
from nodeagent.fleet.problems.kinds import Problem, by_severity
from nodeagent.fleet.problems.search import find_problems
from nodeagent.fleet.reports.audit import BLIND_SPOTS, Comparison, compare
from nodeagent.fleet.reports.autoscalers import Autoscaler, startup_taint_for
from nodeagent.fleet.reports.setup import TAKEN_UNASKED, Setup, setup_for
from nodeagent.kube.object_kinds import RULES_UNREAD
from nodeagent.kube.surroundings import find_autoscalers, read_control_plane


@click.command()
@options.cluster_options
@options.selector_option
@options.driver_option
@options.check_option
@options.output_option("json", "values")
def audit(selector: str | None, driver: str | None, check: bool, output: str) -> None:
    """Looks for wrong limits and stuck pods, with nothing installed. It only gets and lists."""
    api = options.connect()
    scope = Scope(selected_nodes(api, selector), driver)
    fleet = read_fleet(api, options.product_namespace(), passing_over=[RULES_UNREAD])
    check_driver(fleet, driver)
    findings = [each for each in find_problems(fleet, expect_agents=False) if scope.has(each.node, each.driver)]
    nodes = [usage for name, usage in fleet.nodes.items() if scope.has(name)]
    comparisons = [each for each in compare(fleet, nodes) if scope.has(None, each.driver)]
    autoscalers, unread = find_autoscalers(api, fleet)
    setup = setup_for(fleet, read_control_plane(api), findings, startup_taint_for(autoscalers))

    if output == "values":
        _show_values(setup, findings)
    elif output == "json":
        document = {
            "groups": list(map(to_json, comparisons)),
            "notSeen": BLIND_SPOTS,
            "notRead": {**fleet.snapshot.unread, **unread},
            "enforcement": {"countMutable": setup.is_count_mutable, "advice": setup.advice, "values": setup.values},
            "autoscalers": list(map(to_json, autoscalers)),
        }
        options.echo_json(by_severity(findings) | document)
    else:
        show_problems(findings)
        _show_comparisons(comparisons)
        _show_summary(findings, autoscalers, len(nodes), unread)
        _show_next_steps(setup, autoscalers)
    if check and not all(each.is_warning for each in findings):
        sys.exit(1)


def _show_comparisons(comparisons: Sequence[Comparison]) -> None:
    for driver, own in itertools.groupby(comparisons, key=lambda each: each.driver):
        echo_line(driver)
        echo_table(["TYPE", "ZONE", "NODES", "BELIEVED", "TABLE", "MOST USED"], map(_cells, own))
        echo_line()


def _cells(each: Comparison) -> list[object]:
    table = each.table_most if each.table_least == each.table_most else f"{each.table_least} to {each.table_most}"
    believed = "no limit" if each.count is None else each.count
    return [each.machine_type or None, each.zone or None, each.nodes, believed, table, each.most_used]


def _show_summary(
    findings: Sequence[Problem], autoscalers: Sequence[Autoscaler], nodes: int, unread: Mapping[str, str]
) -> None:
    problems = sum(not each.is_warning for each in findings)
    warnings = len(findings) - problems + sum(len(each.warnings) for each in autoscalers)
    counts = f"{plural(problems, 'problem')} and {plural(warnings, 'warning')}"
    echo_paragraph(f"{counts} on {plural(nodes, 'node')}. Only an agent can see {'; '.join(BLIND_SPOTS)}.")
    for what in unread:
        echo_paragraph(f"Not allowed to read: {what}.")


def _show_next_steps(setup: Setup, autoscalers: Sequence[Autoscaler]) -> None:
    echo_line()
    echo_paragraph(f"{setup.advice} `volume-limits audit -o values` prints a values file.")
    for autoscaler in autoscalers:
        echo_line()
        echo_line(f"{autoscaler.name} ({autoscaler.found_in})")
        echo_paragraph(autoscaler.believes, indent=2)
        for line in autoscaler.settings:
            echo_line(line, indent=4)
        for warning in autoscaler.warnings:
            echo_paragraph(f"Warning: {warning}", indent=2, colour="yellow")
    if autoscalers:
        echo_paragraph("Only a running agent lifts that taint. Read docs/enforcement.md before nodes start with it.")


def _show_values(setup: Setup, findings: Sequence[Problem]) -> None:
    _comment(setup.advice)
    click.echo(yaml.safe_dump(setup.values, sort_keys=False), nl=False)
    offered = sorted({(each.kind, each.rule, each.rule_warning or "") for each in findings if each.rule})
    for kind, rule, warning in offered:
        if warning and kind in TAKEN_UNASKED:
            echo_line(f"# Set above: {rule}")
            _comment(warning, indent=2)
    optional = [(kind, rule, warning) for kind, rule, warning in offered if kind not in TAKEN_UNASKED]
    if optional:
        echo_line("# Rules that are yours to choose:")
    for kind, rule, warning in optional:
        echo_line(f"# - {rule}  # {kind}")
        _comment(warning, indent=2)


def _comment(text: str, indent: int = 0) -> None:
    for line in textwrap.wrap(text, WIDTH - 2 - indent):
        echo_line(f"# {' ' * indent}{line}")
