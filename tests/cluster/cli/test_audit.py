"""`audit`, with no agent and a token that can only get and list."""

import json
import shlex

import pytest
import yaml

from nodeagent.base import names
from nodeagent.base.names import EBS, GCE
from nodeagent.fleet.reports.setup import MUTABLE_BY_DEFAULT_FROM
from nodeagent.kube.api import in_namespace
from tests.lab import REPOSITORY, chart
from tests.lab.control_plane import IMMUTABLE, MUTABLE, OLD, WITHOUT_KUBELET, ControlPlane
from tests.lab.golden import assert_golden
from tests.lab.karpenter import add_crds, node_pool_object
from tests.lab.lab import Lab
from tests.lab.process import VOLUME_LIMITS, run
from tests.lab.saving import dump, report_from

EFS = "efs.csi.aws.com"


def audit(lab, kubeconfig, *flags):
    return json.loads(lab.cli("audit", "-o", "json", *flags, kubeconfig=kubeconfig).stdout)


def subjects(findings):
    return sorted((each["kind"], each["subject"].rpartition("/")[2]) for each in findings)


def machine(lab, name, machine_type, count, driver=EBS, zone="us-east-1a", **labels):
    node = lab.node({names.INSTANCE_TYPE_LABEL: machine_type, names.ZONE_LABEL: zone} | labels, name=name)
    node.set_entry(driver, count)
    return node


def waiting_on(workloads, node, error):
    claim = workloads.claim()
    volume = f"{workloads.namespace}-pv{claim.removeprefix('claim')}"
    workloads.attachment(node, volume, volume=volume, error=error)
    return workloads.bound_pod([claim], node)["metadata"]["name"]


def hyperdisk_claim(lab):
    name = lab.unique("class")
    parameters = {"type": "hyperdisk-balanced"}
    lab.create("storage.k8s.io/v1", "StorageClass", {"name": name}, provisioner=GCE, parameters=parameters)
    return lab.workloads.claim(GCE, storageClassName=name)


def test_each_planted_fault_is_found(lab):
    workloads, reader = lab.workloads, lab.reader()
    high = machine(lab, "high", "m5.large", 39)
    machine(lab, "idle", "m5.24xlarge", 26)
    workloads.bound_pod([workloads.claim() for _ in range(10)], machine(lab, "at-risk", "m5.24xlarge", 26))
    workloads.bound_pod([workloads.claim() for _ in range(2)], machine(lab, "stranded", "m7i.large", 2))
    machine(lab, "roomy", "m7i.large", 2)
    machine(lab, "countless", "other", 0, "csi.hetzner.cloud")
    workloads.bound_pod([hyperdisk_claim(lab)], machine(lab, "hyperdisk", "c3-standard-4", 127, GCE))
    stuck, throttled = (waiting_on(workloads, high, error) for error in ("AttachmentLimitExceeded", "Throttled"))
    leftover = workloads.attachment(high, "left", volume=workloads.volume(handle="left"), attached=True)
    too_large = workloads.pod([workloads.claim() for _ in range(40)], schedulerName="none")

    answer = audit(lab, reader)
    assert subjects(answer["problems"]) == [
        ("AttachFailing", throttled),
        ("CountTooHigh", "high"),
        ("LimitDependsOnDiskType", "hyperdisk"),
        ("PodFitsNowhere", too_large["metadata"]["name"]),
        ("PodStuck", stuck),
    ]
    assert subjects(answer["warnings"]) == [
        ("AttachmentLeftover", leftover["metadata"]["name"]),
        ("CountAtRisk", "at-risk"),
        ("CountMissing", "countless"),
        ("SlotsStranded", "stranded"),
    ]
    assert (answer["notRead"], answer["nodesWithRoomForInterfaces"]) == ({}, 1)
    done = lab.cli("audit", "--check", kubeconfig=reader, check=False)
    assert (done.returncode, "on 1 node with room to spare" in done.stdout) == (1, True)
    lab.cli("audit", "--check", "-l", "kubernetes.io/hostname=at-risk", f"--driver={GCE}", kubeconfig=reader)

    rules = [each["rule"] for each in answer["problems"] + answer["warnings"] if each["rule"]]
    assert f'{{driver: {GCE}, instanceTypes: ["c3-standard-4"], limit: 15}}' in rules
    assert lab.cli("validate", "-", input=f"rules: [{', '.join(rules)}]").stdout == "-: valid, 3 rules\n"


