"""`explain pod` for someone who has only Kubernetes's role `view`, in one namespace."""

import json

import pytest

from nodeagent.base.objects import name_of
from nodeagent.kube.api import Api
from tests.lab.chart import NAMESPACE
from tests.lab.lab import denial
from tests.lab.provisioning import ProvisioningCloud
from tests.lab.waiting import wait_for

RBAC = "rbac.authorization.k8s.io"


@pytest.fixture
def cloud(binding_lab):
    return ProvisioningCloud(binding_lab)


@pytest.fixture
def viewer(cloud):
    """A kubeconfig. The rules of `view` are those of this role, once a controller has copied them."""
    lab, name = cloud.lab, cloud.lab.unique("viewer")
    lab.create("v1", "ServiceAccount", {"name": name, "namespace": NAMESPACE})
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "system:aggregate-to-view"}
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": NAMESPACE}]
    lab.create(
        f"{RBAC}/v1", "RoleBinding", {"name": name, "namespace": cloud.namespace}, roleRef=role, subjects=subjects
    )
    kubeconfig = lab.kubeconfig_of(name)
    wait_for(lambda: denial(Api(str(kubeconfig)).get, cloud.pods_path), None)
    return kubeconfig


def told(cloud, viewer, workload, kind, **fields):
    def answer():
        pending = [pod for pod in cloud.pods_of(workload) if pod["status"]["phase"] == "Pending"]
        for pod in pending[:1]:
            asked = "explain", "pod", name_of(pod), "-n", cloud.namespace
            found.update(json.loads(cloud.cli(*asked, "-o", "json", kubeconfig=viewer)), asked=asked)
        return {field: found.get(field) for field in ("kind", *fields)}

    found = {}
    wait_for(answer, {"kind": kind, **fields})
    assert "is forbidden" in found["notRead"][0]
    return found


def test_the_claim_and_the_mount(cloud, viewer):
    cloud.node_in("a")
    cloud.statuses.mount_errors[cloud.volume_of("data-db-0")] = 'MountVolume.SetUp failed: secret "tls" not found'
    cloud.stateful_set("db", cloud.class_name("zonal"))
    told(cloud, viewer, "db", "ClaimUnbound", claimCause="classMissing")
    cloud.storage_class()
    found = told(cloud, viewer, "db", "MountFailing", mountCause="sourceMissing")
    shown = cloud.cli(*found["asked"], kubeconfig=viewer)
    assert f"Create the Secret tls in {cloud.namespace}" in shown
    assert "Not read: Nodes, PersistentVolumes and VolumeAttachments" in shown


@pytest.mark.slow
def test_a_rollout_that_hangs(cloud, viewer):
    first, second = cloud.node(), cloud.node()
    cloud.running("Deployment", "web", first)
    cloud.kubectl("cordon", first.name)
    cloud.kubectl("rollout", "restart", "deployment/web")
    cloud.paste(told(cloud, viewer, "web", "VolumeHeldByPod")["commands"])
    cloud.recovers("web", second)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "kind", "cause"),
    [
        ((13, "InvalidVolume.ZoneMismatch"), "AttachFailing", "wrongZone"),
        ((8, "rpc error: code = ResourceExhausted desc = no more volumes"), "PodStuck", None),
    ],
)
def test_an_attach_that_fails(cloud, viewer, error, kind, cause):
    cloud.attacher.errors[cloud.volume_of("v0-db-0")] = error
    cloud.with_claim("StatefulSet", "db", cloud.node())
    assert error[1] in told(cloud, viewer, "db", kind, attachCause=cause)["cause"]


@pytest.mark.slow
def test_a_volume_with_no_node_and_a_pod_that_only_lacks_cpu(cloud, viewer):
    first, storage_class = cloud.node_in("a"), cloud.local_class()
    cloud.stateful_set("db", storage_class)
    wait_for(lambda: cloud.places("db"), [(first.name, "Running")])
    cloud.node_in("a")
    cloud.move(cloud.pods_of("db")[0])
    told(cloud, viewer, "db", "VolumeHasNoNode")

    containers = [{"name": "main", "image": "none", "resources": {"requests": {"cpu": "1000"}}}]
    cloud.stateful_set("big", storage_class, containers=containers)
    wait_for(lambda: "Insufficient cpu" in told(cloud, viewer, "big", None, state="unschedulable")["cause"])
