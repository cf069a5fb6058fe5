"""`volume-limits forget`"""

import secrets
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import click

from nodeagent.base.names import FORGET_ANNOTATION
from nodeagent.base.objects import Json, name_of
from nodeagent.base.text import plural, printable
from nodeagent.cli import options
from nodeagent.cli.fleet import chosen_nodes
from nodeagent.kube.api import NODES, Api, ApiError
from nodeagent.limits.report import EMPTY_REPORT, Report
from nodeagent.limits.report_format import readable_report

NODES_AT_ONCE = 10
POLL_INTERVAL = 0.25


@click.command()
@options.cluster_options
@click.argument("names", metavar="[NODE]...", nargs=-1)
@options.selector_option
@click.option("--timeout", type=options.SECONDS, default=30, show_default=True, help="Seconds to wait for each agent.")
def forget(names: Sequence[str], selector: str | None, timeout: float) -> None:
    """Drops the learned limits of the given nodes. A node that really is full learns its limit again."""
    if not names and not selector:
        raise click.UsageError("Name the nodes, or select them with -l.")
    api = options.connect()
    nodes = chosen_nodes(api, names, selector)
    with ThreadPoolExecutor(NODES_AT_ONCE) as pool:
        failures = list(pool.map(lambda node: _forget_on(api, node, timeout), nodes)).count(False)
    if failures:
        raise click.ClickException(f"{plural(failures, 'node')} of {len(nodes)} did not drop a learned limit")


def _forget_on(api: Api, node: Json, timeout: float) -> bool:
    name, learned_limits = name_of(node), _report_of(node).learned_limits
    if not learned_limits:
        click.echo(f"{name}: has no learned limit")
        return True
    try:
        has_obeyed = _ask_agent(api, f"{NODES}/{name}", timeout)
    except ApiError as error:
        click.echo(f"{name}: {printable(str(error))}", err=True)
        return False
    if has_obeyed:
        dropped = ", ".join(f"{learned_limit.volumes} for {driver}" for driver, learned_limit in learned_limits.items())
        click.echo(f"{name}: dropped the learned limit of {dropped}")
    else:
        outcome = "The request stays on the Node until an agent of 0.2 or later reads it"
        click.echo(f"{name}: the agent did not respond. {outcome}", err=True)
    return has_obeyed


def _ask_agent(api: Api, path: str, timeout: float) -> bool:
    request, deadline = secrets.token_hex(6), time.monotonic() + timeout
    api.patch(path, {"metadata": {"annotations": {FORGET_ANNOTATION: request}}})
    while _report_of(api.get(path)).forgotten != request:
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL_INTERVAL)
    api.patch(path, {"metadata": {"annotations": {FORGET_ANNOTATION: None}}})
    return True


def _report_of(node: Json) -> Report:
    return readable_report(node) or EMPTY_REPORT
