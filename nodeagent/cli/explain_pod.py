"""`volume-limits explain pod/NAMESPACE/NAME`"""

from collections.abc import Iterable
from dataclasses import replace

import click

from nodeagent.agent.loading import machine_limits
from nodeagent.base.schema import typed
from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.cli.explain_target import PodName
from nodeagent.cli.fleet import read_fleet, require_pods
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.explain_pod import (
    EventObject,
    Outlook,
    PodExplanation,
    claims_in_provisioning,
    diagnose,
    outlook_for,
)
from nodeagent.kube.api import Api, in_namespace, noting_forbidden
from nodeagent.kube.long_list import decoder_of
from nodeagent.kube.node_snapshot import list_around, with_details


def explain_pod(target: PodName) -> PodExplanation:
    api = options.connect()
    # As with kubectl, --namespace says where a pod is, unless its name does.
    namespace = target.namespace or options.given_namespace() or api.default_namespace
    own_namespace = options.product_namespace() if target.namespace else options.usual_namespace()
    item = api.find(in_namespace(namespace, "pods", target.name))
    if item is None:
        raise click.ClickException(printable(f'pods "{target.name}" not found in the namespace {namespace}'))
    pod = typed(item, PodObject)
    snapshot = with_details(api, list_around(api, pod), own_namespace)
    if snapshot.unread:  # Without them a stuck pod would look like any that waits.
        raise click.ClickException(printable("; ".join(snapshot.unread.values())))
    machines = machine_limits(node.machine_type for node in snapshot.nodes.values())
    around = Fleet(replace(snapshot, machines=machines))
    diagnosis = diagnose(around, pod, _warnings_of(api, pod, claims_in_provisioning(around, pod)))

    def find_outlook() -> Outlook:
        return outlook_for(require_pods(read_fleet(api, own_namespace)), (snapshot.pods or {})[diagnosis.pod])

    return PodExplanation(diagnosis, find_outlook)


def _warnings_of(api: Api, pod: PodObject, claims: Iterable[str]) -> list[EventObject]:
    path, decode = in_namespace(pod.metadata.namespace, "events"), decoder_of(EventObject)
    subjects = [f"involvedObject.uid={pod.metadata.uid}"]
    subjects += [f"involvedObject.kind=PersistentVolumeClaim,involvedObject.name={claim}" for claim in claims]
    with noting_forbidden("events", {}):  # They only add detail.
        return [event for each in subjects for event in api.items(path, decode, fieldSelector=f"type=Warning,{each}")]
    return []