def test_a_healthy_mixed_cluster_has_no_problem(lab):
    lab.csi_driver(EBS)
    lab.csi_driver(EFS, attachRequired=False)
    linux = machine(lab, "linux", "m7i.large", 31)
    linux.set_entry(EFS, 0)
    machine(lab, "windows", "m7i.large", 31, **{names.OS_LABEL: "windows"})
    lab.node({names.EKS_COMPUTE_LABEL: "fargate"}, name="fargate").set_entry(EFS, 0)
    lab.workloads.pod([lab.workloads.claim(EFS), lab.workloads.claim()], nodeName="linux")
    answer = audit(lab, lab.reader(), "--check")
    assert (answer["problems"], answer["warnings"]) == ([], [])
    assert [(group["driver"], group["nodes"], group["mostUsed"]) for group in answer["groups"]] == [(EBS, 2, 1)]
    text, wide = (lab.cli("audit", "-o", output).stdout for output in ("text", "wide"))
    verdict, *advice = text.splitlines()
    assert verdict == f"lab (Kubernetes 1.{lab.plane.release[1]}, 3 nodes): no problems found"
    assert len(advice) <= 5
    for detail in ("m7i.large", "Only an agent can see"):
        assert (detail in text, detail in wide) == (False, True)

    status = json.loads(lab.cli("status", "-o", "json").stdout)
    assert subjects(status["problems"]) == [("NoAgent", "linux"), ("NoReport", "linux")]
    assert [(row["foreignSlots"], row["usable"]) for row in status["limits"]] == [(None, 30), (None, 0)]


def test_the_values_warn_of_each_rule_below_present_use(lab):
    workloads = lab.workloads
    workloads.bound_pod([workloads.claim() for _ in range(13)], machine(lab, "large", "m5.24xlarge", 26))
    workloads.bound_pod([hyperdisk_claim(lab) for _ in range(16)], machine(lab, "c3", "c3-standard-4", 127, GCE))
    text = lab.cli("audit", "-o", "values").stdout
    comments = " ".join(line.removeprefix("#").strip() for line in text.splitlines() if line.startswith("#"))
    warning = "Warning: the rule gives fewer slots than are in use on {}, so 1 pod could not restart there"
    assert "limit: 15}  # LimitDependsOnDiskType " + warning.format("c3") in comments
    assert "reserveInterfaces: max}  # CountAtRisk " + warning.format("large") in comments
    assert "overrides" not in (yaml.safe_load(text) or {})


def test_what_may_not_be_read_is_said(lab):
    machine(lab, "high", "m5.large", 39)
    answer = audit(lab, lab.reader("nodes", "csinodes"))
    assert [each["kind"] for each in answer["problems"]] == [*["NotChecked"] * 4, "CountTooHigh"]
    assert [what.partition(" (")[0] for what in answer["notRead"]] == [
        "pods",
        "CSIDrivers",
        "namespace selectors of pod affinity",
        "rollouts that will hang",
        "the Deployments, to find autoscalers",
    ]


def deployment(lab, name, image, *arguments):
    container = {"name": "main", "image": image, "args": arguments}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return lab.create("apps/v1", "Deployment", {"name": name, "namespace": "kube-system"}, spec=spec)


def test_the_report_ends_with_what_to_set(lab):
    """karpenter 2891"""
    lab.csi_driver(EBS)
    for number, (machine_type, count) in enumerate([("m5.large", 26), ("m7i.large", 31), ("g4dn.xlarge", 25)]):
        machine(lab, f"ip-10-0-1-{number + 5}", machine_type, count)
    deployment(lab, "karpenter", "karpenter/controller:1.8.0")
    shown = lab.cli("audit", kubeconfig=lab.reader()).stdout
    if lab.plane.release < MUTABLE_BY_DEFAULT_FROM:
        assert_golden("audit.txt", shown)
        return
    # Only the paragraph on what to install differs.
    golden = (REPOSITORY / "tests/golden/audit.txt").read_text()
    (advice,) = (paragraph for paragraph in shown.split("\n\n") if paragraph not in golden)
    assert " ".join(advice.split()) == (
        f"This cluster runs Kubernetes 1.{lab.plane.release[1]}, and lets a CSINode count change in place. "
        "The chart's defaults are enough. `volume-limits audit -o values` prints a values file."
    )


