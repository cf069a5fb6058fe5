"""Names as kubectl takes them: `-n`, `explain KIND NAME`, and the context as the cluster's name."""

import json
import random
import time

import pytest
import yaml

from nodeagent.base import names
from nodeagent.base.names import EBS, GCE
from nodeagent.base.objects import name_of
from nodeagent.cli import scope
from nodeagent.fleet.model.storage import SELECTED_NODE
from nodeagent.kube.api import PAGE_SIZE, STRATEGIC, Api
from tests.lab.chart import NAMESPACE
from tests.lab.control_plane import MUTABLE, WITH_CURRENT_CACHE
from tests.lab.lab import Lab, plane_with_chart
from tests.lab.saving import dump, kubectl_get, live, report_from, saved
from tests.lab.workloads import claim_object, pod_object
from tests.unit.helpers import cli
from tools.bench import create_all

STATES = ["running"] * 6 + ["refused", "failing", "unanswered", "stateless"] * 2
RARE_STATES = [
    "held",
    "held by a twin",
    "shares a disk",
    "left",
    "provisioning",
    "unplaced",
    "unbound",
    "failed",
    "hyperdisk",
]


def report(lab, *arguments, **options):
    return json.loads(live(lab, *arguments, "-o", "json", **options)[1])


def machine(lab, machine_type="m5.large", count=24, name=None):
    node = lab.node({names.INSTANCE_TYPE_LABEL: machine_type}, name=name)
    node.set_entry(EBS if "." in machine_type else GCE, count)
    return node


def add_pod(team, state, node, other_node):
    """Makes a pod in that state, and returns the nodes that it is on or waits for."""
    lab, handle = team.lab, "shared" if state == "shares a disk" else team.lab.unique("disk")
    if state == "provisioning":
        team.pod([team.unprovisioned_claim(annotations={SELECTED_NODE: node.name})], schedulerName="none")
        return {node.name}
    if state == "unplaced":
        team.pod([team.claim() for _ in range(5)], schedulerName="none", nodeSelector={"small": "yes"})
        return set()
    if state == "stateless":
        team.bound_pod([], node)
        return {node.name}
    if state == "unbound":
        team.bound_pod([lab.apply(claim_object(team.namespace, handle))["metadata"]["name"]], node)
        return {node.name}
    if state == "hyperdisk":
        team.bound_pod([hyperdisk_claim(team)], node)
        return {node.name}

    claim = team.claim(handle=handle)
    volume = f"{team.namespace}-pv{claim.removeprefix('claim')}"
    pod = team.bound_pod([claim], node)
    if state.startswith("held"):
        held = volume if state == "held" else team.volume(handle=handle)
        team.attachment(other_node, handle, volume=held, attached=True)
        return {node.name, other_node.name}
    if state == "left":
        team.attachment(node, f"{handle}-left", volume=team.volume(), attached=True)
    if state != "shares a disk":
        error = {"refused": "AttachmentLimitExceeded", "failing": "it failed"}.get(state)
        team.attachment(node, handle, volume=volume, error=error, attached=state in ("running", "left"))
    failed = {"phase": "Failed", "reason": "VolumeAttachmentLimitExceeded"}
    if status := {"running": {"phase": "Running"}, "failed": failed}.get(state):
        lab.api.patch(f"{team.pods_path}/{name_of(pod)}/status", {"status": status})
    return {node.name}


def hyperdisk_claim(team):
    name, parameters = team.lab.unique("class"), {"type": "hyperdisk-balanced"}
    team.lab.create("storage.k8s.io/v1", "StorageClass", {"name": name}, provisioner=GCE, parameters=parameters)
    return team.claim(GCE, storageClassName=name)


def varied_fleet(lab, seed):
    """Returns the nodes of each namespace. Namespaces share nodes, and each rare state is in some fleets."""
    rng = random.Random(seed)
    kinds = [("m5.large", 24)] * 5 + [("m5.large", 39), ("m5.large", 3), ("m5.large", 2), ("c3-standard-4", 127)]
    nodes = [machine(lab, *rng.choice(kinds)) for _ in range(8)]
    lab.api.patch(nodes[0].path, {"metadata": {"labels": {"small": "yes"}}})
    unknown = {"type": "Ready", "status": "Unknown", "lastTransitionTime": "2026-01-05T03:12:00Z"}
    lab.api.patch(f"{nodes[1].path}/status", {"status": {"conditions": [unknown]}}, STRATEGIC)
    for node in rng.sample(nodes, rng.choice([0, 2, 8])):
        node.new_token()  # That gives it an agent's pod.
    teams = [lab.namespace() for _ in range(5)]
    states = rng.choices(STATES, k=10) + rng.sample(RARE_STATES, 5)
    used = {team.namespace: set() for team in teams}
    for position, state in enumerate(states):
        team = teams[position % len(teams)]
        used[team.namespace] |= add_pod(team, state, *rng.sample(nodes, 2))
    return used


