"""Which pods get a slot request, and for how many volumes."""

import pytest

from nodeagent.base.names import EBS, GCE, OS_LABEL, SLOT_REQUESTS_LABEL
from nodeagent.base.schema import typed
from nodeagent.fleet.karpenter.requests import (
    NewPodVolumes,
    is_bound_for_agentless_nodes,
    is_exempt,
    read_claim_and_access,
)
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.storage import StorageClass
from nodeagent.fleet.model.volumes import read_volume
from tests.lab.pod_specs import REQUIRED, requiring
from tests.lab.workloads import CLAIM_SPEC, claim_object, pod_object, volume_object

MANY = {"accessModes": ["ReadWriteOnce", "ReadOnlyMany"]}
VOLUMES = {
    "disk": {"csi": {"driver": EBS, "volumeHandle": "disk"}},
    "same-disk": {"csi": {"driver": EBS, "volumeHandle": "disk"}},
    "one-pod": {"csi": {"driver": EBS, "volumeHandle": "one"}, "accessModes": ["ReadWriteOncePod"]},
    "shared": {"csi": {"driver": EBS, "volumeHandle": "shared"}, **MANY},
    "nfs": {"nfs": {"server": "files.example", "path": "/"}},
    "in-tree": {"awsElasticBlockStore": {"volumeID": "vol-1"}},
}
CLAIMS = {name: claim_object("shop", name, name, storageClassName="gce") for name in VOLUMES} | {
    "unbound": claim_object("shop", "unbound", storageClassName="gce"),
    "unbound-shared": claim_object("shop", "unbound-shared", storageClassName="gce", **MANY),
    "default": claim_object("shop", "default"),
    "classless": claim_object("shop", "classless", storageClassName=""),
}


def ephemeral(**spec):
    return {"ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC | spec}}}


@pytest.mark.parametrize(
    ("volumes", "counts"),
    [
        (["disk", "one-pod", "in-tree"], {EBS: 3}),
        (["disk", "disk", "same-disk"], {EBS: 1}),
        (["shared", "unbound-shared", ephemeral(**MANY)], {}),
        (["nfs", "missing", "classless", {"emptyDir": {}}, {"csi": {"driver": EBS}}], {}),
        (["unbound", "disk"], {GCE: 1, EBS: 1}),
        (["default"], {EBS: 1}),
        ([ephemeral(), ephemeral(), ephemeral(storageClassName="gce")], {EBS: 2, GCE: 1}),
        ([{"gcePersistentDisk": {"pdName": "inline"}}], {GCE: 1}),
    ],
)
def test_each_volume_that_only_one_node_can_attach_counts_once(volumes, counts):
    found = NewPodVolumes(
        typed(pod_object("shop", "", volumes), PodObject),
        {f"shop/{name}": read_claim_and_access(claim) for name, claim in CLAIMS.items()}.get,
        {name: read_volume(volume_object(name, source)) for name, source in VOLUMES.items()}.get,
        {"gce": StorageClass(GCE, False, ""), "gp3": StorageClass(EBS, True, "")}.get,
        default_class="gp3",
    )
    assert found.exclusive_by_driver() == counts


def pod_with(metadata=None, **spec):
    pod = pod_object("shop", "db", ["disk"], **spec)
    return typed(pod | {"metadata": pod["metadata"] | (metadata or {})}, PodObject)


def owned_by(api_version, kind):
    return {"ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": "a", "controller": True}]}


def on_nodes(*requirement):
    return {"nodeAffinity": {REQUIRED: requiring(*requirement)}}


@pytest.mark.parametrize(
    ("pod", "is_passed"),
    [
        (pod_with(), False),
        (pod_with(owned_by("apps/v1", "StatefulSet")), False),
        (pod_with(affinity=on_nodes(OS_LABEL, "In", "linux", "windows")), False),
        (pod_with({"labels": {SLOT_REQUESTS_LABEL: "true"}}), False),
        (pod_with({"labels": {SLOT_REQUESTS_LABEL: "false"}}), True),
        (pod_with({"labels": {SLOT_REQUESTS_LABEL: "False"}}), True),
        (pod_with(nodeName="a"), True),
        (pod_with(owned_by("apps/v1", "DaemonSet")), True),
        (pod_with(owned_by("apps.kruise.io/v1alpha1", "DaemonSet")), True),
        (pod_with(os={"name": "windows"}), True),
        (pod_with(nodeSelector={OS_LABEL: "windows"}), True),
        (pod_with(nodeSelector={"node.kubernetes.io/windows-build": "10.0.20348"}), True),
        (pod_with(affinity=on_nodes(OS_LABEL, "NotIn", "linux")), True),
        (pod_with(schedulerName="fargate-scheduler"), True),
        (pod_with(nodeSelector={"type": "virtual-kubelet"}), True),
        (pod_with(nodeSelector={"type": "database"}), False),
        (pod_with(affinity=on_nodes("eks.amazonaws.com/compute-type", "NotIn", "fargate")), False),
    ],
)
def test_some_pods_are_passed_over(pod, is_passed):
    assert is_exempt(pod) == is_passed


@pytest.mark.parametrize(("selector", "is_bound"), [({}, False), ({"pool": "win"}, True), ({"pool": "new"}, False)])
def test_so_is_a_pod_that_selects_only_nodes_with_no_agent(selector, is_bound):
    windows, linux = Node("a", {"pool": "win"}), Node("b", {"pool": "db"})
    assert is_bound_for_agentless_nodes(pod_with(nodeSelector=selector), [windows], [linux]) == is_bound
