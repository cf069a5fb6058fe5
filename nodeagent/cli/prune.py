"""`volume-limits prune`"""

import time
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import click

from nodeagent.base.names import AGENT_LABELS, SLOT_QUOTA_LABEL, STARTUP_TAINT
from nodeagent.base.objects import Json, name_of
from nodeagent.base.text import plural, printable
from nodeagent.cli import node_options, options
from nodeagent.kube.api import CSI_NODES, NAMESPACES, NODES, Api, ApiError, in_namespace, selector_of
from nodeagent.kube.controller import controller_lease
from nodeagent.kube.prune import needs_pruning, prune_node
from nodeagent.kube.prune_quota import prune_quota

NODES_AT_ONCE = 10  # Also the most that a swap back keeps tainted at one time.
PODS_STOP_WITHIN = 120


@click.command()
@options.cluster_options
@click.option("--dry-run", is_flag=True, help="Only list the nodes that hold something of ours.")
@click.option(
    "--stop-daemonset",
    metavar="NAME",
    help="First delete this DaemonSet and wait for its pods to end. A running agent would write it all again.",
)
@click.option("--stop-deployment", metavar="NAME", help="The same for the controller's Deployment.")
@click.option("--quota", is_flag=True, help="Also remove quota's labels, ledgers, companion quotas and `used` figures.")
@click.option("--nodes/--no-nodes", default=True, help="With --no-nodes, the nodes' limits are left in place.")
@node_options.startup_taint_option
def prune(
    dry_run: bool, stop_daemonset: str | None, stop_deployment: str | None, quota: bool, nodes: bool, startup_taint: str
) -> None:
    """Removes all that the product wrote, from every node. Stop the agents first."""
    api, namespace = options.connect(), options.product_namespace()
    startup_taints = {STARTUP_TAINT, startup_taint, *(_taints_of_agents(api, namespace) if nodes else ())}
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
        if any(_pods(api, namespace, AGENT_LABELS)) and not (dry_run and stop_daemonset):
            click.echo(
                f"Warning: there are agents in {namespace}, and those that run will write it all again", err=True
            )
        _prune_nodes(api, dry_run, startup_taints)


def _outcome(dry_run: bool) -> str:
    return "would be pruned" if dry_run else "pruned"


def _prune_nodes(api: Api, dry_run: bool, startup_taints: Collection[str]) -> None:
    csinodes = {name_of(csinode): csinode for csinode in api.items(CSI_NODES)}
    names = [
        name_of(node) for node in api.items(NODES) if needs_pruning(node, csinodes.get(name_of(node)), startup_taints)
    ]

    def prune_one(name: str) -> bool:
        try:
            if not dry_run:
                prune_node(api, name, csinodes.get(name), startup_taints)
        except ApiError as error:
            if error.status != 404:  # A node that has left needs nothing more.
                click.echo(f"{name}: {printable(str(error))}", err=True)
                return False
        click.echo(f"{name}: {_outcome(dry_run)}")
        return True

    with ThreadPoolExecutor(NODES_AT_ONCE) as pool:
        failures = list(pool.map(prune_one, names)).count(False)
    if failures:
        raise click.ClickException(f"{plural(failures, 'node')} of {len(names)} could not be pruned")
    if not names:
        click.echo("No node has anything to prune")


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
            click.echo(f"Some pods of {workload} have not ended after {PODS_STOP_WITHIN} s; going on", err=True)
            return
        time.sleep(1)


def _taints_of_agents(api: Api, namespace: str) -> set[str]:
    flag = "--startup-taint="
    words = (
        word for pod in _pods(api, namespace, AGENT_LABELS) for word in pod["spec"]["containers"][0].get("args", ())
    )
    return {word.removeprefix(flag) for word in words if word.startswith(flag)}


def _pods(api: Api, namespace: str, labels: Mapping[str, str]) -> Iterable[Json]:
    return api.items(in_namespace(namespace, "pods"), labelSelector=selector_of(labels))