def part_of(whole, namespace, nodes):
    """What the whole cluster's report says of the namespace and of those nodes."""

    def is_shown(finding):
        kind, *place, _ = finding["subject"].split("/")
        return place == [namespace] if place else kind == "configmap" or finding["node"] in nodes

    findings = {part: list(filter(is_shown, whole[part])) for part in ("problems", "warnings", "ignored")}
    return findings | {"limits": sorted((row for row in whole.get("limits", ()) if row["node"] in nodes), key=str)}


def compare_narrowed_with_whole(lab, seeds, monkeypatch):
    now, was_enough, needs_other_pods = time.time() + 3600, [], scope.needs_other_pods

    def watched(*arguments):
        was_enough.append(not needs_other_pods(*arguments))
        return not was_enough[-1]

    monkeypatch.setattr(scope, "needs_other_pods", watched)
    monkeypatch.setattr(Api, "now", lambda _: now)
    for seed in seeds:
        with Lab(lab.plane) as own:
            used = varied_fleet(own, seed)
            own.set_rules({"driver": EBS, "nodes": ["absent"], "limit": 1})
            path = dump(own)
            for command in ("status", "audit"):
                whole = report(own, command)
                for namespace, nodes in used.items():
                    narrowed = report(own, command, "-n", namespace)
                    assert narrowed == report_from(path, command, "-n", namespace), (seed, command, namespace)
                    narrowed["limits"] = sorted(narrowed.get("limits", ()), key=str)
                    expected = part_of(whole, namespace, nodes)
                    assert {part: narrowed[part] for part in expected} == expected, (seed, command, namespace)
    assert set(was_enough) == {True, False}


def test_a_narrowed_report_has_the_figures_and_findings_of_the_whole(lab, monkeypatch):
    compare_narrowed_with_whole(lab, range(3), monkeypatch)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_same_holds_where_objects_are_read_one_by_one(monkeypatch):
    selections, cached_selections = [], Api.cached_selections

    def watched(*arguments):
        selections.append(cached_selections(*arguments))
        return selections[-1]

    monkeypatch.setattr(Api, "cached_selections", watched)
    monkeypatch.setattr("nodeagent.kube.nearby.ITEMS_FOR_A_GET", 0)
    with plane_with_chart(MUTABLE, etcd_flags=WITH_CURRENT_CACHE) as plane, Lab(plane) as lab:
        create_all(lab.api, (pod_object("default", f"p{number}", nodeName="gone") for number in range(PAGE_SIZE + 2)))
        compare_narrowed_with_whole(lab, range(3, 23), monkeypatch)
    assert selections
    assert all(selections)


def test_a_narrowed_report_says_so_first_and_its_values_are_the_whole_clusters(lab):
    shop, bank = lab.namespace(), lab.namespace()
    add_pod(shop, "running", machine(lab), None)
    add_pod(bank, "hyperdisk", machine(lab, "c3-standard-4", 127), None)
    for command in ("status", "audit"):
        first, verdict = live(lab, command, "-n", shop.namespace)[1].splitlines()[:2]
        assert (first.startswith(f"Only the namespace {shop.namespace}"), ", 1 node): " in verdict) == (True, True)
    assert [live(lab, "audit", "--check", "-n", team.namespace)[0] for team in (shop, bank)] == [0, 1]
    values = yaml.safe_load(live(lab, "audit", "-o", "values", "-n", shop.namespace)[1])
    assert (values, bool(values["overrides"])) == (yaml.safe_load(live(lab, "audit", "-o", "values")[1]), True)


def test_a_namespace_with_no_pods_is_an_error(lab):
    machine(lab)
    add_pod(lab.workloads, "running", machine(lab), None)
    for source in (f"--kubeconfig={lab.plane.kubeconfig}", f"--from={dump(lab)}"):
        for command, namespace in (("status", lab.namespace().namespace), ("audit", "nosuch")):
            done = cli(command, "-n", namespace, source)
            assert (done.exit_code, done.stdout, f"{namespace} has no pods" in done.stderr) == (1, "", True)


