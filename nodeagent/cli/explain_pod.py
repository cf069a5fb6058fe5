"""`volume-limits explain pod/NAMESPACE/NAME`"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import click

from nodeagent.agent.loading import machine_limits
from nodeagent.base.dns import is_dns_name
from nodeagent.base.schema import typed
from nodeagent.base.text import plural, printable, some_of
from nodeagent.base.values import to_json
from nodeagent.cli import options
from nodeagent.cli.fleet import NOT_JUDGED, read_fleet, require_pods
from nodeagent.cli.text.terminal import coloured, echo_line, echo_paragraph, echo_table
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.explain_pod import (
    ATTACH_FAILING,
    ENDED,
    RUNNING,
    STUCK,
    TERMINATING,
    UNSCHEDULABLE,
    WAITING,
    Diagnosis,
    EventObject,
    LearnedCeiling,
    Outlook,
    claims_in_provisioning,
    diagnose,
    outlook_for,
)
from nodeagent.kube.api import Api, in_namespace, noting_forbidden
from nodeagent.kube.long_list import decoder_of
from nodeagent.kube.node_snapshot import list_around, with_details

POD_PREFIXES = ("pod/", "pods/", "po/")
DESTINATIONS_SHOWN = 5
NO_OUTLOOK = {"destinations": None, "shortage": None, "ceilings": None}
HEADLINES = {
    STUCK: "is stuck",
    ATTACH_FAILING: "waits for an attach that fails",
    UNSCHEDULABLE: "is unschedulable",
    WAITING: "waits",
    RUNNING: "is fine",
    TERMINATING: "is terminating",
    ENDED: "has ended",
}


def explain_pod(target: str, output: str) -> None:
    api, parts = options.connect(), target.split("/")[1:]
    if len(parts) > 2 or not all(map(is_dns_name, parts)):
        raise click.UsageError(printable(f"{target!r} is neither pod/NAME nor pod/NAMESPACE/NAME"))
    # As with kubectl, --namespace says where a pod is, unless its name does.
    namespace = parts[0] if len(parts) == 2 else options.given_namespace() or api.default_namespace
    own_namespace = options.product_namespace() if len(parts) == 2 else options.usual_namespace()
    pod = typed(api.get(in_namespace(namespace, "pods", parts[-1])), PodObject)
    snapshot = with_details(api, list_around(api, pod), own_namespace)
    if snapshot.unread:  # Without them a stuck pod would look like any that waits.
        raise click.ClickException(printable("; ".join(snapshot.unread.values())))
    machines = machine_limits(node.machine_type for node in snapshot.nodes.values())
    around = Fleet(replace(snapshot, machines=machines))
    diagnosis = diagnose(around, pod, _warnings_of(api, pod, claims_in_provisioning(around, pod)))
    if output != "json":
        _show_diagnosis(diagnosis)

    outlook = None
    if diagnosis.wants_a_node:
        fleet = require_pods(read_fleet(api, own_namespace))
        outlook = outlook_for(fleet, (snapshot.pods or {})[diagnosis.pod])
    if output == "json":
        options.echo_json(to_json(diagnosis) | (to_json(outlook) if outlook else NO_OUTLOOK))
    elif outlook:
        show_outlook(diagnosis, outlook)


def _warnings_of(api: Api, pod: PodObject, claims: Iterable[str]) -> list[EventObject]:
    path, decode = in_namespace(pod.metadata.namespace, "events"), decoder_of(EventObject)
    subjects = [f"involvedObject.uid={pod.metadata.uid}"]
    subjects += [f"involvedObject.kind=PersistentVolumeClaim,involvedObject.name={claim}" for claim in claims]
    with noting_forbidden("events", {}):  # They only add detail.
        return [event for each in subjects for event in api.items(path, decode, fieldSelector=f"type=Warning,{each}")]
    return []


def _show_diagnosis(diagnosis: Diagnosis) -> None:
    colour = "green" if diagnosis.state in (RUNNING, TERMINATING, ENDED) and not diagnosis.advice else "red"
    echo_line(coloured(f"pod/{diagnosis.pod} {HEADLINES[diagnosis.state]}", colour))
    echo_paragraph(f"Cause: {diagnosis.cause}", indent=2)
    if diagnosis.advice:
        echo_paragraph(f"Do: {diagnosis.advice}", indent=2)
    if diagnosis.volumes:
        echo_line()
        echo_table(["CLAIM", "DRIVER", "STATE"], ((v.claim, v.driver, v.state) for v in diagnosis.volumes), indent=2)


def show_outlook(diagnosis: Diagnosis, outlook: Outlook) -> None:
    echo_line()
    if outlook.shortage:
        echo_paragraph(f"It fits {'nowhere else' if diagnosis.node else 'nowhere'}: {outlook.shortage}.")
        _show_ceilings(outlook.ceilings)
        opening = "If the ceilings are right, add" if outlook.ceilings else "Add"
        echo_paragraph(f"{opening} a node that it can use, or free slots on one.")
        return
    echo_paragraph(f"Its volumes would fit on {plural(len(outlook.destinations), 'node')}. {NOT_JUDGED}")
    shown = outlook.destinations[:DESTINATIONS_SHOWN]
    echo_table(["NODE", "ZONE", "FREE"], ((d.node, d.zone, "no limit" if d.free is None else d.free) for d in shown), 2)
    _show_ceilings(outlook.ceilings)


def _show_ceilings(ceilings: Sequence[LearnedCeiling]) -> None:
    if not ceilings:
        return
    places = [f"{each.node} ({plural(each.volumes, 'volume')} of {each.driver})" for each in ceilings]
    echo_paragraph(
        f"A ceiling, learned from the cloud's refusals, keeps it off {some_of(places, DESTINATIONS_SHOWN)}. "
        "Unless the cloud stated that number, a ceiling is a guess, and goes on trial by itself. To drop one now:"
    )
    echo_line(f"volume-limits forget {ceilings[0].node}", indent=2)
