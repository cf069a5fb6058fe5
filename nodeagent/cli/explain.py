"""`volume-limits explain`"""

import functools
import re
from typing import Any

import click
from msgspec.structs import replace

from nodeagent.agent.cluster import AgentOptions
from nodeagent.agent.local import explain_host
from nodeagent.agent.sources import machine_limits
from nodeagent.base.gaps import Missing
from nodeagent.base.names import is_dns_name
from nodeagent.base.records import Record
from nodeagent.base.schema import typed
from nodeagent.base.text import printable
from nodeagent.cli import node_options, options
from nodeagent.cli.explain_text import show_explanation, show_pod, show_volume
from nodeagent.cli.fleet import from_option, open_source, read_fleet, require, require_pods, saved_paths
from nodeagent.cli.output import output_option, show
from nodeagent.fleet.model.known_fields import unknown_fields
from nodeagent.fleet.model.pods import Pod, PodObject, read_pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.explain_node import Explanation, explain_node
from nodeagent.fleet.reports.explain_pod import PodExplanation, diagnose, event_subjects_of
from nodeagent.fleet.reports.explain_volume import VolumeExplanation, explain_claim, explain_persistent_volume
from nodeagent.kube.api import CSI_NODES, NODES, ApiReader, in_namespace
from nodeagent.kube.errors import ClusterError, NoAccessError, NotSavedError
from nodeagent.kube.kinds import DEPLOYMENTS, DEVICE_CLASSES, NODE_OVERLAYS, NODE_POOLS, ObjectKind
from nodeagent.kube.lookups import (
    NEEDED_FOR_A_POD,
    list_around,
    list_node,
    list_own_namespace,
    storage_on_demand,
    with_details,
)
from nodeagent.kube.snapshots import read_events
from nodeagent.limits.report_format import UnreadableReportError, read_report

FORMS = "pod NAME, pvc NAME, pv NAME or node NAME"
_NODE_KINDS, _POD_KINDS = ("node", "nodes", "no"), ("pod", "pods", "po")
_CLAIM_KINDS = ("pvc", "persistentvolumeclaim", "persistentvolumeclaims")
_VOLUME_KINDS = ("pv", "persistentvolume", "persistentvolumes")
# Before a slash, these are more likely a kind than a namespace.
_OTHER_KIND = re.compile(
    r"sc|ns|deploy|sts|ds|rs|job|cj|svc|cm|storageclass(es)?|(cronjob|service|configmap)s?"
    r"|(volumeattachment|csinode|namespace|deployment|(stateful|daemon|replica)set)s?"
)


class PodName(Record):
    namespace: str | None
    name: str


class ClaimName(Record):
    namespace: str | None
    name: str


class VolumeName(Record):
    name: str


def read_target(typed: str) -> str | PodName | ClaimName | VolumeName:
    """Returns the name of a node as it is, and any other by its kind. NAMESPACE/NAME is a pod, as reports write one."""
    parts = typed.strip().split("/")
    kind = parts[0].lower().partition(".")[0]
    if all(map(is_dns_name, parts)):
        match parts:
            case [name]:
                return name
            case [_, name] if kind in _NODE_KINDS:
                return name
            case [_, name] if kind in _VOLUME_KINDS:
                return VolumeName(name)
            case [_, name] if kind in _POD_KINDS + _CLAIM_KINDS:
                return PodName(None, name) if kind in _POD_KINDS else ClaimName(None, name)
            case [_, namespace, name] if kind in _POD_KINDS + _CLAIM_KINDS:
                return PodName(namespace, name) if kind in _POD_KINDS else ClaimName(namespace, name)
            case [namespace, name] if not _OTHER_KIND.fullmatch(kind):
                return PodName(namespace, name)
    raise click.UsageError(printable(f"cannot explain {typed!r}. Give {FORMS}"))


def _join_words(_ctx: click.Context, _param: click.Parameter, words: tuple[str, ...]) -> str | None:
    """Returns `KIND NAME` as `KIND/NAME`, and one word as it is. kubectl takes both."""
    match words:
        case []:
            return None
        case [kind] if kind.lower() in _POD_KINDS + _CLAIM_KINDS + _VOLUME_KINDS:
            raise click.UsageError(f"give a name after {kind}")
        case [target]:
            return target
        case [kind, name] if kind.lower() in _NODE_KINDS + _POD_KINDS + _CLAIM_KINDS + _VOLUME_KINDS:
            return f"{kind}/{name}"
    raise click.UsageError(printable(f"cannot explain {' '.join(words)!r}. Give {FORMS}"))


def namespaces_for(api: ApiReader, target: PodName | ClaimName) -> tuple[str, str]:
    """The target's namespace, and the product's own.

    As with kubectl, --namespace says where the target is, unless its name does.
    """
    if target.namespace:
        return target.namespace, options.product_namespace()
    return options.given_namespace() or api.default_namespace, options.usual_namespace()


