"""Logging, metrics and health checks, for the commands that keep running."""

import json
import logging
from datetime import UTC, datetime
from importlib.metadata import entry_points

import click
from prometheus_client.registry import Collector

from nodeagent.base import serving
from nodeagent.base.serving import Check
from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.cli.options import F
from nodeagent.findings import ENTRY_POINT_GROUP

metrics_option = click.option(
    "--metrics-addr", metavar="HOST:PORT", callback=options.parse_address, help="Serve /metrics, /healthz and /readyz."
)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = super().format(record)
        if self._as_json:
            return json.dumps({"time": time, "level": record.levelname.lower(), "message": message})
        return f"{time} {record.levelname:<7} {printable(message)}"


def log_options(command: F) -> F:
    levels = click.Choice(["debug", "info", "warning"])
    command = click.option("--log-level", type=levels, default="info", show_default=True)(command)
    return click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)(command)


def start_logging(log_format: str, log_level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    # Not the root: at debug level, libraries log every request, and some their credentials.
    driver_packages = {entry.module.partition(".")[0] for entry in entry_points(group=ENTRY_POINT_GROUP)}
    for package in {"nodeagent", *driver_packages}:
        logging.getLogger(package).setLevel(log_level.upper())


def serve_metrics(address: tuple[str, int] | None, collector: Collector, unhealthy: Check, unready: Check) -> None:
    if address is None:
        return
    try:
        serving.serve(*address, collector, unhealthy, unready)
    except OSError as error:
        raise click.ClickException(f"cannot listen on --metrics-addr: {error.strerror}") from None
