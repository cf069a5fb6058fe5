"""`volume-limits prune`"""

import contextlib
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import click

from nodeagent.base.names import AGENT_LABELS, SLOT_QUOTA_LABEL, STARTUP_TAINT, is_slot_resource
from nodeagent.base.objects import Json, dig, name_of
from nodeagent.base.records import Record
from nodeagent.base.schema import typed
from nodeagent.base.text import plural, printable
from nodeagent.cli import node_options, options
from nodeagent.cli.fleet import chosen_nodes
from nodeagent.fleet.model.pods import PodObject
from nodeagent.kube.api import (
    CSI_NODES,
    NAMESPACES,
    NODE_OVERLAYS,
    NODES,
    Api,
    ApiError,
    ForbiddenError,
    in_namespace,
    selector_of,
)
from nodeagent.kube.installed import controller_lease
from nodeagent.kube.node import read_agent_node
from nodeagent.kube.prune import needs_pruning, our_overlays, pods_with_a_slot_request, prune_node, prune_quota

NODES_AT_ONCE = 10  # Also the most that a swap back keeps tainted at one time.
PODS_STOP_WITHIN = 120


@click.command()
@options.cluster_options
@click.argument("names", metavar="[NODE]...", nargs=-1)
@options.selector_option
@click.option("--dry-run", is_flag=True, help="Only list what would be pruned, and the pods with a slot request.")
@click.option(
    "--stop-daemonset",
    metavar="NAME",
    help="First delete this DaemonSet and wait for its pods to end. A running agent would undo the pruning.",
)
@click.option(
    "--stop-deployment",
    metavar="NAME",
    help="First delete this Deployment of the controller and wait for its pods to end.",
)
@click.option("--quota", is_flag=True, help="Also remove quota's labels, ledgers, companion quotas and `used` figures.")
@click.option("--nodes/--no-nodes", default=True, help="With --no-nodes, the nodes' limits are left in place.")
@node_options.startup_taint_option
def prune(
    names: Sequence[str],
    selector: str | None,
    dry_run: bool,
    stop_daemonset: str | None,
    stop_deployment: str | None,
    quota: bool,
    nodes: bool,
    startup_taint: str,
) -> None:
    """Removes everything that volume-limits wrote, from all or some nodes. Stop their agents first."""
    is_narrowed = bool(names) or selector is not None
    if is_narrowed and (stop_daemonset or stop_deployment or quota or not nodes):
        raise click.UsageError("NODE and -l cannot be combined with --stop-*, --quota or --no-nodes.")
    api, namespace = options.connect(), options.product_namespace()
    startup_taints = {STARTUP_TAINT, startup_taint, *(_taints_of_agents(api, namespace) if nodes else ())}
    if is_narrowed:
        chosen = chosen_nodes(api, names, selector)
        _warn_of_agents(api, namespace, set(map(name_of, chosen)))
        _fail_for(_prune_nodes(api, _prunable(api, chosen, startup_taints), dry_run, startup_taints))
        return
    for resource, name in (("daemonsets", stop_daemonset), ("deployments", stop_deployment)):
        if name and not dry_run:
            _stop_pods(api, namespace, f"{resource}/{name}")
    if stop_deployment and not dry_run:
        api.delete(controller_lease(namespace))
    if quota:
        labelled = [name_of(item) for item in api.items(NAMESPACES, labelSelector=SLOT_QUOTA_LABEL)]
        if not dry_run:
            prune_quota(api, namespace, labelled)
        click.echo(f"Quota {_outcome(dry_run)}; {plural(len(labelled), 'namespace')} had a slot quota")
    if nodes:
        if not (dry_run and stop_daemonset):
            _warn_of_agents(api, namespace)
        _prune_fleet(api, dry_run, startup_taints)


def _warn_of_agents(api: Api, namespace: str, nodes: Collection[str] | None = None) -> None:
    if any(nodes is None or dig(pod, "spec", "nodeName") in nodes for pod in _pods(api, namespace, AGENT_LABELS)):
        click.echo(f"Warning: there are agents in {namespace}, and a running agent will undo the pruning", err=True)


def _outcome(dry_run: bool) -> str:
    return "would be pruned" if dry_run else "pruned"


class _Prunable(Record):
    name: str
    csinode: Json | None
    has_slot_resource: bool


