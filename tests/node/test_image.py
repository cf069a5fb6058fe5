"""The image and the chart, as an admin installs them: real helm, real pods, their own tokens."""

import pytest

from nodeagent.base.names import EBS
from nodeagent.kube.api import in_namespace
from tests.lab import chart, image
from tests.lab.control_plane import MUTABLE, ControlPlane
from tests.lab.hosts import short_folder
from tests.lab.kubelet import CONTAINERD_SOCKET, KubeletNode
from tests.lab.lab import Lab
from tests.lab.needs import need
from tests.lab.process import run
from tests.lab.quota import SLOTS, Team
from tests.lab.waiting import wait_for

CONTROLLERS = ["daemonset", "deployment", "replicaset", "job", "garbagecollector", "serviceaccount", "resourcequota"]
CONTROLLERS += ["root-ca-cert-publisher", "endpoint", "endpointslice"]
# The sandbox's network is its own. With no kube-proxy, the API server calls a webhook's pod directly.
SERVER_FLAGS = [
    "--bind-address=0.0.0.0",
    "--enable-aggregator-routing",
    "--kubelet-preferred-address-types=InternalIP",
    "--disable-admission-plugins=TaintNodesByCondition",
]
KINDS = (
    "all,configmaps,secrets,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,poddisruptionbudgets,"
    "validatingadmissionpolicies,validatingadmissionpolicybindings,mutatingadmissionpolicies,"
    "mutatingadmissionpolicybindings,validatingwebhookconfigurations,mutatingwebhookconfigurations"
)


@pytest.fixture
def full_lab():
    for archive in image.ARCHIVES.values():
        need(archive.exists(), "the image, which `make test-full` builds")
        run("ctr", f"--address={CONTAINERD_SOCKET}", "--namespace=k8s.io", "images", "import", archive)
    with short_folder() as folder, ControlPlane(folder, MUTABLE, port=443, server_flags=SERVER_FLAGS) as plane:
        plane.start_controller_manager(*CONTROLLERS)
        with Lab(plane) as lab:
            yield lab


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_helm_installs_an_agent_that_works_and_uninstall_leaves_nothing(full_lab):
    lab, node = full_lab, KubeletNode(full_lab)
    node.add_driver(answer=25, nodeAllocatableUpdatePeriodSeconds=10)
    repository, tag = image.PRODUCT.split(":")
    values = {
        "image": {"repository": repository, "tag": tag, "pullPolicy": "Never"},
        "overrides": {"rules": [{"driver": EBS, "reserve": 5}]},
        "holderPolicy": {"enabled": False},
        "controller": {"enabled": True, "replicas": 1},
        "quota": {"enabled": True},
        "agent": {"extraArgs": ["--probe-interval=2"]},
    }
    chart.install(lab.plane, values, "--wait", "--timeout=4m")
    wait_for(lambda: (node.limit(), node.count(), node.pin(), node.reason()), (20, 20, "20", "Enforced"))
    assert "20       0       20" in lab.cli("status", "--check").stdout
    in_agent = ["exec", f"--namespace={chart.NAMESPACE}", "daemonset/volume-limits-agent", "--"]
    lab.plane.kubectl(*in_agent, "python3", "-c", "import boto3, google.cloud.compute_v1")
    assert "limit 25" in lab.plane.kubectl(*in_agent, "volume-limits", "explain", "--local", "--host-root=/host").stdout
    team = Team(lab)
    team.set_quota({SLOTS: 1})
    assert "exceeded quota" in wait_for(lambda: team.refusal([team.claim(), team.claim()]))
    team.pod([team.claim()], schedulerName="none")

    chart.helm("uninstall", chart.RELEASE, f"--kubeconfig={lab.plane.kubeconfig}", "--timeout=4m")
    assert (node.published(), node.report(), node.condition(), node.taints()) == ({}, {}, {}, [])
    assert (node.count(), node.csinode_annotations()) == (25, {})
    assert (team.used(), team.is_labelled()) == (None, False)
    assert lab.api.find(in_namespace(chart.NAMESPACE, "configmaps", f"ledger-{team.namespace}")) is None
    wait_for(lambda: list(lab.api.items(in_namespace(chart.NAMESPACE, "pods"))), [])

    def leftovers():
        listed = lab.plane.kubectl("get", KINDS, "--all-namespaces", "--output=name").stdout
        return [name for name in listed.split() if "volume-limits" in name]

    wait_for(leftovers, [], interval=1)
