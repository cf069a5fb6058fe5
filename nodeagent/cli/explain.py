"""`volume-limits explain`"""

from dataclasses import replace
from typing import Any

import click

from nodeagent.agent.local import explain_host
from nodeagent.agent.options import AgentOptions
from nodeagent.base.text import printable
from nodeagent.cli import node_options, options
from nodeagent.cli.explain_pod import explain_pod
from nodeagent.cli.explain_target import FORMS, PodName, read_target
from nodeagent.cli.explain_volume import explain_volume
from nodeagent.cli.output import output_option, show
from nodeagent.cli.source import from_option, open_source, saved_paths
from nodeagent.cli.text.explain_node import show_explanation
from nodeagent.cli.text.explain_pod import show_pod
from nodeagent.cli.text.explain_volume import show_volume
from nodeagent.fleet.reports.explain_node import Explanation, explain_node
from nodeagent.kube.api import CSI_NODES, NODES
from nodeagent.kube.errors import ClusterError
from nodeagent.kube.node_snapshot import list_node, storage_on_demand, with_details
from nodeagent.limits.report_format import UnreadableReportError, read_report


@click.command(epilog=options.examples("explain ip-10-0-1-17", "explain pod/shop/db-0"))
@click.argument("node", metavar="[NODE | pod/[NAMESPACE/]NAME | pvc/[NAMESPACE/]NAME | pv/NAME]", required=False)
@click.option("--local", is_flag=True, help="Explain this host, with no cluster.")
@click.option("--node-name", envvar="NODE_NAME", help="With --local: the Node that says whose each disk is.")
@node_options.host_options
@options.cluster_options
@from_option
@output_option()
def explain(node: str | None, local: bool, node_name: str | None, output: str, **host: Any) -> None:
    """Shows how a node's limits came about, why a pod waits, or where a volume is."""
    if local == (node is not None):
        raise click.UsageError(f"give {FORMS}, or --local for this host")
    if not local and AgentOptions(**host) != AgentOptions():
        raise click.UsageError("--host-root and the other options of a host go with --local")
    if local and saved_paths():
        raise click.UsageError("--local reads this host, so it takes no --from")
    if node is None:
        show(_from_host(AgentOptions(**host), node_name), output, text=show_explanation)
    elif isinstance(target := read_target(node), PodName):
        show(explain_pod(target), output, text=show_pod)
    elif isinstance(target, str):
        show(_from_cluster(target), output, text=show_explanation)
    else:
        show(explain_volume(target), output, text=show_volume)


def _from_host(host: AgentOptions, node_name: str | None) -> Explanation:
    if not node_name:
        return explain_host(host)
    try:
        api = options.connect(patient=False)
        node, csinode = api.get(f"{NODES}/{node_name}"), api.find(f"{CSI_NODES}/{node_name}")
    except ClusterError as error:
        explanation = explain_host(host)
        doubt = f"Cannot read the Node, so a disk that looks foreign may be a pod's: {error}"
        return replace(explanation, notes=(*explanation.notes, doubt))
    return explain_host(host, node, csinode)


def _from_cluster(name: str) -> Explanation:
    api = open_source(warn_of_gaps=True)
    node = api.get(f"{NODES}/{name}")
    try:
        report = read_report(node)
    except UnreadableReportError as error:
        raise click.ClickException(f"node {name}: {printable(str(error))}") from None
    if report is None:
        raise click.ClickException(f"node {name} has no report: no agent runs there, or it has --dry-run. Try `audit`")
    snapshot = with_details(api, list_node(api, node, storage_on_demand(api)), options.product_namespace())
    return explain_node(snapshot, report)
