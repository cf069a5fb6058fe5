"""`explain pod` as text."""

from collections.abc import Sequence

from nodeagent.base.text import plural, some_of
from nodeagent.cli.text.terminal import coloured, echo_line, echo_paragraph, echo_table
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
from nodeagent.fleet.reports.outlook import LearnedCeiling, Outlook
from nodeagent.fleet.reports.taints import TaintInTheWay
from nodeagent.fleet.scheduling.shortage import SLOT_RESOURCE, SLOTS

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


def show_pod(explanation: PodExplanation) -> None:
    _show_diagnosis(explanation.diagnosis)
    if explanation.outlook:
        show_outlook(explanation.diagnosis, explanation.outlook)
    elif explanation.taints:
        echo_line()
        _show_taints(explanation.taints)


def _show_diagnosis(diagnosis: Diagnosis) -> None:
    colour = "green" if diagnosis.state in (RUNNING, TERMINATING, ENDED) and not diagnosis.advice else "red"
    echo_line(coloured(f"pod/{diagnosis.pod} {_headline(diagnosis)}", colour))
    echo_paragraph(f"Cause: {diagnosis.cause}", indent=2)
    if diagnosis.advice:
        echo_paragraph(f"Do: {diagnosis.advice}", indent=2)
    if diagnosis.volumes:
        echo_line()
        echo_table(["CLAIM", "DRIVER", "STATE"], ((v.claim, v.driver, v.state) for v in diagnosis.volumes), indent=2)


def _headline(diagnosis: Diagnosis) -> str:
    if diagnosis.kind is None or diagnosis.state in (STUCK, ENDED):
        return HEADLINES[diagnosis.state]
    return f"{'is on a dead node' if diagnosis.state == RUNNING else HEADLINES[diagnosis.state]}: {diagnosis.kind}"


def show_outlook(diagnosis: Diagnosis, outlook: Outlook) -> None:
    echo_line()
    if outlook.shortage:
        echo_paragraph(f"It fits {'nowhere else' if diagnosis.node else 'nowhere'}: {outlook.shortage}.")
        _show_ceilings(outlook.ceilings)
        _show_taints(outlook.taints)
        if not outlook.taints and SLOT_RESOURCE not in outlook.decided_by:
            opening = "If the ceilings are right, add" if outlook.ceilings else "Add"
            other_way = "free slots on one" if SLOTS in outlook.decided_by else "change what keeps it off the others"
            echo_paragraph(f"{opening} a node that it can use, or {other_way}.")
    else:
        echo_paragraph(f"It would fit on {plural(len(outlook.destinations), 'node')}.")
        shown = outlook.destinations[:DESTINATIONS_SHOWN]
        rows = ((each.node, each.zone, "no limit" if each.free is None else each.free) for each in shown)
        echo_table(["NODE", "ZONE", "FREE"], rows, 2)
        _show_ceilings(outlook.ceilings)
    for what in outlook.not_judged:
        echo_paragraph(f"Not judged: {what}.", colour="yellow")


def _show_taints(taints: Sequence[TaintInTheWay]) -> None:
    for each in taints:
        nodes = some_of(each.nodes, DESTINATIONS_SHOWN)
        echo_paragraph(f"The taint {each.key} keeps it off {nodes}. It is lifted by {each.lifted_by}.")


def _show_ceilings(ceilings: Sequence[LearnedCeiling]) -> None:
    if not ceilings:
        return
    places = [f"{each.node} ({plural(each.volumes, 'volume')} of {each.driver})" for each in ceilings]
    echo_paragraph(
        f"A ceiling, learned from the cloud's refusals, keeps it off {some_of(places, DESTINATIONS_SHOWN)}. "
        "Unless the cloud stated that number, a ceiling is a guess, and goes on trial by itself. To drop one now:"
    )
    echo_line(f"volume-limits forget {ceilings[0].node}", indent=2)