def agents_daemon_set(lab, namespace):
    template = {"metadata": {"labels": names.AGENT_LABELS}, "spec": pod_object(namespace, "agent")["spec"]}
    spec = {"selector": {"matchLabels": names.AGENT_LABELS}, "template": template}
    metadata = {"name": "agent", "namespace": namespace, "labels": names.AGENT_LABELS}
    return lab.create("apps/v1", "DaemonSet", metadata, spec=spec)


def broken_rules(lab, namespace):
    metadata = {"name": "rules", "namespace": namespace, "labels": {names.OVERRIDES_LABEL: ""}}
    return lab.create("v1", "ConfigMap", metadata, data={"a": "rules: [{driver: a.example, limt: 1}]"})


def test_the_products_own_namespace_gives_the_whole_cluster(lab, monkeypatch):
    machine(lab)
    by_variable, by_daemon_set, by_pod, by_rules = (lab.namespace().namespace for _ in range(4))
    monkeypatch.setenv("POD_NAMESPACE", by_variable)
    agents_daemon_set(lab, by_daemon_set)
    agent = pod_object(by_pod, "agent", schedulerName="none")
    agent["metadata"]["labels"] = names.AGENT_LABELS
    lab.apply(agent)
    broken_rules(lab, by_rules)
    for namespace in (NAMESPACE, by_variable, by_daemon_set, by_pod, by_rules):
        status = report(lab, "status", "-n", namespace)
        assert ("namespace" in status, len(status["limits"])) == (False, 1)
        assert ("RulesBroken" in str(status["problems"])) == (namespace == by_rules)


def test_a_narrowed_report_finds_the_rules_beside_the_agents_daemon_set(lab, monkeypatch):
    shop, installed = lab.workloads, lab.namespace("a-" + lab.unique("product")).namespace
    monkeypatch.setenv("POD_NAMESPACE", "unused")
    add_pod(shop, "running", machine(lab), None)
    agents_daemon_set(lab, installed)
    broken_rules(lab, installed)
    assert "RulesBroken" in {each["kind"] for each in report(lab, "status", "-n", shop.namespace)["problems"]}


def test_explain_takes_names_as_kubectl_does(lab):
    shop, node = lab.workloads, lab.ec2_node()
    node.add_driver()
    node.run_once()
    add_pod(shop, "failing", node, None)
    config = json.loads(lab.plane.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = shop.namespace
    in_shop = lab.folder / "in-shop"
    in_shop.write_text(json.dumps(config))
    path = dump(lab)

    pod, volume = name_of(shop.pods()[0]), f"{shop.namespace}-pv0"
    for kind, name, old_form in (
        ("pod", pod, f"pod/{shop.namespace}/{pod}"),
        ("pvc", "claim0", f"pvc/{shop.namespace}/claim0"),
        ("pv", volume, f"pv/{volume}"),
        ("node", node.name, node.name),
    ):
        expected = live(lab, "explain", old_form)
        assert (expected[0], name in expected[1]) == (0, True)
        assert live(lab, "explain", kind, name, "-n", shop.namespace) == expected
        assert live(lab, "-n", shop.namespace, "explain", f"{kind}/{name}") == expected
        assert live(lab, "explain", kind, name, kubeconfig=in_shop) == expected
        assert saved(path, "explain", kind, name, "-n", shop.namespace) == expected


def test_each_report_names_its_cluster_and_a_dump_records_the_name(lab):
    add_pod(lab.workloads, "running", machine(lab), None)
    path, explain = dump(lab), ["explain", "pvc", "claim0", "-n", lab.workloads.namespace]
    for command in (["status"], ["audit"], explain, ["fit", "--volumes=1", f"--driver={EBS}"]):
        assert report(lab, *command)["cluster"] == report_from(path, *command)["cluster"] == "lab"
    assert yaml.safe_load(live(lab, "quota", "-o", "yaml")[1])["cluster"] == "lab"

    older = json.loads(path.read_text())
    del older["volumeLimitsDump"]["cluster"]
    path.write_text(json.dumps(older))
    for nameless in (path, kubectl_get(lab, "nodes,csinodes")):
        assert report_from(nameless, "status")["cluster"] is None
        assert saved(nameless, "status")[1].startswith("Cluster (")
