"""Fills the templates. They escape every value, since names and the cloud's words are users' text."""

import re
from importlib.metadata import version

import click

from nodeagent.base import names
from nodeagent.base.text import date_and_time, plural, printable, some_of
from nodeagent.cli.output import yaml_text
from nodeagent.cli.page import layout
from nodeagent.cli.scope import Heading
from nodeagent.fleet.reports.audit import BLIND_SPOTS, Audit
from nodeagent.fleet.reports.picture import FleetPictures, total_of
from nodeagent.fleet.reports.status import Status

_CODE = re.compile(r"`([^`]+)`")  # Only for our own words. A cloud's error must not pass for our advice.


def show_status_page(status: Status, fleet: FleetPictures, heading: Heading) -> None:
    _show("status.html", report=status, fleet=fleet, heading=heading)


def show_audit_page(audit: Audit, fleet: FleetPictures, heading: Heading) -> None:
    _show("audit.html", report=audit, fleet=fleet, heading=heading, blind_spots=BLIND_SPOTS)


def _show(template: str, **values: object) -> None:
    import jinja2  # Not at the top: no other format needs it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nodeagent.cli.page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_without_control_characters,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "plural": plural,
        "some_of": some_of,
        "date_and_time": date_and_time,
        "total": total_of,
        "split_at_code": _CODE.split,
        "yaml": yaml_text,
    }
    page = environment.get_template(template).render(layout=layout, version=version(names.PRODUCT), **values)
    click.echo(page.encode("ascii", "xmlcharrefreplace").decode())  # No shell's code page can spoil ASCII.


def _without_control_characters(value: object) -> object:
    """They could hide text, or turn it around. What a macro returns is markup already."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value
