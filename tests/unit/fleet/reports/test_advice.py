"""What `audit` advises: rules for the pools that need them, and values that fit the cluster."""

import pytest
import yaml

from nodeagent.base import names
from nodeagent.base.names import EBS, GCE
from nodeagent.fleet.reports.setup import OLDEST_RELEASE
from tests.lab import chart
from tests.lab.audited import GKE_POOL, AuditedCluster

C3 = "c3-standard-8"
DB_RULE = {"driver": GCE, "nodeSelector": {GKE_POOL: "db"}, "instanceTypes": [C3], "limit": 15}
HYPERDISK_LABEL, PD_LABEL = "disk-type.gke.io/hyperdisk-balanced", "disk-type.gke.io/pd-balanced"
HOSTED = "kubernetes.azure.com/hostedvm"


@pytest.fixture
def cluster(tmp_path):
    return AuditedCluster(tmp_path)


@pytest.fixture
def two_pools(cluster):
    for name in ("db-0", "db-1", "web-0"):
        cluster.node(name, C3, 127, {GKE_POOL: name[:-2]})
    cluster.running("db-0", "hyperdisk", 3)
    cluster.running("web-0", "pd", 20)
    return cluster


def found(cluster, *flags):
    return [(each["kind"], each["node"]) for each in cluster.findings(*flags)]


def comments(cluster):
    lines = cluster.audit("-o", "values")[1].splitlines()
    return " ".join(" ".join(line[1:] for line in lines if line.startswith("#")).split())


def test_only_the_pool_with_hyperdisk_gets_the_rule(two_pools):
    assert found(two_pools) == [("LimitDependsOnDiskType", "db-0"), ("LimitDependsOnDiskType", "db-1")]
    assert two_pools.values()["overrides"]["rules"] == [DB_RULE]


@pytest.mark.parametrize("fields", [{}, {"limit": 20}, {"limit": None, "slots": 16}, {"rollout": "1%"}], ids=str)
def test_an_installed_rule_is_kept_and_not_offered_again(two_pools, fields):
    rule = {field: given for field, given in (DB_RULE | fields).items() if given}
    two_pools.install_rules([rule])
    assert (two_pools.audit("--check")[0], found(two_pools)) == (0, [])
    values = two_pools.values()
    assert (values["overrides"]["rules"], values["agent"]["allowSwap"]) == ([rule], True)


def test_the_charts_present_rules_come_last_and_the_agents_keep_their_taint(two_pools):
    present = [{"driver": GCE, "nodes": ["web-*"], "limit": 19}]
    two_pools.install_rules(present)
    two_pools.agent("db-0", "--startup-taint=example.com/new")
    two_pools.add("v1", "ConfigMap", {"name": "cluster-autoscaler-status", "namespace": "kube-system"})
    values = two_pools.values()
    assert values["overrides"]["rules"] == [DB_RULE, *present]
    assert values["agent"] == {"allowSwap": True, "startupTaint": "example.com/new"}
    assert "a present rule gives fewer slots than are in use on web-0" in comments(two_pools)
    assert "--reuse-values" in comments(two_pools)


@pytest.mark.parametrize("cause", ["another namespace", "unread", "broken"])
def test_rules_that_were_not_seen_are_not_replaced(two_pools, cause):
    two_pools.agent("db-0", namespace="storage" if cause == "another namespace" else chart.NAMESPACE)
    if cause == "unread":
        two_pools.objects = [item for item in two_pools.objects if item["kind"] != "ConfigMap"]
    if cause == "broken":
        two_pools.install_rules([{"driver": GCE, "limit": 0}])
    assert "overrides" not in two_pools.values()
    assert "present rules could not be read" in comments(two_pools)


def test_a_rule_below_use_is_only_a_comment_and_switches_nothing_on(two_pools):
    two_pools.running("db-1", "pd", 16)
    assert two_pools.values() == {"agent": {"waitForDrivers": [GCE]}}
    assert "fewer slots than are in use on db-1" in comments(two_pools)


def test_a_rule_that_would_raise_a_limit_is_only_a_comment(two_pools):
    two_pools.node("db-2", C3, 10, {GKE_POOL: "db"})
    assert "overrides" not in two_pools.values()
    assert "would raise the lower limit of db-2" in comments(two_pools)


