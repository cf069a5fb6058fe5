"""The chart on a real control plane, with the controllers that turn it into pods."""

import pytest

from nodeagent.base import names
from nodeagent.base.objects import name_of
from nodeagent.kube.api import DEPLOYMENTS, MUTATING_WEBHOOKS, in_namespace
from tests.lab import chart, released
from tests.lab.control_plane import MUTABLE, MUTABLE_WITHOUT_POLICY, WITHOUT_KUBELET, ControlPlane
from tests.lab.lab import Lab
from tests.lab.waiting import wait_for

LINUX = {names.OS_LABEL: "linux"}
PODS = in_namespace(chart.NAMESPACE, "pods")
# As on GKE: no pod of a system priority class without a quota that names it.
ADMISSION = """
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: ResourceQuota
  configuration:
    apiVersion: apiserver.config.k8s.io/v1
    kind: ResourceQuotaConfiguration
    limitedResources:
    - resource: pods
      matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]
"""


@pytest.fixture
def gke_lab(tmp_path):
    (tmp_path / "admission.yaml").write_text(ADMISSION)
    flags = [*WITHOUT_KUBELET, f"--admission-control-config-file={tmp_path}/admission.yaml"]
    with ControlPlane(tmp_path, MUTABLE, server_flags=flags) as plane, Lab(plane) as lab:
        plane.start_controller_manager("daemonset", "job", "resourcequota")
        yield lab


def nodes_with_pods(lab):
    return sorted(pod["spec"].get("nodeName", "") for pod in lab.api.items(PODS))


def test_the_rendered_chart_applied_whole_keeps_its_agents_on_the_real_nodes(gke_lab):
    lab, pool = gke_lab, {"pool": "a"}
    for name, labels in {
        "real": pool,
        "other-pool": {},
        "fargate": pool | {names.EKS_COMPUTE_LABEL: "fargate"},
        "virtual": pool | {"type": "virtual-kubelet"},
    }.items():
        lab.node(LINUX | labels, name=name)
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]}
    values = {
        "agent": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}},
        "quota": {"enabled": True},
        "controller": {"networkPolicy": {"enabled": True, "webhookFrom": [{"ipBlock": {"cidr": "192.0.2.0/28"}}]}},
    }
    lab.namespace(chart.NAMESPACE)
    applied = lab.plane.kubectl("apply", "-f-", input=chart.render_text(values, api_versions=[chart.GUARD_API]))
    assert ("prune" in applied.stdout, "networkpolicy" in applied.stdout, applied.stderr) == (False, True, "")

    daemonset = f"/apis/apps/v1/namespaces/{chart.NAMESPACE}/daemonsets/volume-limits-agent"
    wait_for(lambda: nodes_with_pods(lab), ["real"])
    wait_for(lambda: lab.api.get(daemonset)["status"]["desiredNumberScheduled"], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "flag"),
    [*((release, "--reset-then-reuse-values") for release in released.RELEASES), (released.LATEST, "--reuse-values")],
    ids=str,
)
def test_helm_upgrades_from_a_released_chart(gke_lab, release, flag):
    lab, config = gke_lab, f"--kubeconfig={gke_lab.plane.kubeconfig}"
    rules = [{"driver": names.EBS, "reserve": 2}]
    values = {"quota": {"enabled": True}, "overrides": {"rules": rules}}
    chart.helm(
        "install", chart.RELEASE, release.source() / "daemonset/chart", "--create-namespace", config, values=values
    )

    def stored():
        secret = lab.api.get(in_namespace(chart.NAMESPACE, "secrets", "volume-limits-controller"))
        return secret["data"], lab.api.get(in_namespace(chart.NAMESPACE, "configmaps", "volume-limits-overrides"))[
            "data"
        ]

    def mounts():
        daemonset = lab.api.get(f"/apis/apps/v1/namespaces/{chart.NAMESPACE}/daemonsets/volume-limits-agent")
        return sorted(
            mount["mountPath"] for mount in daemonset["spec"]["template"]["spec"]["containers"][0]["volumeMounts"]
        )

    before = stored()
    node = lab.ec2_node(labels=LINUX)
    node.add_driver(answer=26)
    node.start_agent(program=release.program()).stop()

    chart.install(lab.plane, None, flag)
    assert (stored(), "/host/sys" in mounts(), "/host/sys/block" in mounts()) == (before, False, True)
    assert "volume-limits-prune" in chart.helm("get", "hooks", chart.RELEASE, config).stdout
    wait_for(lambda: nodes_with_pods(lab), [node.name] * 2)  # The lab's own, and one that the quota now admits.
    node.start_agent().stop()
    assert (node.limit(), node.count(), node.reason()) == (24, 24, "Enforced")


@pytest.mark.slow
def test_the_guard_the_agent_and_prune_follow_the_key_of_the_startup_taint(own_lab):
    lab, key = own_lab, "startup-taint.cluster-autoscaler.kubernetes.io/volume-limits"
    chart.install(lab.plane, {"agent": {"startupTaint": key}})
    (daemonset,) = lab.api.items(f"/apis/apps/v1/namespaces/{chart.NAMESPACE}/daemonsets")
    (flag,) = (word for word in daemonset["spec"]["template"]["spec"]["containers"][0]["args"] if key in word)
    taints = [{"key": each, "effect": "NoSchedule"} for each in (key, "dedicated")]
    node, agentless = lab.ec2_node(taints=taints), lab.node(taints=taints)
    node.add_driver()
    node.start_agent(flag)
    wait_for(node.taints, ["dedicated"])

    node.new_token(arguments=["run", flag])
    lab.cli("prune")
    assert agentless.taints() == ["dedicated"]
    assert lab.cli("prune", "--startup-taint=node.kubernetes.io/unreachable", check=False).returncode == 2


def test_helm_brings_the_controller_where_counts_need_a_holder_and_keeps_it_while_one_is_pinned(tmp_path):
    # With that flag the API server looks for a webhook's pods, of which there are none, and calls no address.
    flags = [*WITHOUT_KUBELET, "--enable-aggregator-routing"]
    with ControlPlane(tmp_path, MUTABLE_WITHOUT_POLICY, server_flags=flags) as plane, Lab(plane) as lab:

        def has_holder(values):
            chart.install(plane, values, "--reset-values")
            deployments = [name_of(item) for item in lab.api.items(DEPLOYMENTS)]
            webhooks = [name_of(item) for item in lab.api.items(MUTATING_WEBHOOKS)]
            assert (deployments, webhooks) in (([], []), (["volume-limits-controller"], ["volume-limits-holder"]))
            return bool(webhooks)

        off = {"controller": {"enabled": False}}
        lab.csi_driver("plain.example")
        assert [has_holder({}), has_holder({"agent": {"allowSwap": True}})] == [False, True]
        lab.csi_driver(names.EBS, nodeAllocatableUpdatePeriodSeconds=10)
        assert [has_holder({}), has_holder(off)] == [True, False]
        lab.api.patch(lab.node().csinode_path, {"metadata": {"annotations": {names.PIN_PREFIX + names.EBS: "24"}}})
        assert has_holder(off | {"agent": {"observeOnly": True}})
