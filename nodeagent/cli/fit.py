"""`volume-limits fit`"""

import sys

import click

from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.cli.fleet import check_driver, check_grouping, hint, read_whole_fleet, require_pods, selected_nodes
from nodeagent.cli.output import output_option, show
from nodeagent.cli.text.fit import show_drain, show_room
from nodeagent.cli.tolerate import tolerate_option
from nodeagent.fleet.model.selectors import Toleration
from nodeagent.fleet.reports.fit import plan_drain, room_for


@click.command(epilog=options.examples("fit --drain db-1 db-2", "fit --volumes 2 --driver ebs.csi.aws.com --by zone"))
@click.argument("nodes", metavar="[NODE]...", nargs=-1)
@click.option("--drain", is_flag=True, help="Whether the pods of the NODEs, or else of -l, find slots elsewhere.")
@click.option("--volumes", type=click.IntRange(min=1), metavar="N", help="How many more pods with N volumes fit.")
@click.option("--driver", metavar="NAME", help="With --volumes: their CSI driver.")
@tolerate_option
@options.selector_option
@options.by_option
@options.cluster_options
@output_option()
def fit(
    nodes: tuple[str, ...],
    drain: bool,
    volumes: int | None,
    driver: str | None,
    tolerations: tuple[Toleration, ...],
    selector: str | None,
    by: str | None,
    output: str,
) -> None:
    """Tells whether nodes can be drained, or how many more pods fit. Only slots are judged."""
    if drain and (volumes or driver or tolerations or not (nodes or selector)):
        raise click.UsageError("--drain takes NODEs or -l, and none of --volumes, --driver and --tolerate")
    if not drain and (nodes or not volumes or not driver or by == "namespace"):
        raise click.UsageError("give --drain NODE..., or --volumes N --driver NAME with --by zone or a label")
    api = options.connect()
    selected = selected_nodes(api, selector)
    fleet = require_pods(read_whole_fleet(api))
    check_driver(fleet, driver)
    check_grouping(fleet, by)
    in_scope = fleet.nodes.keys() & (selected or fleet.nodes)

    if volumes and driver:
        show(room_for(fleet, in_scope, driver, volumes, tolerations, by), output, text=show_room)
        return
    drained = {name.removeprefix("node/") for name in nodes} or in_scope
    for name in sorted(drained - fleet.nodes.keys()):
        raise click.ClickException(printable(f"there is no node {name!r}. {hint(name, fleet.nodes)}"))
    planned = plan_drain(fleet, drained, closed=fleet.nodes.keys() - in_scope if nodes else (), by=by)
    show(planned, output, text=show_drain)
    if planned.unplaced or fleet.snapshot.misfits:  # A misfit may hide a pod's volumes.
        sys.exit(1)
