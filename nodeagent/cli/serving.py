"""Metrics and health checks, for the commands that keep running."""

import click
from prometheus_client.registry import Collector

from nodeagent.base import http
from nodeagent.base.http import Check
from nodeagent.cli import options

metrics_option = click.option(
    "--metrics-addr", metavar="HOST:PORT", callback=options.parse_address, help="Serve /metrics, /healthz and /readyz."
)


def serve_metrics(address: tuple[str, int] | None, collector: Collector, unhealthy: Check, unready: Check) -> None:
    if address is None:
        return
    try:
        http.serve(*address, collector, unhealthy, unready)
    except OSError as error:
        raise click.ClickException(f"cannot listen on --metrics-addr: {error.strerror}") from None