def explain_pod(target: PodName) -> PodExplanation:
    api = open_source(warn_of_gaps=True)
    namespace, own_namespace = namespaces_for(api, target)
    item = api.find(in_namespace(namespace, "pods", target.name))
    if item is None:
        raise click.ClickException(printable(f'pods "{target.name}" not found in the namespace {namespace}'))
    pod = typed(item, PodObject)
    bare = Pod(pod.metadata.key, None, (), constraints=pod.constraints())

    @functools.cache
    def fleet_with(*extras: ObjectKind) -> Fleet:
        return read_fleet(api, own_namespace, extras=extras)

    def whole_fleet() -> Fleet:
        of_karpenter = [NODE_OVERLAYS, NODE_POOLS] if bare.constraints.slot_resources else []
        return require_pods(fleet_with(DEPLOYMENTS, DEVICE_CLASSES, *of_karpenter))

    def surroundings() -> Fleet:
        snapshot = with_details(api, list_around(api, pod), own_namespace)
        require(snapshot, *NEEDED_FOR_A_POD)
        machines = machine_limits(node.machine_type for node in snapshot.nodes.values())
        return Fleet(replace(snapshot, machines=machines))

    def whole_fleet_if_allowed() -> Fleet | None:
        if fleet.snapshot.lacks(Missing.CLUSTER):
            return None
        try:
            return whole_fleet()
        except NoAccessError as error:
            click.echo(printable(f"Warning: other nodes were not judged: {error}"), err=True)
            return None

    # Only the whole fleet shows why no node takes a pod.
    awaits_a_node = pod.status.phase == "Pending" and not pod.spec.node_name and pod.volumes()
    try:
        fleet = whole_fleet() if awaits_a_node else surroundings()
    except NotSavedError:
        fleet = fleet_with(DEPLOYMENTS, DEVICE_CLASSES)
    except NoAccessError as error:
        fleet = Fleet(list_own_namespace(api, pod, str(error)))
    fleet.add_events(*read_events(api, event_subjects_of(fleet, pod)))
    kept = (read_pod.read(pod) or bare).with_unknown_fields(unknown_fields(item.get("spec")))
    return PodExplanation(diagnose(fleet, pod), whole_fleet_if_allowed, kept)


def explain_volume(target: ClaimName | VolumeName) -> VolumeExplanation:
    api = open_source(warn_of_gaps=True)
    if isinstance(target, VolumeName):
        fleet = _with_volumes(api, options.product_namespace())
        if target.name not in fleet.snapshot.volumes:
            raise click.ClickException(printable(f'persistentvolumes "{target.name}" not found'))
        return explain_persistent_volume(fleet, target.name)

    namespace, own_namespace = namespaces_for(api, target)
    fleet = _with_volumes(api, own_namespace)
    if (key := f"{namespace}/{target.name}") not in fleet.snapshot.claims:
        message = f'persistentvolumeclaims "{target.name}" not found in the namespace {namespace}'
        raise click.ClickException(printable(message))
    return explain_claim(fleet, key)


def _with_volumes(api: ApiReader, own_namespace: str) -> Fleet:
    """The fleet, as far as it tells where a volume is. That needs no CSINode."""
    fleet = read_fleet(api, own_namespace, for_problems=True)
    require(fleet.snapshot, Missing.NODES, Missing.PODS, Missing.STORAGE, Missing.ATTACHMENTS)
    return fleet


@click.command(epilog=options.examples("explain pod db-0 -n shop", "explain node db-1"))
@click.argument("node", metavar="[pod|pvc|pv|node NAME | KIND/[NAMESPACE/]NAME | NODE]", nargs=-1, callback=_join_words)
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
        options.name_cluster(None)
        show(_from_host(AgentOptions(**host), node_name), output, text=show_explanation)
    elif isinstance(target := read_target(node), PodName):
        show(explain_pod(target), output, text=show_pod)
    elif isinstance(target, str):
        show(_from_cluster(target), output, text=show_explanation)
    else:
        show(explain_volume(target), output, text=show_volume)


def _from_host(host: AgentOptions, node_name: str | None) -> Explanation:
    if not any((host.host_root / "sys").glob("*")):
        raise click.ClickException(printable(f"nothing was read, since {host.host_root} has no sys/ with any content"))
    if not node_name:
        return explain_host(host)
    try:
        api = options.connect(patient=False)
        node, csinode = api.get(f"{NODES}/{node_name}"), api.find(f"{CSI_NODES}/{node_name}")
    except ClusterError as error:
        explanation = explain_host(host)
        doubt = f"Cannot read the Node, so a disk that looks foreign may be a pod's: {error}"
        return replace(explanation, node=node_name, notes=(*explanation.notes, doubt))
    return explain_host(host, node, csinode)


def _from_cluster(name: str) -> Explanation:
    api = open_source(warn_of_gaps=True)
    node = api.get(f"{NODES}/{name}")
    try:
        report = read_report(node)
    except UnreadableReportError as error:
        raise click.ClickException(f"node {name}: {printable(str(error))}") from None
    snapshot = with_details(api, list_node(api, node, storage_on_demand(api)), options.product_namespace())
    machines = machine_limits([snapshot.nodes[name].machine_type] if report is None else [])
    return explain_node(replace(snapshot, machines=machines), report)
