"""`volume-limits explain`"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from nodeagent.agent.local import explain_host
from nodeagent.agent.options import AgentOptions
from nodeagent.base.text import byte_size, plural, printable
from nodeagent.cli import options
from nodeagent.cli.explain_json import explanation_json
from nodeagent.cli.text import coloured, echo_line, echo_table
from nodeagent.fleet.explanation import KUBERNETES, Attached, DriverView, Explanation, explain_node
from nodeagent.kube.api import NODES, ApiError
from nodeagent.kube.snapshots import list_node, list_overrides
from nodeagent.limits.decision import Decision, Step
from nodeagent.limits.report_format import UnreadableReportError, read_report


@click.command()
@click.argument("node", required=False)
@click.option("--local", is_flag=True, help="Explain this host, with no cluster.")
@options.host_options
@options.cluster_options
@options.output_option("json")
def explain(node: str | None, local: bool, output: str, **host: Any) -> None:
    """Shows how a node's limits came about, and what is attached to it."""
    if local == (node is not None):
        raise click.UsageError("give a NODE, or --local for this host")
    if not local and AgentOptions(**host) != AgentOptions():
        raise click.UsageError("--host-root, --kubelet-dir, --instance-type and --cloud-api go with --local")
    explanation = _from_cluster(node.removeprefix("node/")) if node is not None else explain_host(AgentOptions(**host))
    if output == "json":
        options.echo_json(explanation_json(explanation))
        return

    echo_line(f"{explanation.node} ({explanation.machine_type})" if explanation.machine_type else explanation.node)
    for view in explanation.drivers:
        echo_line()
        _show_driver(view)
    if not explanation.drivers:
        echo_line("No driver has anything to say: this is no known cloud, and no CSI plugin answers.")
    if explanation.problems or explanation.notes:
        echo_line()
    for source, message in explanation.problems.items():
        echo_line(coloured(f"Failing: {source}: {message}", "red"))
    for note in explanation.notes:
        echo_line(note)


def _from_cluster(name: str) -> Explanation:
    api = options.connect()
    node = api.get(f"{NODES}/{name}")
    try:
        report = read_report(node)
    except UnreadableReportError as error:
        raise click.ClickException(f"node {name}: {printable(str(error))}") from None
    if report is None:
        raise click.ClickException(f"node {name} has no report: no agent runs there, or it runs with --dry-run")
    snapshot = list_node(api, node)
    with contextlib.suppress(ApiError):  # Without them, each rule is shown in the place that the report gives.
        snapshot = replace(snapshot, config_maps=list_overrides(api, options.product_namespace()))
    return explain_node(snapshot, report)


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
        _show_devices(view.devices, knows_pods=view.used is not None)


def _show_steps(steps: Sequence[Step]) -> None:
    for step in steps:
        echo_line(f"{step.amount:>5}  {step.text}", indent=2)


def _show_remarks(decision: Decision) -> None:
    if decision.capacity_bytes is not None:
        echo_line(f"capacity: {byte_size(decision.capacity_bytes)}", indent=2)
    if decision.stranded:
        stranded = plural(decision.stranded, "stranded slot")
        echo_line(f"{stranded}: the CSI driver says less than the host has. A rule with `source: host` frees them.", 2)
    if verdict := decision.enforcement:
        obeys = "yes" if verdict.enforced else f"no ({verdict.reason}): {verdict.message}"
        echo_line(coloured(f"scheduler obeys: {obeys}", "green" if verdict.enforced else "red"), indent=2)
    for warning in decision.warnings:
        echo_line(coloured(f"warning: {warning}", "yellow"), indent=2)
    for note in decision.notes:
        echo_line(f"note: {note}", indent=2)


def _show_devices(devices: Sequence[Attached], knows_pods: bool) -> None:
    is_local = any(device.activity for device in devices)
    rows = []
    for device in devices:
        row: list[object] = [device.kind, device.name or None, device.id or None, device.owner]
        if device.activity:
            traffic = (device.activity.read_bytes, device.activity.written_bytes)
            row += [None if amount is None else byte_size(amount) for amount in traffic]
            row.append(", ".join(device.activity.mounts) or None)
        elif not is_local:
            is_leftover = knows_pods and device.owner == KUBERNETES
            row.append(", ".join(device.pods) or ("none: detaching" if is_leftover else None))
        rows.append(row)
    echo_table(["KIND", "NAME", "ID", "OWNER", *(["READ", "WRITTEN", "MOUNTS"] if is_local else ["PODS"])], rows, 2)
