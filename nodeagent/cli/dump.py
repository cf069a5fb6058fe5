"""`volume-limits dump`"""

import json

import click
import msgspec

from nodeagent.base.objects import Json
from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.cli.output import yaml_text
from nodeagent.kube.saved.dump import Dump
from nodeagent.kube.saved.kinds import RECORD_FIELD, DumpRecord


@click.command(epilog=options.examples("dump > cluster.json", "dump -o yaml > cluster.yaml"))
@options.cluster_options
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), default="json", help="The format.")
def dump(output: str) -> None:
    """Prints what the reports read, for --from or a bug report.

    It leaves out the fields that they do not need, such as environments, arguments and other people's annotations.
    Names, labels and the messages of errors stay.
    """
    reading = Dump(options.connect(), options.product_namespace())
    record = {"json": _print_json, "yaml": _print_yaml}[output](reading)
    for what, cause in record.forbidden.items():
        click.echo(printable(f"Warning: the dump has no {what}: {cause}"), err=True)


def _print_json(reading: Dump) -> DumpRecord:
    """One object a line, as they are read. It is all ASCII, which no shell's code page can spoil."""
    click.echo('{"apiVersion":"v1","items":[', nl=False)
    for position, item in enumerate(reading.objects()):
        click.echo(("," if position else "") + "\n" + json.dumps(item, separators=(",", ":")), nl=False)
    record = reading.record()
    click.echo("\n]," + json.dumps(_closing_fields(record), indent=2).removeprefix("{"))
    return record


def _print_yaml(reading: Dump) -> DumpRecord:
    click.echo("apiVersion: v1\nitems:")
    for item in reading.objects():
        click.echo(yaml_text([item]), nl=False)
    record = reading.record()
    click.echo(yaml_text(_closing_fields(record)), nl=False)
    return record


def _closing_fields(record: DumpRecord) -> Json:
    """`kind` comes last, so that a reader can tell YAML that was cut off."""
    return {RECORD_FIELD: msgspec.to_builtins(record), "kind": "List"}
