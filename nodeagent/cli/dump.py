"""`volume-limits dump`"""

import json
import sys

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

    It leaves out what they do not need, such as environments and annotations, and masks the ids of cloud accounts,
    subscriptions and projects. Names, labels and the errors of pods that wait for a volume stay.
    """
    reading = Dump(options.connect(), options.product_namespace())
    record = {"json": _print_json, "yaml": _print_yaml}[output](reading)
    for what, cause in record.forbidden.items():
        click.echo(printable(f"Warning: the dump has no {what}: {cause}"), err=True)


def _print_json(reading: Dump) -> DumpRecord:
    click.echo('{"apiVersion":"v1","items":[', nl=False)
    for position, line in enumerate(reading.lines()):
        sys.stdout.write(f",\n{line}" if position else f"\n{line}")
    record = reading.record()
    click.echo("\n]," + json.dumps(_closing_fields(record), indent=2).removeprefix("{"))
    return record


def _print_yaml(reading: Dump) -> DumpRecord:
    click.echo("apiVersion: v1\nitems:")
    for line in reading.lines():
        sys.stdout.write(yaml_text([json.loads(line)]))
    record = reading.record()
    click.echo(yaml_text(_closing_fields(record)), nl=False)
    return record


def _closing_fields(record: DumpRecord) -> Json:
    """`kind` comes last, so that a reader can tell YAML that was cut off."""
    return {RECORD_FIELD: msgspec.to_builtins(record), "kind": "List"}