def test_a_claim_counts_only_where_it_is_attached_or_waited_for(cluster):
    for pool in ("db", "web", "tainted"):
        cluster.node(pool, C3, 127, {GKE_POOL: pool, "tier": pool[0]}, taints=["own"] if pool == "tainted" else [])
    cluster.claim("hyperdisk")
    cluster.waiting("hyperdisk", schedulingGates=[{"name": "later"}])
    assert ("LimitDependsOnDiskType", "db") not in found(cluster)
    cluster.waiting("hyperdisk", nodeSelector={"tier": "d"})
    cluster.waiting("hyperdisk", nodeSelector={"tier": "t"})
    assert [node for kind, node in found(cluster) if kind == "LimitDependsOnDiskType"] == ["db"]


def test_a_rule_leaves_out_other_pools_that_its_selector_would_reach(cluster):
    cluster.node("bare", C3, 127)
    cluster.node("web", C3, 127, {"team": "web"})
    cluster.running("bare", "hyperdisk")
    cluster.running("web", "pd", 20)
    assert "overrides" not in cluster.values()
    (rule,) = cluster.values("--pool-label=team")["overrides"]["rules"]
    assert rule["nodeSelector"] == {"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]}


@pytest.mark.parametrize(
    ("storage_class", "node_labels", "volume_label", "is_hyperdisk"),
    [
        ("dynamic", [], None, True),
        ("dynamic", [HYPERDISK_LABEL, PD_LABEL], None, True),
        ("dynamic", [PD_LABEL], None, False),
        ("dynamic", [HYPERDISK_LABEL, PD_LABEL], PD_LABEL, False),
        ("dynamic-pd", [HYPERDISK_LABEL, PD_LABEL], None, False),
        ("dynamic-pd", [HYPERDISK_LABEL], None, True),
        ("dynamic-extreme", [], None, False),
    ],
)
def test_a_dynamic_class_has_the_type_that_the_driver_chooses(
    cluster, storage_class, node_labels, volume_label, is_hyperdisk
):
    cluster.node("a", C3, 127, dict.fromkeys(node_labels, "true"))
    terms = [{"matchExpressions": [{"key": volume_label, "operator": "In", "values": ["true"]}]}]
    affinity = {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}} if volume_label else {}
    cluster.running("a", storage_class, **affinity)
    assert found(cluster) == ([("LimitDependsOnDiskType", "a")] if is_hyperdisk else [])


@pytest.mark.parametrize(
    ("storage_class", "count", "setting"),
    [("hyperdisk", 15, None), ("hyperdisk", 10, "limit: 15}"), ("pd", 15, "source: host}")],
)
def test_stranded_slots_end_where_the_disk_type_does(cluster, storage_class, count, setting):
    cluster.node("a", C3, count)
    cluster.running("a", storage_class, count)
    offers = [(each["kind"], each["rule"].rpartition(", ")[2]) for each in cluster.findings()]
    assert offers == ([("SlotsStranded", setting)] if setting else [])


@pytest.mark.parametrize(("count", "kinds"), [(37, ["SlotsStranded"]), (38, []), (39, []), (40, ["CountTooHigh"])])
def test_a_xen_instance_holds_39_beside_its_root(cluster, count, kinds):
    cluster.node("a", "m4.xlarge", count)
    cluster.running("a", "gp3", 36)
    assert [kind for kind, _ in found(cluster)] == kinds


def test_a_node_that_holds_more_than_the_agents_figure_keeps_its_volumes(cluster):
    for name, used in (("full", 39), ("other", 38)):
        cluster.node(name, "m4.xlarge", 39)
        cluster.running(name, "gp3", used)
    assert cluster.values()["overrides"]["rules"] == [{"driver": EBS, "nodes": ["full"], "limit": 39}]


@pytest.mark.parametrize(("count", "limit"), [(None, 26), (39, 26), (26, 24), (9, 24)])
def test_a_windows_node_is_told_the_csi_drivers_flag(cluster, count, limit):
    cluster.node("linux", "m7i.large", 31)
    cluster.node("windows", "m5.large", count, {names.OS_LABEL: "windows"})
    cluster.running("windows", "gp3", min(count or 22, 22))
    (finding,) = cluster.findings()
    assert finding["message"].endswith(f"set its limit to {limit} with the EBS driver's flag --volume-attach-limit")
    assert (finding["rule"], cluster.values()) == (None, {"agent": {"waitForDrivers": [EBS]}})


