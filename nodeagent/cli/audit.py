"""`volume-limits audit`"""

import click

from nodeagent.cli import options
from nodeagent.cli.exit_status import check_option, exit_code_option, exit_on_problems
from nodeagent.cli.fleet import check_driver, read_whole_fleet, scope_of, selected_nodes
from nodeagent.cli.output import output_option, show
from nodeagent.cli.page.render import show_audit_page
from nodeagent.cli.source import from_option, open_source
from nodeagent.cli.text.audit import show_audit, show_values
from nodeagent.fleet.reports.audit import Audit, audit_of
from nodeagent.fleet.reports.parts import Selection
from nodeagent.fleet.reports.picture import pictures_of
from nodeagent.kube.object_kinds import FLEET_UNREAD, RULES_UNREAD
from nodeagent.kube.surroundings import read_surroundings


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
    rules_namespace = None if RULES_UNREAD in fleet.snapshot.unread else options.product_namespace()
    fleet.snapshot = fleet.snapshot.passing_over(RULES_UNREAD)
    check_driver(fleet, driver)
    if output == "values" and (cause := fleet.snapshot.unread.get(FLEET_UNREAD)):
        raise click.ClickException(cause)

    def show_page(report: Audit) -> None:
        show_audit_page(report, pictures_of(fleet, selection, report.problems), scope_of(selector, driver))

    report = audit_of(fleet, selection, read_surroundings(api, fleet, rules_namespace))
    show(report, output, text=show_audit, values=show_values, html=show_page)
    exit_on_problems(report.problems, check, exit_code)
