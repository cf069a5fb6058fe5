"""`-o`: a command makes a value, and the printer of the chosen format shows it."""

import json
import re
from collections.abc import Callable
from typing import Protocol, TypeVar

import click
import yaml

from nodeagent.base.objects import Json
from nodeagent.cli.options import F


class Printable(Protocol):
    def document(self) -> Json:
        """The report as plain data. Scripts rely on its fields."""


Shown = TypeVar("Shown", bound=Printable)


def show_json(report: Printable) -> None:
    click.echo(json.dumps(report.document(), indent=2))


def show_yaml(report: Printable) -> None:
    click.echo(yaml_text(report.document()), nl=False)


# The formats that every report has.
PRINTERS: dict[str, Callable[[Printable], None]] = {"json": show_json, "yaml": show_yaml}


def output_option(*own_formats: str) -> Callable[[F], F]:
    """The -o option of a command. `own_formats` are the formats that this command alone has, beside text."""
    formats = click.Choice(["text", *own_formats, *PRINTERS])
    return click.option("-o", "--output", type=formats, default="text", help="The format.")


def show(report: Shown, output: str, **own_printers: Callable[[Shown], None]) -> None:
    """Prints the report. The command gives the printer of `text`, and of each format of its own."""
    {**PRINTERS, **own_printers}[output](report)


# PyYAML that was built from source may lack the faster one.
class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


# Text that helm, kubectl or yq would read as a boolean or a number must get quotes, though PyYAML would not.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"[yYnN]$"), list("yYnN"))
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(0[oOxXbB][0-9a-fA-F_]+|(\.[0-9]|[0-9][0-9_]*\.?)[0-9_]*([eE][-+]?[0-9]+)?)$"),
    list("-+.0123456789"),
)


def yaml_text(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False)