@pytest.mark.parametrize(
    ("tag", "arguments", "settings"),
    [
        ("v1.34.1", [], ["--startup-taint", "--status-taint", "--status-taint"]),
        (
            "v1.36.0",
            [f"--startup-taint={names.STARTUP_TAINT}"],
            ["--status-taint", "--status-taint", "--enable-csi-node-aware-scheduling"],
        ),
    ],
)
def test_cluster_autoscaler_is_told_the_flags_that_it_lacks(lab, tag, arguments, settings):
    deployment(lab, "scaler", f"autoscaling/cluster-autoscaler:{tag}", *arguments)
    lab.create("v1", "ConfigMap", {"name": "cluster-autoscaler-status", "namespace": "kube-system"})
    (autoscaler,) = audit(lab, lab.reader())["autoscalers"]
    assert [line.partition("=")[0] for line in autoscaler["settings"]] == settings
    assert "assumes that a new node has no volume limit" in autoscaler["believes"]


def test_a_flag_that_keeps_empty_groups_from_growing_is_a_warning(lab):
    deployment(lab, "scaler", "autoscaling/cluster-autoscaler:v1.35.1", "--enable-csi-node-aware-scheduling")
    answer = audit(lab, None, "--check")
    ((warning,), (autoscaler,)) = answer["warnings"], answer["autoscalers"]
    assert (warning["kind"], autoscaler["warnings"]) == ("AutoscalerMisled", [warning["message"]])
    assert warning["commands"] == ["kubectl edit deployment -n kube-system scaler"]


def test_autoscalers_that_the_provider_runs_are_found_too(lab):
    machine(lab, "launched", "other", 10, **{names.NODE_POOL_LABEL: "default"})
    lab.create("v1", "ConfigMap", {"name": "cluster-autoscaler-status", "namespace": "kube-system"})
    answer = audit(lab, lab.reader())
    key = answer["enforcement"]["values"]["agent"]["startupTaint"]
    told = [(each["name"], key in each["settings"][0]) for each in answer["autoscalers"]]
    assert told == [("Cluster Autoscaler", True), ("Karpenter", True)]


@pytest.mark.parametrize(
    ("flavour", "must_swap"), [(OLD, True), pytest.param(MUTABLE, False, marks=pytest.mark.slow)], ids=["old", "new"]
)
def test_the_values_install_as_they_are(tmp_path, flavour, must_swap):
    """gcp-compute-persistent-disk-csi-driver 2072"""
    with ControlPlane(tmp_path, flavour) as plane, Lab(plane) as lab:
        lab.csi_driver(GCE, nodeAllocatableUpdatePeriodSeconds=60)
        lab.workloads.bound_pod([hyperdisk_claim(lab)], machine(lab, "hyperdisk", "c3-standard-4", 127, GCE))
        (tmp_path / "values.yaml").write_text(lab.cli("audit", "-o", "values").stdout)
        chart.install(plane, None, f"--values={tmp_path}/values.yaml")

        apps = f"/apis/apps/v1/namespaces/{chart.NAMESPACE}"
        (agent,) = lab.api.items(f"{apps}/daemonsets")
        arguments = agent["spec"]["template"]["spec"]["containers"][0]["args"]
        assert ("--allow-swap" in arguments, f"--wait-for-driver={GCE}" in arguments) == (must_swap, True)
        assert len(list(lab.api.items(f"{apps}/deployments"))) == (0 if plane.policy_version else 1)
        (rules,) = lab.api.items(in_namespace(chart.NAMESPACE, "configmaps"), labelSelector=names.OVERRIDES_LABEL)
        assert [rule["limit"] for text in rules["data"].values() for rule in yaml.safe_load(text)["rules"]] == [15]


def test_a_pod_that_a_rule_keeps_waiting_is_told_of_the_rule(lab):
    node = lab.ec2_node()
    node.add_driver()
    lab.set_rules({"driver": EBS, "limit": 1})
    node.run_once()
    pod = lab.workloads.pod([lab.workloads.claim() for _ in range(2)], schedulerName="none")["metadata"]["name"]
    (problem,) = (each for each in audit(lab, lab.reader())["problems"] if each["subject"].endswith(pod))
    assert "1 node would have room without the override rule `limit: 1` (ConfigMap " in problem["message"]


