"""`volume-limits validate`"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click

from nodeagent.base.objects import name_of
from nodeagent.base.text import plural, printable, some_of
from nodeagent.base.values import to_json
from nodeagent.cli import options
from nodeagent.cli.fleet import read_fleet
from nodeagent.cli.text.terminal import echo_line, echo_paragraph, echo_table
from nodeagent.fleet.model.nodes import read_node
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.preview import Preview, offline_warnings, preview
from nodeagent.fleet.reports.proposal import MAX_FILE_BYTES, Proposal, read_proposal
from nodeagent.kube.api import NODES, noting_forbidden
from nodeagent.kube.object_kinds import CONFIG_MAPS, CSI_DRIVERS_UNREAD, RULES_UNREAD
from nodeagent.kube.snapshots import with_kinds


@click.command()
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
@click.option("--against-cluster", is_flag=True, help="Also show which nodes' limits would change.")
@click.option("--check", is_flag=True, help="Exit with 1 on a warning too.")
@options.cluster_options
@options.output_option("json")
def validate(files: tuple[str, ...], against_cluster: bool, check: bool, output: str) -> None:
    """Checks override rules, signatures, refusals, or manifests that hold them. A FILE of - is standard input."""
    proposals = {}
    for name in files:
        with click.open_file(name, "rb") as file:
            proposals[name] = read_proposal(file.read(MAX_FILE_BYTES + 1), Path(name).name)
    errors = [(name, error) for name, proposal in proposals.items() for error in proposal.errors]
    rules = {name: sum(len(rule_set.rules) for rule_set in proposal.rule_sets) for name, proposal in proposals.items()}
    previewed = _preview(list(proposals.values())) if against_cluster and not errors else None
    warnings = _all_warnings(previewed) if previewed else list(offline_warnings(proposals.values()))

    if output == "json":
        listed = [{"file": name, "line": error.line, "message": error.message} for name, error in errors]
        document = {"valid": not errors, "rules": sum(rules.values()), "errors": listed, "warnings": warnings}
        if previewed:
            changes = [to_json(change) for change in previewed.changes]
            document |= {"changes": changes, "notes": previewed.notes + previewed.warnings}
            document["unchecked"] = previewed.unchecked
        options.echo_json(document)
    else:
        for name, error in errors:
            click.echo(printable(f"{name}:{error.line}: {error.message}"), err=True)
        for name in (name for name, proposal in proposals.items() if not proposal.errors):
            echo_line(f"{name}: valid, {proposals[name].other_content or plural(rules[name], 'rule')}")
        if previewed:
            _show_preview(previewed)
        for warning in warnings:
            echo_paragraph(f"Warning: {warning}", colour="yellow")
    if errors or (check and warnings):
        sys.exit(1)


def _preview(proposals: Sequence[Proposal]) -> Preview:
    api, namespace = options.connect(), options.product_namespace()
    unread: dict[str, str] = {}
    with noting_forbidden("CSINodes", unread):
        fleet = read_fleet(api, namespace, passing_over=[CSI_DRIVERS_UNREAD])
    if unread:
        nodes = {name_of(node): read_node(node) for node in api.items(NODES)}
        fleet = Fleet(with_kinds(api, Snapshot(nodes=nodes, unread=unread), [CONFIG_MAPS], namespace))
    if RULES_UNREAD in fleet.snapshot.unread:
        raise click.ClickException(printable(fleet.snapshot.unread[RULES_UNREAD]))
    return preview(proposals, namespace, fleet, api.items(NODES))


def _all_warnings(previewed: Preview) -> list[str]:
    """Each once, however many nodes it concerns."""
    nodes = defaultdict(list)
    for change in previewed.changes:
        for warning in change.warnings:
            nodes[f"{change.driver}: {warning}"].append(change.node)
    return [*previewed.warnings, *(f"on {some_of(names, 3)}, {warning}" for warning, names in nodes.items())]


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
