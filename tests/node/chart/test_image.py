"""The image and the chart, as an admin installs them: real helm, real pods, their own tokens."""

import shutil
from pathlib import Path

import pytest

from nodeagent.base.names import EBS
from nodeagent.kube.api import in_namespace
from tests.lab import chart, image
from tests.lab.control_plane import MUTABLE
from tests.lab.install import cluster_with_image
from tests.lab.karpenter import SLOT_RESOURCE, Karpenter, wait_for_requests
from tests.lab.kubelet import KUBELET_DIR, KubeletNode
from tests.lab.process import run
from tests.lab.quota import SLOTS, Team
from tests.lab.waiting import wait_for

KINDS = (
    "all,configmaps,secrets,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,poddisruptionbudgets,"
    "validatingadmissionpolicies,validatingadmissionpolicybindings,mutatingadmissionpolicies,"
    "mutatingadmissionpolicybindings,validatingwebhookconfigurations,mutatingwebhookconfigurations"
)
IMAGE = dict(zip(("repository", "tag"), image.PRODUCT.split(":"), strict=True)) | {"pullPolicy": "Never"}


def in_agent(lab, script):
    command = ["exec", f"--namespace={chart.NAMESPACE}", "daemonset/volume-limits-agent", "--", "sh", "-c", script]
    return lab.plane.kubectl(*command, check=False).stdout.strip()


@pytest.fixture
def full_lab():
    with cluster_with_image(MUTABLE) as lab:
        yield lab


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_helm_installs_an_agent_that_works_and_uninstall_leaves_nothing(full_lab):
    lab, node = full_lab, KubeletNode(full_lab)
    node.add_driver(answer=25, nodeAllocatableUpdatePeriodSeconds=10)
    karpenter = Karpenter(lab)
    values = {
        "image": IMAGE,
        "overrides": {"rules": [{"driver": EBS, "reserve": 5}]},
        "holderPolicy": {"enabled": False},
        "controller": {"enabled": True, "replicas": 1},
        "quota": {"enabled": True},
        "karpenter": {"enabled": True},
        "agent": {"extraArgs": ["--probe-interval=2"]},
    }
    chart.install(lab.plane, values, "--wait", "--timeout=4m")
    wait_for(lambda: (node.limit(), node.count(), node.pin(), node.reason()), (20, 20, "20", "Enforced"))
    assert "0 of 20 slots used" in lab.cli("status", "--check").stdout
    assert in_agent(lab, "python3 -c 'import boto3, google.cloud.compute_v1' && echo imported") == "imported"
    assert "limit 25" in in_agent(lab, "volume-limits explain --local --host-root=/host")
    team = Team(lab)
    team.set_quota({SLOTS: 1})
    assert "exceeded quota" in wait_for(lambda: team.denial([team.claim(), team.claim()]))
    wait_for_requests(team)
    team.pod([team.claim()], schedulerName="none")

    chart.helm("uninstall", chart.RELEASE, f"--kubeconfig={lab.plane.kubeconfig}", "--timeout=4m")
    assert (karpenter.overlays(), SLOT_RESOURCE in node.read()["status"]["capacity"]) == ([], False)
    assert (node.published(), node.report(), node.condition(), node.taints()) == ({}, {}, {}, [])
    assert (node.count(), node.csinode_annotations()) == (25, {})
    assert (team.used(), team.is_labelled()) == (None, False)
    assert lab.api.find(in_namespace(chart.NAMESPACE, "configmaps", f"ledger-{team.namespace}")) is None
    wait_for(lambda: list(lab.api.items(in_namespace(chart.NAMESPACE, "pods"))), [])

    def leftovers():
        listed = lab.plane.kubectl("get", KINDS, "--all-namespaces", "--output=name").stdout
        return [name for name in listed.split() if "volume-limits" in name]

    wait_for(leftovers, [], interval=1)


def mount_tmpfs(lab, folder):
    folder.mkdir(parents=True, exist_ok=True)
    run("mount", "-n", "-t", "tmpfs", "tmpfs", folder)
    lab.cleanup.callback(run, "umount", "-n", folder)
    (folder / "tenant-data").write_text("private")


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("is_new_node", [True, False])
def test_the_agents_pod_reaches_no_staged_volume_and_writes_nothing_under_sys(full_lab, is_new_node):
    lab, node, staging = full_lab, KubeletNode(full_lab), KUBELET_DIR / "plugins/kubernetes.io"
    shutil.rmtree(staging, ignore_errors=True)
    node.add_driver(answer=25)
    if not is_new_node:
        mount_tmpfs(lab, staging / f"csi/{EBS}/before/globalmount")
    mount_tmpfs(lab, Path("/sys/fs/bpf"))  # The sandbox's own cgroups are read-only, so this stands in for them.
    chart.install(lab.plane, {"image": IMAGE}, "--wait", "--timeout=4m")
    mount_tmpfs(lab, staging / f"csi/{EBS}/after/globalmount")
    mount_tmpfs(lab, KUBELET_DIR / "plugins/elsewhere")  # It shows that the search below would find them.

    assert in_agent(lab, "find /host /sys/fs -name tenant-data") == f"/host{KUBELET_DIR}/plugins/elsewhere/tenant-data"
    # Each mount point, and a new folder in the covered one.
    places = f"$(cut -d' ' -f2 /proc/mounts | grep -E '^/(host|sys)') /host{staging}/csi"
    written = in_agent(lab, f"for place in {places}; do mkdir -p $place/new && echo $place; done")
    assert written == f"/host{KUBELET_DIR}/plugins/elsewhere"
    assert in_agent(lab, "grep -E ' /host/sys[^ ]* [^ ]+ rw' /proc/mounts") == ""
    assert in_agent(lab, "echo $(ls /host) / $(ls /host/sys)") == "run sys var / block bus class devices"
    assert in_agent(lab, "cat /host/sys/block/*/stat | wc -l") != "0"
    assert (node.limit(), "problems" in node.report()) == (25, False)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_with_no_sockets_an_agent_that_is_not_root_enforces_a_limit(full_lab):
    lab, node = full_lab, KubeletNode(full_lab)
    plugin = node.add_driver(answer=25)
    values = {"image": IMAGE, "agent": {"csiSockets": False}, "overrides": {"rules": [{"driver": EBS, "reserve": 22}]}}
    chart.install(lab.plane, values, "--wait", "--timeout=4m")
    wait_for(lambda: (node.limit(), node.count(), node.reason()), (3, 3, "Enforced"))
    assert in_agent(lab, "id -u; ls /host").split() == ["65532", "run", "sys"]
    assert lab.workloads.offer(node, 5) == 3

    plugin.answer = 27
    plugin.restart_registrar()
    wait_for(lambda: (node.limit(), node.count()), (5, 5))
    assert (plugin.calls_by_agent, "problems" in node.report()) == ({}, False)
