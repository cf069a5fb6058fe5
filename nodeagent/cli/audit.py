"""`volume-limits audit`"""

import itertools
from collections.abc import Sequence

import click

from nodeagent.base.gaps import Missing
from nodeagent.base.text import plural
from nodeagent.cli import options
from nodeagent.cli.findings import show_problems
from nodeagent.cli.fleet import (
    check_driver,
    from_option,
    open_source,
    read_whole_fleet,
    require,
    scope_of,
    selected_nodes,
)
from nodeagent.cli.output import WIDTH, echo_line, echo_paragraph, echo_table, output_option, show, wrapped, yaml_text
from nodeagent.cli.page.render import show_audit_page
from nodeagent.cli.report_options import check_option, exit_code_option, exit_on_problems
from nodeagent.fleet.reports.audit import BLIND_SPOTS, Audit, Comparison, audit_of
from nodeagent.fleet.reports.autoscalers import Autoscaler
from nodeagent.fleet.reports.parts import Selection
from nodeagent.fleet.reports.picture import pictures_of
from nodeagent.fleet.reports.setup import Setup
from nodeagent.kube.snapshots import read_control_plane


def show_audit(audit: Audit) -> None:
    show_problems(audit.problems)
    _show_comparisons(audit.comparisons)
    _show_summary(audit)
    if not audit.lacks_the_fleet:
        _show_next_steps(audit.setup, audit.autoscalers)


def _show_comparisons(comparisons: Sequence[Comparison]) -> None:
    for driver, own in itertools.groupby(comparisons, key=lambda each: each.driver):
        echo_line(driver)
        echo_table(["TYPE", "ZONE", "NODES", "BELIEVED", "TABLE", "MOST USED"], map(_cells, own))
        echo_line()


def _cells(each: Comparison) -> list[object]:
    return [each.machine_type or None, each.zone or None, each.nodes, each.believed, each.table, each.most_used]


def _show_summary(audit: Audit) -> None:
    problems = sum(not problem.is_warning for problem in audit.problems)
    warnings = sum(problem.is_warning for problem in audit.problems)
    warnings += sum(len(autoscaler.warnings) for autoscaler in audit.autoscalers)
    counts = f"{plural(problems, 'problem')} and {plural(warnings, 'warning')}"
    echo_paragraph(f"{counts} on {plural(audit.nodes, 'node')}. Only an agent can see {'; '.join(BLIND_SPOTS)}.")
    for gap in audit.autoscaler_gaps:
        echo_paragraph(f"Not read: {gap.subject}.")


def _show_next_steps(setup: Setup, autoscalers: Sequence[Autoscaler]) -> None:
    echo_line()
    echo_paragraph(
        f"{setup.advice} `volume-limits audit -o values` prints a values file." if setup.offers_chart else setup.advice
    )
    for autoscaler in autoscalers:
        echo_line()
        echo_line(f"{autoscaler.name} ({autoscaler.found_in})")
        echo_paragraph(autoscaler.believes, indent=2)
        for line in autoscaler.settings:
            echo_line(line, indent=4)
        for warning in autoscaler.warnings:
            echo_paragraph(f"Warning: {warning}", indent=2, colour="yellow")
    if any(autoscaler.taint_settings for autoscaler in autoscalers):
        echo_paragraph("Only a running agent lifts that taint. Read docs/enforcement.md before nodes start with it.")


def show_values(audit: Audit) -> None:
    for gap in audit.gaps:
        if gap.missing is not Missing.AUTOSCALERS:
            _comment(f"Not checked: {gap}.")
    _comment(audit.setup.advice)
    if not audit.setup.offers_chart:  # The values go to a file, which nobody may read.
        click.echo(f"Note: {audit.setup.advice}", err=True)
    for note in audit.setup.rules.notes:
        _comment(note)
    click.echo(yaml_text(audit.setup.values), nl=False)
    if audit.setup.rules.optional:
        echo_line("# Rules that are not set above, and are yours to choose:")
    for offer in audit.setup.rules.optional:
        echo_line(f"# - {offer.rule}  # {offer.kind}")
        _comment(offer.rule.warning, indent=2)


def _comment(text: str, indent: int = 0) -> None:
    for line in wrapped(text, WIDTH - 2 - indent):
        echo_line("# " + " " * indent + line)


@click.command(epilog=options.examples("audit", "audit -o values > values.yaml"))
@options.cluster_options
@from_option
@options.selector_option
@options.driver_option
@options.pool_label_option
@check_option
@exit_code_option
@output_option("values", "html")
def audit(selector: str | None, driver: str | None, check: bool, exit_code: int | None, output: str) -> None:
    """Looks for wrong limits and stuck pods, with nothing installed. It only gets and lists."""
    api = open_source()
    selection = Selection(selected_nodes(api, selector), driver)
    fleet = read_whole_fleet(api, for_problems=True)
    # An audit needs no right to read the rules, but its values must not replace rules that it has not seen.
    rules_namespace = None if fleet.snapshot.lacks(Missing.RULES) else options.product_namespace()
    fleet.snapshot = fleet.snapshot.without_gaps(Missing.RULES)
    check_driver(fleet, driver)
    if output == "values":
        require(fleet.snapshot, Missing.FLEET)

    def show_page(report: Audit) -> None:
        show_audit_page(report, pictures_of(fleet, selection, report.problems), scope_of(selector, driver))

    report = audit_of(fleet, selection, read_control_plane(api, fleet.snapshot), rules_namespace)
    show(report, output, text=show_audit, values=show_values, html=show_page)
    exit_on_problems(report.problems, check, exit_code)
