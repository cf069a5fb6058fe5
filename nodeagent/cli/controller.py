"""`volume-limits controller`"""

import logging
from collections.abc import Sequence
from pathlib import Path

import click
from aiohttp import web

from nodeagent.agent.sources import machine_limits, machine_limits_like
from nodeagent.base.text import printable
from nodeagent.cli import node_options, options
from nodeagent.cli.daemon import log_options, metrics_option, serve_metrics, start_logging
from nodeagent.controller.blocked_pods import add_blocked_pods
from nodeagent.controller.cache import WatchedFleet
from nodeagent.controller.fleet_metrics import add_fleet_metrics
from nodeagent.controller.holder import add_holder
from nodeagent.controller.karpenter.feature import add_karpenter
from nodeagent.controller.manager import Manager
from nodeagent.controller.quota.feature import add_quota
from nodeagent.controller.rescue.feature import add_rescue
from nodeagent.controller.rescue.plan import Caps
from nodeagent.controller.server import Certificate, application
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.rules.attach_errors import Refusals
from nodeagent.rules.owners import Owners, check_kind

log = logging.getLogger(__name__)

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _read_owners(_ctx: click.Context, _param: click.Parameter, kinds: Sequence[str]) -> Owners:
    try:
        return Owners(frozenset(map(check_kind, kinds)))
    except ValueError as error:
        raise click.BadParameter(printable(str(error))) from None


@click.command()
@options.cluster_options
@click.option("--listen", metavar="HOST:PORT", default=":10250", show_default=True, callback=options.parse_address)
@click.option("--tls-cert-file", type=FILE, required=True, help="The certificate. It is reloaded when it changes.")
@click.option("--tls-private-key-file", type=FILE, required=True)
@click.option("--quota", is_flag=True, help="Also enforce slot quotas and grant projects' budgets.")
@click.option(
    "--quota-webhook-configuration",
    default="volume-limits-quota",
    show_default=True,
    metavar="NAME",
    callback=options.check_name,
    help="The ValidatingWebhookConfiguration whose paths the controller keeps secret.",
)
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
@click.option("--rescue", is_flag=True, help="Also evict the pods that a full node has left stuck.")
@click.option("--rescue-dry-run", is_flag=True, help="Only report, in Events and metrics, what --rescue would do.")
@click.option(
    "--rescue-node-cap",
    type=click.IntRange(1),
    default=Caps().node,
    show_default=True,
    metavar="N",
    help="The most evictions a minute from one node.",
)
@click.option(
    "--rescue-fleet-cap",
    type=click.IntRange(1),
    default=Caps().fleet,
    show_default=True,
    metavar="N",
    help="The most evictions a minute in all.",
)
@click.option(
    "--rescue-owner",
    "owners",
    multiple=True,
    metavar="KIND.GROUP",
    callback=_read_owners,
    help="Another kind of owner that recreates an evicted pod with no loss. May be repeated.",
)
@click.option(
    "--karpenter", is_flag=True, help="Also manage Karpenter's NodeOverlays, and give new pods slot requests."
)
@node_options.refusals_option
@click.option("--fleet-metrics", is_flag=True, help="Export the fleet's metrics, as with --quota and --rescue.")
@click.option("--pod-events", is_flag=True, help="Post an Event with the cause on each pod that waits for a volume.")
@options.pool_label_option
@metrics_option
@log_options
def controller(
    listen: tuple[str, int],
    tls_cert_file: Path,
    tls_private_key_file: Path,
    quota: bool,
    quota_webhook_configuration: str,
    reservation_timeout: float,
    lease_duration: int,
    rescue: bool,
    rescue_dry_run: bool,
    rescue_node_cap: int,
    rescue_fleet_cap: int,
    owners: Owners,
    karpenter: bool,
    refusals: Refusals,
    fleet_metrics: bool,
    pod_events: bool,
    metrics_addr: tuple[str, int] | None,
    log_format: str,
    log_level: str,
) -> None:
    """Serves the admission webhooks. Can also manage quotas and NodeOverlays, and rescue stuck pods."""
    start_logging(log_format, log_level)
    try:
        certificate = Certificate(tls_cert_file, tls_private_key_file)
    except OSError as error:
        raise click.ClickException(f"cannot use {tls_cert_file} with {tls_private_key_file}: {error}") from None
    manager = Manager(lambda: options.connect(patient=False), options.product_namespace(), lease_duration)
    add_holder(manager)
    if quota:
        add_quota(manager, quota_webhook_configuration, reservation_timeout)
    if karpenter:
        add_karpenter(manager, machine_limits_like)
    rescues = rescue or rescue_dry_run
    has_fleet_metrics = metrics_addr and (fleet_metrics or quota or rescues or pod_events)
    if rescues or has_fleet_metrics or pod_events:
        settings = Snapshot(refusals=refusals, owners=owners, pool_label=options.pool_label())
        watched = WatchedFleet(manager.api, manager.cache, settings, machine_limits)
        if rescues:
            add_rescue(manager, watched, Caps(rescue_node_cap, rescue_fleet_cap), rescue_dry_run)
        if has_fleet_metrics:
            add_fleet_metrics(manager, watched)
        if has_fleet_metrics or pod_events:
            add_blocked_pods(manager, watched, pod_events)
    serve_metrics(metrics_addr, manager, manager.unhealthy, manager.unready)

    manager.start()
    try:
        host, port = listen
        log.info("Listening on %s:%d", host, port)
        app = application(manager.webhooks, manager.unhealthy, manager.unready, manager.secret_checks)
        web.run_app(app, host=host or None, port=port, ssl_context=certificate.context, backlog=1024, print=None)
    finally:
        manager.stop()
