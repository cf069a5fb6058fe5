"""`explain` as text."""

from collections.abc import Sequence

import yaml

from nodeagent.base.text import byte_size, plural, some_of
from nodeagent.cli.findings import echo_labelled, show_problems, show_remedy
from nodeagent.cli.output import WIDTH, coloured, echo_line, echo_paragraph, echo_table
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import sentences
from nodeagent.fleet.problems.waits.claims import deletion_of
from nodeagent.fleet.problems.waits.unplaced import drop_learned_limit
from nodeagent.fleet.reports.explain_node import Attached, DriverView, Explanation
from nodeagent.fleet.reports.explain_pod import (
    ATTACH_FAILING,
    ENDED,
    RUNNING,
    STUCK,
    TERMINATING,
    UNSCHEDULABLE,
    WAITING,
    Diagnosis,
    PodExplanation,
)
from nodeagent.fleet.reports.explain_volume import VolumeExplanation
from nodeagent.fleet.reports.outlook import Destination, Outlook, TaintInTheWay
from nodeagent.fleet.scheduling.shortage import SLOT_RESOURCE, SLOTS
from nodeagent.limits.decision import Decision, Step

DESTINATIONS_SHOWN = 5
HEADLINES = {
    STUCK: "is stuck",
    ATTACH_FAILING: "waits for an attach that fails",
    UNSCHEDULABLE: "is unschedulable",
    WAITING: "waits",
    RUNNING: "is fine",
    TERMINATING: "is terminating",
    ENDED: "has ended",
}

_WHO_MAY = {"manyNodes": "Many nodes", "oneNode": "One node", "onePod": "One pod"}


def show_explanation(explanation: Explanation) -> None:
    name = explanation.node or "The host"
    echo_line(f"{name} ({explanation.machine_type})" if explanation.machine_type else name)
    for view in explanation.drivers:
        echo_line()
        _show_driver(view)
    if not explanation.drivers:
        echo_paragraph("No CSI driver and no known cloud gives this node a volume limit.")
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
    echo_paragraph("No driver or signature counts these disks. To count them, put these lines in a signature:")
    matching = {"dmi": explanation.dmi, "disks": list(explanation.unclaimed_disks)}
    for line in yaml.safe_dump(matching, default_flow_style=None, sort_keys=False, width=WIDTH - 40).splitlines():
        echo_line(line, indent=2)


def _show_driver(view: DriverView) -> None:
    decision = view.decision
    headline = "no known limit" if decision.limit is None else f"limit {decision.limit}"
    echo_line(f"{decision.driver}: {headline}" + ("" if view.used is None else f", used {view.used}"))
    for opinion in decision.opinions:
        mark = f" ({_fate_of_chosen(decision)})" if opinion.source == decision.chosen else ""
        echo_line(f"{opinion.source}: {'no known limit' if opinion.limit is None else opinion.limit}{mark}", indent=2)
        _show_steps(opinion.steps)
    if decision.rules or len(decision.steps) > 1 or (decision.steps and decision.chosen is None):
        echo_line(f"result: {'no known limit' if decision.limit is None else decision.limit}", indent=2)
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
        why = "the CSI driver reports fewer slots than the machine has"
        echo_paragraph(f"{stranded}: {why}. An override rule with `source: host` makes them usable.", indent=2)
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


def show_pod(explanation: PodExplanation) -> None:
    _show_diagnosis(explanation.diagnosis)
    if explanation.outlook:
        show_outlook(explanation.diagnosis, explanation.outlook)
    elif explanation.taints:
        echo_line()
        _show_taints(explanation.taints)


def _show_diagnosis(diagnosis: Diagnosis) -> None:
    colour = "green" if diagnosis.state in (RUNNING, TERMINATING, ENDED) and not diagnosis.remedy.advice else "red"
    echo_line(coloured(f"pod/{diagnosis.pod} {_headline(diagnosis)}", colour))
    echo_labelled("Cause", diagnosis.cause)
    show_remedy(diagnosis.remedy, diagnosis.remedy.commands)
    if diagnosis.scheduler_says and diagnosis.scheduler_says not in diagnosis.cause:
        echo_line()
        echo_paragraph(f'The scheduler last said: "{diagnosis.scheduler_says}"', indent=2)
    if diagnosis.volumes:
        echo_line()
        cells = ((volume.claim, volume.driver or None, volume.state) for volume in diagnosis.volumes)
        echo_table(["CLAIM", "DRIVER", "STATE"], cells, indent=2)
    for gap in diagnosis.not_read:
        echo_line()
        echo_paragraph(f"Not read: {gap}", colour="yellow")


