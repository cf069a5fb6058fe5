"""`volume-limits run`"""

import logging
import signal
import threading
from collections.abc import Callable
from typing import Any

import click
from msgspec.structs import replace

from nodeagent.agent.cluster import AgentOptions
from nodeagent.agent.loop import Agent
from nodeagent.agent.metrics import AgentCollector
from nodeagent.cli import node_options, options
from nodeagent.cli.daemon import log_options, metrics_option, serve_metrics, start_logging
from nodeagent.cli.options import POSITIVE_SECONDS, SECONDS, F

log = logging.getLogger(__name__)


def _seconds(flag: str, kind: click.FloatRange, help_text: str) -> Callable[[F], F]:
    default = getattr(AgentOptions(), flag.removeprefix("--").replace("-", "_"))
    return click.option(
        flag, type=kind, default=default, metavar="SECONDS", help=f"{help_text}  [default: {default:g}]"
    )


@click.command()
@options.cluster_options
@click.option("--node-name", envvar="NODE_NAME", required=True, help="This node's name.  [default: $NODE_NAME]")
@node_options.host_options
@metrics_option
@click.option("--once", is_flag=True, help="Make one pass, print the Node's attachable-volumes-* resources and exit.")
@click.option("--dry-run", is_flag=True, help="Write nothing to the cluster.")
@click.option(
    "--observe-only",
    is_flag=True,
    help="Only publish the report. Restore the CSINode counts, and remove the Node's attachable-volumes-* resources.",
)
@click.option(
    "--allow-swap",
    is_flag=True,
    help="Change an immutable CSINode count by swapping its entry. Needs the chart's admission policy or webhook.",
)
@click.option("--slot-resource", is_flag=True, help="Advertise the resource that `controller --karpenter` needs.")
@click.option(
    "--wait-for-driver",
    "wait_for_drivers",
    metavar="NAME",
    multiple=True,
    help="Keep the start-up taint until this CSI driver is registered and enforced. May be repeated."
    "  [default: each installed CSI driver that the host or a rule knows]",
)
@node_options.startup_taint_option
@click.option("--learn/--no-learn", default=True, help="Lower a limit when the cloud refuses volumes.  [default: on]")
@node_options.refusals_option
@_seconds("--rescan-interval", POSITIVE_SECONDS, "Time between scans when nothing happens.")
@_seconds("--driver-timeout", POSITIVE_SECONDS, "How long a driver may take to respond.")
@_seconds("--disk-grace", SECONDS, "How long a new disk may go unexplained before it counts as foreign.")
@_seconds("--startup-timeout", SECONDS, "When the start-up taint is lifted regardless.")
@_seconds(
    "--probe-interval",
    POSITIVE_SECONDS,
    "Time between checks for the admission policy or webhook. At most 30 s while enforcement waits for either.",
)
@_seconds(
    "--holder-loss-delay",
    SECONDS,
    "How long the admission policy or webhook may be missing before swapped CSINode counts are restored.",
)
@_seconds("--swap-spread", SECONDS, "The longest random delay of a swap that a rule causes.")
@_seconds("--swap-rise-delay", SECONDS, "How long a higher limit must last before the CSINode entry is swapped.")
@_seconds("--watch-timeout", POSITIVE_SECONDS, "When a watch is renewed. Keep it under any proxy's idle timeout.")
@log_options
def run(metrics_addr: tuple[str, int] | None, once: bool, log_format: str, log_level: str, **given: Any) -> None:
    """Runs the agent for one node."""
    start_logging(log_format, log_level)
    agent_options = AgentOptions(namespace=options.product_namespace(), **given)
    if once:  # It is not there to see a wait end.
        report = Agent(options.connect(), replace(agent_options, swap_spread=0, disk_grace=0)).run_once()
        for key, amount in report.status_amounts.items():
            click.echo(f"{key}={amount}")
        return

    agent = Agent(options.connect(patient=False), agent_options)
    serve_metrics(metrics_addr, AgentCollector(agent.state), agent.unhealthy, agent.unready)
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        # In a thread, because a handler may interrupt the loop while it holds the lock that `stop` needs.
        signal.signal(signal_number, lambda *_: threading.Thread(target=agent.stop).start())
    log.info("Watching node %s%s", agent_options.node_name, ", writing nothing" if agent_options.dry_run else "")
    agent.run()
    log.info("Stopped; the limits stay in place")