@pytest.mark.parametrize(
    ("release", "count", "has_period", "swaps", "controller"),
    [
        ("1.34", 31, False, False, False),
        ("1.34", 39, False, True, True),
        ("1.34", 39, True, False, True),
        ("1.34", None, False, True, True),
        ("1.31", None, False, False, False),
        ("1.35", 39, False, False, False),
        ("1.35", 31, True, False, True),
        ("1.36", 39, True, False, False),
    ],
)
def test_only_what_is_needed_is_switched_on_and_nothing_off(tmp_path, release, count, has_period, swaps, controller):
    cluster = AuditedCluster(tmp_path, release)
    cluster.csi_driver(EBS, nodeAllocatableUpdatePeriodSeconds=10 if has_period else 0)
    cluster.node("a", "m7i.large", count)
    values, enforcement = cluster.values(), cluster.report()["enforcement"]
    assert values["agent"].get("allowSwap") is (swaps or None)
    assert values.get("controller") == ({"enabled": True} if controller else None)
    assert ("allowSwap" in enforcement["advice"], enforcement["valuesFile"]) == (swaps, values)
    promised = enforcement["values"]
    assert (promised["agent"]["allowSwap"], promised["controller"]["enabled"]) == (swaps, controller)


def test_swaps_stay_on_where_a_count_has_been_swapped(cluster):
    cluster.node("a", "m7i.large", 31)
    cluster.objects[-1]["metadata"]["annotations"] = {names.PIN_PREFIX + EBS: "31"}
    assert cluster.values()["agent"]["allowSwap"]


@pytest.mark.parametrize(
    ("release", "node", "reason"),
    [
        ("1.27", {}, "needs Kubernetes 1.28 or later"),
        ("1.36", {"name": "gk3-shop-pool-1"}, "GKE Autopilot"),
        ("1.34", {"taints": [HOSTED]}, "AKS Automatic allows no mutating admission"),
        ("1.36", {"labels": {names.OS_LABEL: "windows"}}, "No node can run"),
        ("1.34", {"driver": "files.example", "count": None}, "No CSI driver"),
        ("1.34", {"driver": "driver.longhorn.io", "count": None}, "No CSI driver"),
    ],
)
def test_a_cluster_that_cannot_use_the_chart_is_offered_nothing_of_it(tmp_path, release, node, reason):
    cluster = AuditedCluster(tmp_path, release)
    cluster.node(**{"name": "a", "machine_type": "n4-standard-8", "count": 127} | node)
    cluster.add("v1", "ConfigMap", {"name": "cluster-autoscaler-status", "namespace": "kube-system"})
    assert (cluster.values(), cluster.report()["enforcement"]["valuesFile"]) == ({}, None)
    for output in ("text", "html"):
        shown = " ".join(cluster.audit("-o", output)[1].split())
        assert reason in shown
        offers = ("allowSwap", "startupTaint", "-o values", "Install volume-limits", "lifts")
        assert [words for words in offers if words in shown] == []


def test_the_oldest_release_is_the_charts():
    declared = yaml.safe_load((chart.CHART / "Chart.yaml").read_text())["kubeVersion"]
    assert declared == ">={}.{}.0-0".format(*OLDEST_RELEASE)


def test_openshift_is_told_to_admit_the_charts_service_accounts(tmp_path):
    cluster = AuditedCluster(tmp_path, "1.35")
    cluster.csi_driver(EBS, nodeAllocatableUpdatePeriodSeconds=10)
    cluster.node("a", "m7i.large", 31, {"node.openshift.io/os_id": "rhel"})
    values, advice = cluster.values(), cluster.report()["enforcement"]["advice"]
    rendered = chart.render(values | {"alwaysRenderHooks": True})
    accounts = [item["metadata"]["name"] for item in rendered if item["kind"] == "ServiceAccount"]
    assert [f"-z {name}" in advice for name in accounts] == [True] * 3
    assert values["agent"]["csiSockets"] is False


def test_on_aks_automatic_the_agent_tolerates_only_named_taints(tmp_path):
    cluster = AuditedCluster(tmp_path, "1.36")
    cluster.node("system", "Standard_D4", 8, driver=names.AZURE, taints=[HOSTED, "CriticalAddonsOnly"])
    cluster.node("user", "Standard_D4", 8, driver=names.AZURE, taints=["team"])
    values, advice = cluster.values(), cluster.report()["enforcement"]["advice"]
    (agent,) = (item for item in chart.render(values) if item["kind"] == "DaemonSet")
    keys = {each["key"] for each in agent["spec"]["template"]["spec"]["tolerations"]}
    assert keys == {"team", names.STARTUP_TAINT, names.SWAP_TAINT, names.RESCUE_TAINT}
    assert ("Deployment Safeguards" in advice, "defaults are enough" in advice) == (True, False)
