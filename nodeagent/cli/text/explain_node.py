"""`explain NODE` and `explain --local` as text."""

from collections.abc import Sequence

import yaml

from nodeagent.base.text import byte_size, plural
from nodeagent.cli.text.terminal import WIDTH, echo_line, echo_paragraph, echo_table
from nodeagent.fleet.reports.explain_node import Attached, DriverView, Explanation
from nodeagent.limits.decision import Decision
from nodeagent.limits.opinions import Step


def show_explanation(explanation: Explanation) -> None:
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
        mark = f" ({_fate_of_chosen(decision)})" if opinion.source == decision.chosen else ""
        echo_line(f"{opinion.source}: {'no opinion' if opinion.limit is None else opinion.limit}{mark}", indent=2)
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


def _fate_of_chosen(decision: Decision) -> str:
    if decision.is_set_by_rule:
        return "overruled by a rule"
    return "chosen" if decision.limit == decision.discovered else "chosen, then lowered"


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