def _prunable(api: Api, nodes: Iterable[Json], startup_taints: Collection[str]) -> list[_Prunable]:
    csinodes = {name_of(csinode): csinode for csinode in api.items(CSI_NODES)}
    found = []
    for node in map(read_agent_node, nodes):
        name = node.metadata.name
        if needs_pruning(node, csinodes.get(name), startup_taints):
            found.append(_Prunable(name, csinodes.get(name), any(map(is_slot_resource, node.status.capacity))))
    return found


def _prune_fleet(api: Api, dry_run: bool, startup_taints: Collection[str]) -> None:
    nodes = _prunable(api, api.items(NODES), startup_taints)
    has_slot_resource = any(node.has_slot_resource for node in nodes)
    # The overlays go first, or Karpenter would launch nodes and wait for a resource that never comes.
    with _unless_forbidden("our NodeOverlays were not deleted", warns=has_slot_resource):
        _prune_overlays(api, dry_run)
    successes = _prune_nodes(api, nodes, dry_run, startup_taints)
    with _unless_forbidden("the pods with a slot request were not named", warns=has_slot_resource):
        _name_pods_with_a_slot_request(api)
    _fail_for(successes)


def _prune_nodes(api: Api, nodes: Sequence[_Prunable], dry_run: bool, startup_taints: Collection[str]) -> list[bool]:
    """Returns whether each node was pruned. One that fails does not stop the rest."""

    def prune_one(node: _Prunable) -> bool:
        try:
            if not dry_run:
                prune_node(api, node.name, node.csinode, startup_taints)
        except ApiError as error:
            if error.status != 404:  # A node that has left needs nothing more.
                click.echo(f"{node.name}: {printable(str(error))}", err=True)
                return False
        click.echo(f"{node.name}: {_outcome(dry_run)}")
        return True

    if not nodes:
        click.echo("No node has anything to prune")
    with ThreadPoolExecutor(NODES_AT_ONCE) as pool:
        return list(pool.map(prune_one, nodes))


def _fail_for(successes: Sequence[bool]) -> None:
    if failures := successes.count(False):
        raise click.ClickException(f"{plural(failures, 'node')} of {len(successes)} could not be pruned")


@contextlib.contextmanager
def _unless_forbidden(outcome: str, warns: bool) -> Iterator[None]:
    """Goes on without a permission that is needed only with `karpenter.enabled`."""
    try:
        yield
    except ForbiddenError as error:
        if warns:
            click.echo(printable(f"Warning: {outcome}: {error}"), err=True)


def _prune_overlays(api: Api, dry_run: bool) -> None:
    for name in our_overlays(api):
        if not dry_run:
            api.delete(f"{NODE_OVERLAYS}/{name}")
        click.echo(f"nodeoverlay/{name}: {_outcome(dry_run)}")


def _name_pods_with_a_slot_request(api: Api) -> None:
    if pods := pods_with_a_slot_request(api):
        click.echo(
            "These pods keep a slot request. Without karpenter.enabled, delete each pod so that it is recreated:"
        )
    for pod in pods:
        harm = "it would keep Karpenter from replacing its node" if pod.node else "it has no node, and would get none"
        click.echo(f"pod/{pod.key}: {harm}")


def _stop_pods(api: Api, namespace: str, workload: str) -> None:
    path = f"/apis/apps/v1/namespaces/{namespace}/{workload}"
    running = api.find(path)
    if running is None:
        click.echo(f"There is no {printable(workload)} in {namespace} to stop", err=True)
        return
    api.delete(path)
    deadline = time.monotonic() + PODS_STOP_WITHIN
    while any(_pods(api, namespace, running["spec"]["selector"]["matchLabels"])):
        if time.monotonic() > deadline:  # A pod on a dead node never ends, and writes nothing either.
            click.echo(f"Some pods of {workload} have not ended after {PODS_STOP_WITHIN} s; continuing", err=True)
            return
        time.sleep(1)


def _taints_of_agents(api: Api, namespace: str) -> set[str]:
    return {typed(pod, PodObject).spec.agent_flags().startup_taint for pod in _pods(api, namespace, AGENT_LABELS)}


def _pods(api: Api, namespace: str, labels: Mapping[str, str]) -> Iterable[Json]:
    return api.items(in_namespace(namespace, "pods"), labelSelector=selector_of(labels))
