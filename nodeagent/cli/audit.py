"""`volume-limits audit`"""

import itertools
from collections.abc import Sequence
from functools import partial

import click

from nodeagent.base.gaps import Missing, Weight, one_for_each_cause
from nodeagent.cli import options
from nodeagent.cli.findings import show_ignored, show_problems
from nodeagent.cli.fleet import from_option, open_source, require
from nodeagent.cli.output import WIDTH, echo_line, echo_paragraph, echo_table, output_option, show, wrapped, yaml_text
from nodeagent.cli.page.render import show_audit_page
from nodeagent.cli.report_options import check_option, exit_code_option, exit_on_problems, ignore_option
from nodeagent.cli.scope import Heading, Scope, show_heading
from nodeagent.fleet.problems.ignoring import Ignore
from nodeagent.fleet.reports.audit import BLIND_SPOTS, Audit, Comparison, audit_of
from nodeagent.fleet.reports.autoscalers import Autoscaler
from nodeagent.fleet.reports.picture import pictures_of
from nodeagent.fleet.reports.setup import Setup
from nodeagent.kube.snapshots import read_control_plane


def show_audit(audit: Audit, heading: Heading, wide: bool = False) -> None:
    show_heading(heading, audit.verdict)
    echo_paragraph(audit.interfaces_note)
    for gap in audit.autoscaler_gaps:
        echo_paragraph(f"Could not read {gap.subject}.")
    echo_line()
    show_problems(audit.problems, wide)
    if wide:
        show_ignored(audit.ignored)
        _show_comparisons(audit.comparisons)
        echo_paragraph(f"Only an agent can see {'; '.join(BLIND_SPOTS)}.")
        echo_line()
    else:
        _show_comparisons([each for each in audit.comparisons if each.table and not each.is_count_known])
    if audit.has_advice:
        _show_next_steps(audit.setup, [autoscaler for autoscaler in audit.autoscalers if wide or autoscaler.settings])


def _show_comparisons(comparisons: Sequence[Comparison]) -> None:
    for driver, own in itertools.groupby(comparisons, key=lambda each: each.driver):
        echo_line(driver)
        echo_table(["TYPE", "ZONE", "NODES", "CSINODE COUNT", "MACHINE HOLDS", "MOST USED"], map(_cells, own))
        echo_line()


def _cells(each: Comparison) -> list[object]:
    return [each.machine_type or None, each.zone or None, each.nodes, each.believed, each.table, each.most_used]


def _show_next_steps(setup: Setup, autoscalers: Sequence[Autoscaler]) -> None:
    echo_paragraph(
        f"{setup.advice} `volume-limits audit -o values` prints a values file." if setup.offers_chart else setup.advice
    )
    for autoscaler in autoscalers:
        echo_line()
        echo_line(f"{autoscaler.name} ({autoscaler.found_in})")
        echo_paragraph(autoscaler.believes, indent=2)
        for line in autoscaler.settings:
            echo_line(line, indent=4)
    if any(autoscaler.taint_settings for autoscaler in autoscalers):
        echo_paragraph("Only a running agent removes the start-up taint. First read docs/tasks/tell-an-autoscaler.md.")


def show_values(audit: Audit) -> None:
    if audit.namespace:
        _comment(f"These values are for the whole cluster, and not only for the namespace {audit.namespace}.")
    # CSIDrivers hide no problem, but they decide some values.
    gaps = (gap for gap in audit.gaps if gap.weight is not Weight.NOTE or gap.missing is Missing.CSI_DRIVERS)
    for gap in one_for_each_cause(gap for gap in gaps if gap.missing is not Missing.AUTOSCALERS):
        _comment(f"Not checked: {gap}.")
    _comment(audit.setup.advice)
    if not audit.setup.offers_chart:  # The values go to a file, which nobody may read.
        click.echo(f"Note: {audit.setup.advice}", err=True)
    for note in audit.setup.rules.notes:
        _comment(note)
    click.echo(yaml_text(audit.setup.values), nl=False)
    if audit.setup.rules.optional:
        echo_line("# Optional rules, which are not set above:")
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
@ignore_option
@check_option
@exit_code_option
@output_option("wide", "values", "html")
def audit(
    selector: str | None,
    driver: str | None,
    ignores: tuple[Ignore, ...],
    check: bool,
    exit_code: int | None,
    output: str,
) -> None:
    """Looks for wrong limits and stuck pods, with nothing installed. It only gets and lists."""
    api = open_source()
    scope = Scope(api, selector, driver, ignores)
    fleet, selection = scope.read()
    # An audit needs no permission to read the rules, but its values must not replace rules that it has not seen.
    rules_namespace = None if fleet.snapshot.lacks(Missing.RULES) else scope.product_namespace
    if not fleet.snapshot.was_not_saved(Missing.RULES):
        fleet.snapshot = fleet.snapshot.without_gaps(Missing.RULES)
    if output == "values":
        require(fleet.snapshot, Missing.NODES, Missing.CSI_NODES)
    heading = scope.heading()

    def show_page(report: Audit) -> None:
        show_audit_page(report, pictures_of(fleet, selection, report.problems), heading)

    report = audit_of(fleet, selection, read_control_plane(api, fleet.snapshot), rules_namespace)
    show_text = partial(show_audit, heading=heading)
    show(report, output, text=show_text, wide=partial(show_text, wide=True), values=show_values, html=show_page)
    exit_on_problems(report.problems, check, exit_code)
