"""`volume-limits controller`"""

import contextlib
import logging
from pathlib import Path

import click
from aiohttp import web

from nodeagent.cli import options
from nodeagent.cli.logs import log_options, start_logging
from nodeagent.controller.certificate import Certificate
from nodeagent.controller.holder import hold
from nodeagent.controller.quota.feature import QuotaService
from nodeagent.controller.server import application

log = logging.getLogger(__name__)

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@options.cluster_options
@click.option("--listen", metavar="HOST:PORT", default=":10250", show_default=True, callback=options.parse_address)
@click.option("--tls-cert-file", type=FILE, required=True, help="Read again whenever it changes.")
@click.option("--tls-private-key-file", type=FILE, required=True)
@click.option("--quota", is_flag=True, help="Also enforce slot quotas and grant projects' budgets.")
@click.option(
    "--reservation-timeout",
    type=options.POSITIVE_SECONDS,
    default=60,
    metavar="SECONDS",
    help="How long an admitted pod that never appears keeps its slots. Keep it at the API server's request timeout"
    " or above.  [default: 60]",
)
@click.option(
    "--lease-duration",
    type=click.IntRange(1, 3600),
    default=15,
    metavar="SECONDS",
    help="How soon another replica takes over from a leader that has died.  [default: 15]",
)
@log_options
def controller(
    listen: tuple[str, int],
    tls_cert_file: Path,
    tls_private_key_file: Path,
    quota: bool,
    reservation_timeout: float,
    lease_duration: int,
    log_format: str,
    log_level: str,
) -> None:
    """Serves the admission webhooks, and with --quota keeps the quotas."""
    start_logging(log_format, log_level)
    try:
        certificate = Certificate(tls_cert_file, tls_private_key_file)
    except OSError as error:
        raise click.ClickException(f"cannot use {tls_cert_file} with {tls_private_key_file}: {error}") from None
    with contextlib.ExitStack() as stack:
        if quota:
            api = options.connect(patient=False)
            service = QuotaService(api, options.product_namespace(), reservation_timeout, lease_duration)
            service.start()
            stack.callback(service.stop)
            app = application({"/hold": hold, **service.webhooks}, service.unhealthy, service.unready)
        else:  # The holder depends on nothing, so an answer of any kind shows that it works.
            app = application({"/hold": hold}, lambda: None, lambda: None)
        host, port = listen
        log.info("Listening on %s:%d", host, port)
        web.run_app(app, host=host or None, port=port, ssl_context=certificate.context, backlog=1024, print=None)
