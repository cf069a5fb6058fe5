"""`volume-limits validate`"""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from nodeagent.base.text import plural, printable
from nodeagent.base.values import to_json
from nodeagent.cli import options
from nodeagent.cli.text import echo_line, echo_table
from nodeagent.fleet.preview import Change, preview
from nodeagent.fleet.proposal import MAX_FILE_BYTES, read_proposal
from nodeagent.kube.api import NODES
from nodeagent.kube.snapshots import list_overrides


@click.command()
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
@click.option("--against-cluster", is_flag=True, help="Also show which nodes' limits would change.")
@options.cluster_options
@options.output_option("json")
def validate(files: tuple[str, ...], against_cluster: bool, output: str) -> None:
    """Checks override rules, signatures, refusals, or manifests that hold them. A FILE of - is standard input."""
    proposals = {}
    for name in files:
        with click.open_file(name, "rb") as file:
            proposals[name] = read_proposal(file.read(MAX_FILE_BYTES + 1), Path(name).name)
    errors = [(name, error) for name, proposal in proposals.items() for error in proposal.errors]
    rules = {name: sum(len(rule_set.rules) for rule_set in proposal.rule_sets) for name, proposal in proposals.items()}
    previewed = None
    if against_cluster and not errors:
        api, namespace = options.connect(), options.product_namespace()
        previewed = preview(list(proposals.values()), namespace, list_overrides(api, namespace), api.items(NODES))

    if output == "json":
        listed = [{"file": name, "line": error.line, "message": error.message} for name, error in errors]
        document = {"valid": not errors, "rules": sum(rules.values()), "errors": listed}
        if previewed:
            document |= {"changes": [to_json(change) for change in previewed[0]], "notes": previewed[1]}
        options.echo_json(document)
    else:
        for name, error in errors:
            click.echo(printable(f"{name}:{error.line}: {error.message}"), err=True)
        for name in (name for name, proposal in proposals.items() if not proposal.errors):
            echo_line(f"{name}: valid, {proposals[name].other_content or plural(rules[name], 'rule')}")
        if previewed:
            _show_preview(*previewed)
    if errors:
        sys.exit(1)


def _show_preview(changes: Sequence[Change], notes: Sequence[str]) -> None:
    for note in notes:
        echo_line(note)
    echo_line()
    if changes:
        rows = ((c.node, c.driver, c.before, c.after, "; ".join(c.warnings)) for c in changes)
        echo_table(["NODE", "DRIVER", "NOW", "THEN", ""], rows)
    echo_line(f"The limits of {plural(len({change.node for change in changes}), 'node')} would change.")