def test_the_printed_command_labels_forgotten_rules(lab):
    lab.set_rules({"driver": EBS, "limit": 9}, name="forgotten", labelled=False)
    machine(lab, "a", "m7i.large", 31)
    (problem,) = audit(lab, None)["problems"]
    lab.plane.kubectl(*shlex.split(*problem["commands"])[1:])
    assert (problem["kind"], audit(lab, None)["problems"]) == ("RulesUnlabelled", [])


def test_a_dump_keeps_the_disk_types_of_a_dynamic_class(lab):
    for pool, parameters in {"db": {}, "web": {"disk-type-preference": "pd-type"}}.items():
        name = lab.unique("class")
        parameters = {"type": "dynamic"} | parameters
        lab.create("storage.k8s.io/v1", "StorageClass", {"name": name}, provisioner=GCE, parameters=parameters)
        node = machine(lab, pool, "c3-standard-4", 127, GCE, pool=pool)
        lab.workloads.bound_pod([lab.workloads.claim(GCE, storageClassName=name)], node)
    assert subjects(report_from(dump(lab), "audit")["problems"]) == [("LimitDependsOnDiskType", "db")]


def test_beside_an_agent_that_only_observes_status_knows_what_audit_knows(lab):
    node = lab.ec2_node(interfaces=3, labels={names.INSTANCE_TYPE_LABEL: "m5.large"})
    node.add_driver(answer=39)
    agent = node.start_agent("--dry-run")
    assert (agent.metric("slots", driver=EBS), agent.metric("csinode_slots", driver=EBS)) == (24, 39)

    lab.api.delete(f"{node.agent_pod_path}?gracePeriodSeconds=0&")
    node.new_token(arguments=["run", "--dry-run"])
    status = json.loads(lab.cli("status", "-o", "json").stdout)
    assert subjects(status["problems"]) == [("CountTooHigh", node.name)]
    assert status["problems"] == audit(lab, lab.reader())["problems"]


@pytest.mark.slow
def test_an_emulated_version_is_read_from_the_real_api_server(tmp_path):
    with ControlPlane(tmp_path, IMMUTABLE, server_flags=[*WITHOUT_KUBELET, "--emulated-version=1.33"]) as plane:
        shown = run(VOLUME_LIMITS, "audit", "-ojson", f"--kubeconfig={plane.kubeconfig}").stdout
    assert "runs Kubernetes 1.34 and emulates 1.33" in json.loads(shown)["enforcement"]["advice"]


def test_only_the_node_pools_that_lack_something_are_told(lab):
    add_crds(lab)
    taint = [{"key": names.STARTUP_TAINT, "effect": "NoSchedule"}]
    lab.apply(node_pool_object("good", {"consolidationPolicy": "WhenEmpty"}, startupTaints=taint))
    answer = audit(lab, lab.reader())
    assert (answer["warnings"], [each["settings"] for each in answer["autoscalers"]]) == ([], [[]])

    lab.apply(node_pool_object("bare"))
    launched = machine(lab, "launched", "other", 10, **{names.NODE_POOL_LABEL: "bare"})
    lab.workloads.bound_pod([lab.workloads.claim()], launched)
    too_large = lab.workloads.pod([lab.workloads.claim() for _ in range(12)])["metadata"]["name"]
    answer = audit(lab, lab.reader())
    assert subjects(answer["warnings"]) == [("AutoscalerMisled", "bare")]
    assert subjects(answer["problems"]) == [("AutoscalerMisled", too_large), ("PodFitsNowhere", too_large)]
    (karpenter,) = answer["autoscalers"]
    assert (karpenter["believes"].endswith("the NodePool bare:"), len(karpenter["settings"])) == (True, 1)

    (command,) = answer["warnings"][0]["commands"]
    lab.plane.kubectl(*shlex.split(command)[1:])
    assert audit(lab, lab.reader())["warnings"] == []


def test_the_right_to_list_karpenters_objects_is_missed_only_where_it_is_installed(lab):
    reader = lab.reader("nodes", "csinodes")
    assert "Karpenter" not in str(audit(lab, reader)["notRead"])
    add_crds(lab)
    missed = [each["subject"] for each in audit(lab, reader)["problems"] if "Karpenter" in each["subject"]]
    assert missed == ["Karpenter's NodePools", "Karpenter's NodeOverlays"]
