"""`volume-limits controller`"""

import logging
from pathlib import Path

import click
from aiohttp import web

from nodeagent.cli import options
from nodeagent.cli.logs import log_options, start_logging
from nodeagent.controller.certificate import Certificate
from nodeagent.controller.holder import hold
from nodeagent.controller.server import application

log = logging.getLogger(__name__)

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@options.cluster_options
@click.option("--listen", metavar="HOST:PORT", default=":10250", show_default=True, callback=options.parse_address)
@click.option("--tls-cert-file", type=FILE, required=True, help="Read again whenever it changes.")
@click.option("--tls-private-key-file", type=FILE, required=True)
@log_options
def controller(
    listen: tuple[str, int], tls_cert_file: Path, tls_private_key_file: Path, log_format: str, log_level: str
) -> None:
    """Serves the admission webhooks."""
    start_logging(log_format, log_level)
    try:
        certificate = Certificate(tls_cert_file, tls_private_key_file)
    except OSError as error:
        raise click.ClickException(f"cannot use {tls_cert_file} with {tls_private_key_file}: {error}") from None
    app = application({"/hold": hold}, lambda: None, lambda: None)
    host, port = listen
    log.info("Listening on %s:%d", host, port)
    web.run_app(app, host=host or None, port=port, ssl_context=certificate.context, backlog=1024, print=None)