def _headline(diagnosis: Diagnosis) -> str:
    if diagnosis.kind is None or diagnosis.state in (STUCK, ENDED):
        return HEADLINES[diagnosis.state]
    return f"{'is on a dead node' if diagnosis.state == RUNNING else HEADLINES[diagnosis.state]}: {diagnosis.kind}"


def show_outlook(diagnosis: Diagnosis, outlook: Outlook) -> None:
    # The diagnosis of a pod with no node already gives the shortage, if it has a remedy.
    is_told = not diagnosis.node and diagnosis.kind is not Kind.WAIT_UNEXPLAINED and diagnosis.remedy.advice
    if not outlook.shortage:
        echo_line()
        _show_destinations(diagnosis, outlook.destinations)
    elif not is_told:
        echo_line()
        echo_paragraph(f"The pod fits {'nowhere else' if diagnosis.node else 'nowhere'}: {outlook.shortage}.")
        if not outlook.taints and not outlook.learned_limits and SLOT_RESOURCE not in outlook.decided_by:
            other_way = "free slots on one" if SLOTS in outlook.decided_by else "change what keeps it off the others"
            echo_paragraph(f"Add a node that the pod can use, or {other_way}.")
    if outlook.learned_limits and not is_told:
        remedy = drop_learned_limit(outlook.learned_limits)
        show_remedy(remedy, remedy.commands)
    _show_taints(outlook.taints)
    for what in outlook.not_judged:
        echo_paragraph(f"Not judged: {what}.", colour="yellow")


def _show_destinations(diagnosis: Diagnosis, destinations: Sequence[Destination]) -> None:
    nodes = plural(len(destinations), "node")
    if diagnosis.state == UNSCHEDULABLE:
        echo_paragraph(
            f"Our model of the scheduler finds room on {nodes}. Either the scheduler has not tried again yet, or the "
            "model lacks something that the scheduler checks."
        )
    else:
        echo_paragraph(f"The pod would fit on {nodes}.")
    rows = (
        (destination.node, destination.zone, "no limit" if destination.free is None else destination.free)
        for destination in destinations[:DESTINATIONS_SHOWN]
    )
    echo_table(["NODE", "ZONE", "FREE"], rows, 2)


def _show_taints(taints: Sequence[TaintInTheWay]) -> None:
    for taint in taints:
        nodes = some_of(taint.nodes, DESTINATIONS_SHOWN)
        echo_paragraph(f"The taint {taint.key} keeps the pod off {nodes}. It is lifted by {taint.lifted_by}.")


def show_volume(explanation: VolumeExplanation) -> None:
    show_problems(explanation.problems, wide=True)
    _show_identity(explanation)
    echo_line()
    if explanation.places:
        cells = ((place.node, place.node_state, place.state) for place in explanation.places)
        echo_table(["NODE", "NODE IS", "VOLUME IS"], cells, indent=2)
    else:
        needs_none = explanation.persistent_volume and not explanation.needs_attach
        echo_line("It needs no attach." if needs_none else "It is attached to no node.", indent=2)
    echo_line()
    if pods := [*explanation.users, *explanation.waiting]:
        echo_table(["POD", "NODE", "STATE"], ((pod.pod, pod.node, pod.state) for pod in pods), indent=2)
    else:
        echo_line("No pod uses it, or waits for it.", indent=2)


def _show_identity(explanation: VolumeExplanation) -> None:
    claim, name, volume = explanation.claim, explanation.persistent_volume, explanation.volume
    if explanation.finalizers is not None:
        echo_paragraph(f"pvc/{claim} is being deleted", colour="red")
        echo_paragraph(sentences(deletion_of(explanation.finalizers), "No new pod can use the claim."), indent=2)
    if name is None:
        echo_paragraph(f"pvc/{claim} has no volume")
        return
    if explanation.finalizers is None:
        echo_paragraph(f"pvc/{claim} is bound to pv/{name}" if claim else f"pv/{name} has no claim")
    else:
        echo_paragraph(f"Its volume is pv/{name}.", indent=2)
    disk = f"The disk is {volume.handle} of {volume.driver}" if volume else "No CSI driver serves it"
    echo_paragraph(f"{disk}. {_WHO_MAY[explanation.access or '']} may have it at a time.", indent=2)
