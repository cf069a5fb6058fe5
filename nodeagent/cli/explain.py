"""`volume-limits explain`"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click
import yaml

from nodeagent.agent.local import explain_host
from nodeagent.agent.options import AgentOptions
from nodeagent.base.text import byte_size, plural, printable
from nodeagent.cli import options
from nodeagent.cli.explain_json import explanation_json
from nodeagent.cli.explain_pod import POD_PREFIXES, explain_pod
from nodeagent.cli.text.terminal import WIDTH, echo_line, echo_paragraph, echo_table
from nodeagent.fleet.reports.explain_node import Attached, DriverView, Explanation, explain_node
from nodeagent.kube.api import CSI_NODES, NODES, ApiError
from nodeagent.kube.kubeconfig import NoClusterError
from nodeagent.kube.node_snapshot import list_node, with_details
from nodeagent.limits.decision import Decision
from nodeagent.limits.opinions import Step
from nodeagent.limits.report_format import UnreadableReportError, read_report


@click.command()
@click.argument("node", metavar="[NODE | pod/[NAMESPACE/]NAME]", required=False)
@click.option("--local", is_flag=True, help="Explain this host, with no cluster.")
@click.option("--node-name", envvar="NODE_NAME", help="With --local: the Node that says whose each disk is.")
@options.host_options
@options.cluster_options
@options.output_option("json")
def explain(node: str | None, local: bool, node_name: str | None, output: str, **host: Any) -> None:
    """Shows how a node's limits came about, or why a pod waits."""
    if local == (node is not None):
        raise click.UsageError("give a NODE, a pod/NAMESPACE/NAME, or --local for this host")
    if not local and AgentOptions(**host) != AgentOptions():
        raise click.UsageError("--host-root and the other options of a host go with --local")
    if node is not None and node.startswith(POD_PREFIXES):
        explain_pod(node, output)
        return
    explanation = (
        _from_cluster(node.removeprefix("node/")) if node is not None else _from_host(AgentOptions(**host), node_name)
    )
    if output == "json":
        options.echo_json(explanation_json(explanation))
        return

    echo_line(f"{explanation.node} ({explanation.machine_type})" if explanation.machine_type else explanation.node)
    for view in explanation.drivers:
        echo_line()
        _show_driver(view)
    if not explanation.drivers:
        echo_paragraph("No driver has anything to say: this is no known cloud, and no CSI plugin answers.")
    if explanation.unclaimed_disks:
        _show_unclaimed(explanation)
    if explanation.problems or explanation.notes:
        echo_line()
    for source, message in explanation.problems.items():
        echo_paragraph(f"Failing: {source}: {message}", colour="red")
    for note in explanation.notes:
        echo_paragraph(note)


def _from_host(host: AgentOptions, node_name: str | None) -> Explanation:
    if not node_name:
        return explain_host(host)
    try:
        api = options.connect(patient=False)
        node, csinode = api.get(f"{NODES}/{node_name}"), api.find(f"{CSI_NODES}/{node_name}")
    except (ApiError, NoClusterError) as error:
        explanation = explain_host(host)
        doubt = f"Cannot read the Node, so a disk that looks foreign may be a pod's: {error}"
        return replace(explanation, notes=(*explanation.notes, doubt))
    return explain_host(host, node, csinode)


def _from_cluster(name: str) -> Explanation:
    api = options.connect()
    node = api.get(f"{NODES}/{name}")
    try:
        report = read_report(node)
    except UnreadableReportError as error:
        raise click.ClickException(f"node {name}: {printable(str(error))}") from None
    if report is None:
        raise click.ClickException(
            f"node {name} has no report: no agent runs there, or agent.observeOnly is set. Try `audit`"
        )
    snapshot = with_details(api, list_node(api, node), options.product_namespace())
    return explain_node(snapshot, report)


def _show_unclaimed(explanation: Explanation) -> None:
    echo_line()
    echo_paragraph("No driver or signature counts these disks. In a signature, these lines would:")
    matching = {"dmi": explanation.dmi, "disks": list(explanation.unclaimed_disks)}
    for line in yaml.safe_dump(matching, default_flow_style=None, sort_keys=False, width=WIDTH - 20).splitlines():
        echo_line(line, indent=2)


def _show_driver(view: DriverView) -> None:
    decision = view.decision
    headline = "no opinion" if decision.limit is None else f"limit {decision.limit}"
    echo_line(f"{decision.driver}: {headline}" + ("" if view.used is None else f", used {view.used}"))
    for opinion in decision.opinions:
        won = " (chosen)" if opinion.source == decision.chosen else ""
        echo_line(f"{opinion.source}: {'no opinion' if opinion.limit is None else opinion.limit}{won}", indent=2)
        _show_steps(opinion.steps)
    if decision.rules or len(decision.steps) > 1 or (decision.steps and decision.chosen is None):
        echo_line(f"result: {'no opinion' if decision.limit is None else decision.limit}", indent=2)
        _show_steps(decision.steps)
    for rule in decision.rules:
        echo_line(f"rule: {rule.field}: {rule.value} ({rule.place})", indent=2)
    _show_remarks(decision)
    if view.devices:
        echo_line()
        _show_devices(view.devices)


def _show_steps(steps: Sequence[Step]) -> None:
    for step in steps:
        echo_line(f"{step.amount:>5}  {step.text}", indent=2)


def _show_remarks(decision: Decision) -> None:
    if decision.capacity_bytes is not None:
        echo_line(f"capacity: {byte_size(decision.capacity_bytes)}", indent=2)
    if decision.stranded:
        stranded = plural(decision.stranded, "stranded slot")
        echo_paragraph(
            f"{stranded}: the CSI driver says less than the host has. A rule with `source: host` frees them.", 2
        )
    if verdict := decision.enforcement:
        obeys = "yes" if verdict.enforced else f"no ({verdict.reason}): {verdict.message}"
        echo_paragraph(f"scheduler obeys: {obeys}", indent=2, colour="green" if verdict.enforced else "red")
    for warning in decision.warnings:
        echo_paragraph(f"warning: {warning}", indent=2, colour="yellow")
    for note in decision.notes:
        echo_paragraph(f"note: {note}", indent=2)


def _show_devices(devices: Sequence[Attached]) -> None:
    is_local = any(device.activity for device in devices)
    rows = []
    for device in devices:
        row: list[object] = [device.name or device.kind, device.id or None, device.owner]
        if device.activity:
            traffic = (device.activity.read_bytes, device.activity.written_bytes)
            row += [None if amount is None else byte_size(amount) for amount in traffic]
            row.append(", ".join(device.activity.mounts) or None)
        elif not is_local:
            row += [device.state, ", ".join(device.pods) or None]
        if device.kind == "interface":
            row[:2] = [device.kind, device.name]
        rows.append(row)
    echo_table(["DEVICE", "ID", "OWNER", *(["READ", "WRITTEN", "MOUNTS"] if is_local else ["STATE", "PODS"])], rows, 2)
