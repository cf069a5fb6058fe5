"""`volume-limits explain pod/NAMESPACE/NAME`"""

from collections.abc import Sequence
from dataclasses import replace

import click

from nodeagent.agent.loading import machine_limits
from nodeagent.base.schema import typed
from nodeagent.base.text import printable
from nodeagent.cli.explain_target import PodName, namespaces_for
from nodeagent.cli.fleet import read_fleet, require_pods
from nodeagent.cli.source import open_source
from nodeagent.fleet.model.pods import Pod, PodObject
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.explain_pod import (
    PodExplanation,
    diagnose,
    event_subjects_of,
)
from nodeagent.fleet.reports.outlook import Outlook, outlook_for
from nodeagent.fleet.reports.taints import TaintInTheWay, taints_in_the_way
from nodeagent.kube.api import in_namespace, noting_forbidden
from nodeagent.kube.event_lists import read_events
from nodeagent.kube.node_snapshot import with_details
from nodeagent.kube.object_kinds import NODE_OVERLAYS, NODE_POOLS
from nodeagent.kube.pod_snapshot import list_around


def explain_pod(target: PodName) -> PodExplanation:
    api = open_source(warn_of_gaps=True)
    namespace, own_namespace = namespaces_for(api, target)
    item = api.find(in_namespace(namespace, "pods", target.name))
    if item is None:
        raise click.ClickException(printable(f'pods "{target.name}" not found in the namespace {namespace}'))
    pod = typed(item, PodObject)
    snapshot = with_details(api, list_around(api, pod), own_namespace)
    if snapshot.unread:  # Without them a stuck pod would look like any that waits.
        raise click.ClickException(printable("; ".join(snapshot.unread.values())))
    machines = machine_limits(node.machine_type for node in snapshot.nodes.values())
    around = Fleet(replace(snapshot, machines=machines))
    around.add_events(*read_events(api, event_subjects_of(around, pod)))
    diagnosis = diagnose(around, pod)

    def find_outlook() -> Outlook:
        extras = [NODE_OVERLAYS, NODE_POOLS] if pod.constraints().slot_resources else []
        fleet = require_pods(read_fleet(api, own_namespace, extras=extras))
        return outlook_for(fleet, (snapshot.pods or {})[diagnosis.pod])

    def find_taints() -> Sequence[TaintInTheWay]:
        with noting_forbidden("nodes", {}):  # The scheduler's words are all that a namespace's own users get.
            bare = Pod(diagnosis.pod, None, (), constraints=pod.constraints())
            return taints_in_the_way(read_fleet(api, own_namespace), bare)
        return ()

    return PodExplanation(diagnosis, find_outlook, find_taints)
