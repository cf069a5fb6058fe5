"""`volume-limits status`"""

import click

from nodeagent.cli import options
from nodeagent.cli.exit_status import check_option, exit_code_option, exit_on_problems
from nodeagent.cli.fleet import check_driver, check_grouping, read_whole_fleet, require_pods, scope_of, selected_nodes
from nodeagent.cli.output import output_option, show
from nodeagent.cli.page.render import show_status_page
from nodeagent.cli.source import from_option, open_source
from nodeagent.cli.text.status import show_status, show_wide_status
from nodeagent.cli.tolerate import tolerate_option
from nodeagent.fleet.model.selectors import Toleration
from nodeagent.fleet.reports.parts import Selection
from nodeagent.fleet.reports.picture import pictures_of
from nodeagent.fleet.reports.status import Status, status_of


@click.command(epilog=options.examples("status --by pool", "status --check -l pool=db -o json"))
@options.cluster_options
@from_option
@options.selector_option
@options.driver_option
@options.by_option
@options.pool_label_option
@tolerate_option
@check_option
@exit_code_option
@output_option("wide", "html")
def status(
    selector: str | None,
    driver: str | None,
    by: str | None,
    tolerations: tuple[Toleration, ...],
    check: bool,
    exit_code: int | None,
    output: str,
) -> None:
    """Shows each node's limit, used and free slots, with problems first."""
    api = open_source()
    selection = Selection(selected_nodes(api, selector), driver)
    fleet = read_whole_fleet(api, for_problems=True)
    check_driver(fleet, driver)
    check_grouping(fleet, by)
    if by == "namespace":
        require_pods(fleet)

    def show_page(report: Status) -> None:
        show_status_page(report, pictures_of(fleet, selection, report.problems), scope_of(selector, driver))

    report = status_of(fleet, selection, by, tolerations)
    show(report, output, text=show_status, wide=show_wide_status, html=show_page)
    exit_on_problems(report.problems, check, exit_code)
