"""What `-n` needs to know of a namespace: whether it is the product's own, and where its pods are."""

import contextlib

from nodeagent.base import names
from nodeagent.base.schema import ApiObject
from nodeagent.fleet.model.pods import PodObject, read_pod
from nodeagent.kube.api import DAEMON_SETS, ApiReader, in_namespace, selector_of
from nodeagent.kube.errors import ClusterError, NoAccessError
from nodeagent.kube.lists import decoder_of

MOST_NODES = 200  # For more, one list of all pods is cheaper than a request for each node.

NAME_LABEL = "app.kubernetes.io/name"
_OF_CONFIG_MAPS = {names.OVERRIDES_LABEL, names.REFUSALS_LABEL, names.OWNERS_LABEL, names.SIGNATURES_LABEL}


def has_the_product(api: ApiReader, namespace: str) -> bool:
    """Whether the namespace has our DaemonSet, pods or ConfigMaps, of those kinds that may be read."""
    by_name = {"labelSelector": f"{NAME_LABEL}={names.PRODUCT}"}
    for path, query in (
        (f"/apis/apps/v1/namespaces/{namespace}/daemonsets", by_name),
        (in_namespace(namespace, "pods"), by_name),
        (in_namespace(namespace, "configmaps"), {}),
    ):
        with contextlib.suppress(NoAccessError):
            if any(map(_is_ours, api.items(path, decoder_of(ApiObject), **query))):
                return True
    return False


def _is_ours(item: ApiObject) -> bool:
    labels = item.metadata.labels
    return labels.get(NAME_LABEL) == names.PRODUCT or not _OF_CONFIG_MAPS.isdisjoint(labels)


def namespace_of_agents(api: ApiReader, usual: str) -> str:
    """The namespace of the agents' DaemonSet. It is the usual one where no DaemonSet shows another."""
    with contextlib.suppress(NoAccessError):
        daemon_sets = api.items(DAEMON_SETS, decoder_of(ApiObject), labelSelector=selector_of(names.AGENT_LABELS))
        namespaces: set[str] = {daemon_set.metadata.namespace for daemon_set in daemon_sets}
        if namespaces and usual not in namespaces:
            return min(namespaces)
    return usual


def few_nodes_with_pods_of(api: ApiReader, namespace: str) -> set[str] | None:
    """The nodes of the namespace's pods. Fails for a namespace with no pods.

    None where they are many, or where a pod with volumes has no node: all nodes bear on why it has none.
    """
    nodes, has_pods = set(), False
    for pod in api.items(in_namespace(namespace, "pods"), decoder_of(PodObject)):
        has_pods = True
        if pod.spec.node_name:
            nodes.add(pod.spec.node_name)
        elif read_pod.read(pod):
            return None
        if len(nodes) > MOST_NODES:
            return None
    if not has_pods:
        raise ClusterError(f"the namespace {namespace} has no pods. Leave out -n to see the whole cluster")
    return nodes
