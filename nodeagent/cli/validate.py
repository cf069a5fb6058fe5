"""`volume-limits validate`"""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.objects import name_of
from nodeagent.base.text import plural, printable
from nodeagent.cli import options
from nodeagent.cli.fleet import read_fleet, require
from nodeagent.cli.output import echo_line, echo_paragraph, echo_table, output_option, show
from nodeagent.fleet.model.nodes import read_node
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.validate import MAX_FILE_BYTES, Preview, Proposal, Validation, preview, read_proposal
from nodeagent.kube.api import NODES
from nodeagent.kube.errors import NoAccessError
from nodeagent.kube.kinds import CONFIG_MAPS
from nodeagent.kube.snapshots import with_kinds


def show_validation(validation: Validation) -> None:
    for name, error in validation.errors:
        click.echo(printable(f"{name}:{error.line}: {error.message}"), err=True)
    for name, proposal in validation.files.items():
        if not proposal.errors:
            echo_line(f"{name}: valid, {proposal.other_content or plural(proposal.rule_count, 'rule')}")
    if validation.preview:
        _show_preview(validation.preview)
    for warning in validation.warnings:
        echo_paragraph(f"Warning: {warning}", colour="yellow")


def _show_preview(previewed: Preview) -> None:
    for note in previewed.notes:
        echo_paragraph(note)
    echo_line()
    if changes := previewed.changes:
        rows = ((change.node, change.driver, change.before, change.after, change.used) for change in changes)
        echo_table(["NODE", "DRIVER", "NOW", "THEN", "USED"], rows)
    changed = plural(len({change.node for change in changes}), "node")
    doubt = f", and perhaps those of {len(previewed.unchecked)} more" if previewed.unchecked else ""
    echo_line(f"The limits of {changed} would change{doubt}.")


@click.command(epilog=options.examples("validate rules.yaml", "validate rules.yaml --against-cluster"))
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
@click.option("--against-cluster", is_flag=True, help="Also show which nodes' limits would change.")
@click.option("--check", is_flag=True, help="Exit with 1 on a warning too.")
@options.cluster_options
@output_option()
def validate(files: tuple[str, ...], against_cluster: bool, check: bool, output: str) -> None:
    """Checks override rules, signatures, refusals, or manifests that contain them. A FILE of - is standard input."""
    proposals = {}
    for name in files:
        shown_name = click.format_filename(name)
        with click.open_file(name, "rb") as file:
            proposals[shown_name] = read_proposal(file.read(MAX_FILE_BYTES + 1), Path(shown_name).name)
    report = Validation(proposals)
    if against_cluster and not report.errors:
        report = Validation(proposals, _preview(list(proposals.values())))
    show(report, output, text=show_validation)
    if report.errors or (check and report.warnings):
        sys.exit(1)


def _preview(proposals: Sequence[Proposal]) -> Preview:
    api, namespace = options.connect(), options.product_namespace()
    try:
        fleet = read_fleet(api, namespace)
    except NoAccessError as error:
        nodes = {name_of(node): read_node(node) for node in api.items(NODES)}
        snapshot = Snapshot(nodes=nodes, gaps=(Gap(Missing.CSI_NODES, str(error)),))
        fleet = Fleet(with_kinds(api, snapshot, [CONFIG_MAPS], namespace))
    require(fleet.snapshot, Missing.RULES)
    return preview(proposals, namespace, fleet, api.items(NODES))
