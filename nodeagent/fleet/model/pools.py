"""The pool of a node."""

from typing import NamedTuple

from nodeagent.base import names
from nodeagent.fleet.model.nodes import Node

# Karpenter's come first, since its nodes on AKS have that platform's label too.
POOL_LABELS = (
    "pool",
    names.NODE_POOL_LABEL,
    "karpenter.sh/provisioner-name",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    "hypershift.openshift.io/nodePool",
    "worker.gardener.cloud/pool",
    "magnum.openstack.org/nodegroup",
    "doks.digitalocean.com/node-pool",
    "lke.linode.com/pool-id",
    "k8s.scaleway.com/pool-name",
    "alibabacloud.com/nodepool-id",
    "ibm-cloud.kubernetes.io/worker-pool-name",
)


class Pool(NamedTuple):
    label: str  # Empty where no label names the pool, and the machine type stands in.
    name: str


def labelled_pool_of(node: Node, own_label: str = "") -> Pool:
    """The pool by the admin's own label, else by the first well-known one, else by the machine type."""
    for label in (own_label, *POOL_LABELS):
        if name := node.labels.get(label):
            return Pool(label, name)
    return Pool("", node.machine_type)


def pool_of(node: Node, own_label: str = "") -> str:
    return labelled_pool_of(node, own_label).name
