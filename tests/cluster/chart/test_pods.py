"""What users add to the chart's pods: labels, annotations, arguments, environment, affinity and spread."""

import functools
import json
import re
import shutil

import pytest
import yaml

from nodeagent.base import names
from nodeagent.kube.api import in_namespace
from tests.lab import chart, released
from tests.lab.waiting import wait_for

COMPONENTS = {"DaemonSet": "agent", "Deployment": "controller", "Job": "prune"}
ALL_PODS = ("--set=alwaysRenderHooks=true,controller.enabled=true", "--set=controller.tls.existingSecret=tls")
ZONE = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

TEXT = '{{ fail "a template" }}: #\'\n---\n<é>'
APPARMOR = "container.apparmor.security.beta.kubernetes.io/agent"
IN_POOL = {"key": "pool", "operator": "Exists"}
NODE_AFFINITY = {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [IN_POOL]}]}}
AWAY_FROM_DB = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "db"}}}
PROXY = {"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": {"name": "proxy", "key": "url"}}}
ADDED = {
    "podLabels": {"cost-centre": 12345678, "audited": False, "on": "no", "blank": "", "dropped": None},
    "podAnnotations": {"sidecar.istio.io/inject": False, "share": 0.5, "note": TEXT, "dropped": None},
    "extraArgs": ["--log-level=debug", TEXT],
    "extraEnv": [PROXY, {"name": "ZERO", "value": 0}, {"name": "BLANK", "value": ""}, {"name": "NOTE", "value": TEXT}],
    "affinity": {
        "nodeAffinity": NODE_AFFINITY,
        "podAntiAffinity": {REQUIRED: [AWAY_FROM_DB], PREFERRED: [{"weight": 1, "podAffinityTerm": AWAY_FROM_DB}]},
    },
}


def workloads(text):
    items = filter(None, yaml.safe_load_all(text))
    return {COMPONENTS[item["kind"]]: item for item in items if item["kind"] in COMPONENTS}


def pods(values, *flags):
    rendered = workloads(chart.render_text(values, *ALL_PODS, *flags))
    return {component: item["spec"]["template"] for component, item in rendered.items()}


@functools.cache
def default_pods():
    return pods({})


@functools.cache
def customised_pods():
    return pods({"agent": ADDED, "controller": ADDED}, "--set=agent.podLabels.tier=1,controller.podLabels.tier=1")


def container(pod):
    return pod["spec"]["containers"][0]


def selector(component):
    return {
        "app.kubernetes.io/name": "volume-limits",
        "app.kubernetes.io/instance": chart.RELEASE,
        "app.kubernetes.io/component": component,
    }


def from_field(name, field):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}


@pytest.mark.parametrize("component", ["agent", "controller"])
def test_additions_arrive_as_text_after_the_charts_own(component):
    pod, own = customised_pods()[component], container(default_pods()[component])
    labels = {"cost-centre": "12345678", "audited": "false", "on": "no", "blank": "", "tier": "1"}
    assert pod["metadata"]["labels"] == selector(component) | labels
    assert pod["metadata"]["annotations"] == {"sidecar.istio.io/inject": "false", "share": "0.5", "note": TEXT}
    assert container(pod)["args"] == own["args"] + ADDED["extraArgs"]
    env = [PROXY, {"name": "ZERO", "value": "0"}, {"name": "BLANK", "value": ""}, {"name": "NOTE", "value": TEXT}]
    assert container(pod)["env"] == own.get("env", []) + env


def test_a_users_affinity_joins_the_charts():
    agent, controller, prune = (customised_pods()[name]["spec"]["affinity"] for name in COMPONENTS.values())
    users = ADDED["affinity"]["podAntiAffinity"]

    (term,) = agent["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert [each["key"] for each in term["matchExpressions"]] == ["pool", names.EKS_COMPUTE_LABEL, "type"]
    assert agent["podAntiAffinity"] == users

    own = default_pods()["controller"]["spec"]["affinity"]["podAntiAffinity"][PREFERRED]
    assert controller == {"nodeAffinity": NODE_AFFINITY, "podAntiAffinity": users | {PREFERRED: users[PREFERRED] + own}}
    assert prune == {"nodeAffinity": NODE_AFFINITY}


def test_a_users_spread_replaces_the_charts_and_counts_the_controllers_pods():
    by_rack = {"maxSkew": 2, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}
    of_all = by_rack | {"topologyKey": "row", "labelSelector": {}}
    spec = pods({"controller": {"topologySpreadConstraints": [by_rack, of_all]}})["controller"]["spec"]
    completed = by_rack | {"labelSelector": {"matchLabels": selector("controller")}}
    assert (spec["topologySpreadConstraints"], "affinity" in spec) == ([completed, of_all], False)


@pytest.mark.parametrize(
    ("component", "values", "message"),
    [
        ("agent", {"podLabels": {"app.kubernetes.io/name": "a"}}, "agent.podLabels may not set app.kubernetes.io/name"),
        ("controller", {"podLabels": {"app.kubernetes.io/instance": "a"}}, "controller.podLabels may not set app."),
        ("controller", {"podLabels": {"pod-template-hash": "a"}}, "may not set pod-template-hash"),
        ("prune", {"podLabels": {"app.kubernetes.io/component": "agent"}}, "prune.podLabels may not set app."),
        ("agent", {"podAnnotations": {"a": {"b": "c"}}}, "schema"),
        ("prune", {"podLabels": {"team": "two words"}}, "schema"),
        ("controller", {"extraEnv": [{"HTTPS_PROXY": "a"}]}, "schema"),
    ],
)
def test_what_would_break_a_pod_is_refused(component, values, message):
    refused = chart.helm("template", chart.RELEASE, chart.CHART, *ALL_PODS, values={component: values}, check=False)
    assert refused.returncode == 1
    assert message in refused.stderr


def test_a_users_variable_replaces_the_charts_and_a_tag_may_be_a_number():
    own = {"name": "POD_NAMESPACE", "value": "rules"}
    agent = container(pods({"agent": {"extraEnv": [own]}, "image": {"tag": 20261230}})["agent"])
    assert agent["env"] == [from_field("NODE_NAME", "spec.nodeName"), own]
    assert agent["image"] == "volume-limits:20261230"


def test_the_prune_job_takes_the_workloads_metadata_but_no_sidecar():
    injected = {"linkerd.io/inject": "enabled", "vault.hashicorp.com/agent-inject": True}
    values = {
        "agent": {"podLabels": dict.fromkeys("abc", "agent"), "podAnnotations": injected | {APPARMOR: "unconfined"}},
        "controller": {
            "podLabels": {"b": "", "c": "controller", "sidecar.istio.io/inject": True},
            "podAnnotations": {"owner": "storage", "mesh.example/inject": True},
        },
        "prune": {"podLabels": {"c": "prune"}, "podAnnotations": {"mesh.example/inject": False}},
    }
    rendered = pods(values)
    assert rendered["prune"]["metadata"] == {
        "labels": selector("prune") | {"a": "agent", "b": "", "c": "prune", "sidecar.istio.io/inject": "false"},
        "annotations": {
            "owner": "storage",
            "linkerd.io/inject": "disabled",
            "vault.hashicorp.com/agent-inject": "false",
            "mesh.example/inject": "false",
        },
    }
    assert rendered["controller"]["metadata"]["labels"]["sidecar.istio.io/inject"] == "true"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["agent"], ["NODE_NAME", "POD_NAMESPACE", "agent"]),
        (["agent", "controller"], ["controller"]),
        (["agent", "controller", "prune"], ["prune"]),
    ],
)
def test_the_prune_job_takes_one_whole_environment(given, expected):
    def memory_of(name):
        return {"name": name, "valueFrom": {"resourceFieldRef": {"containerName": name, "resource": "limits.memory"}}}

    rendered = pods({name: {"extraEnv": [memory_of(name)]} for name in given})
    env = container(rendered["prune"])["env"]
    assert [each["name"] for each in env] == expected
    assert env[-1]["valueFrom"] == {"resourceFieldRef": {"resource": "limits.memory"}}
    assert container(rendered["agent"])["env"][-1] == memory_of("agent")


def test_the_values_of_the_latest_release_give_the_same_defaults(tmp_path):
    """`helm upgrade --reuse-values` ignores the new chart's defaults."""
    copy = shutil.copytree(chart.CHART, tmp_path / "chart")
    (copy / "values.yaml").write_text(released.LATEST.frozen("chart-values.yaml"))
    for component, item in workloads(chart.helm("template", chart.RELEASE, copy, *ALL_PODS).stdout).items():
        pod, default = item["spec"]["template"], default_pods()[component]
        assert pod["metadata"] == default["metadata"]
        for field in ("affinity", "topologySpreadConstraints"):
            assert pod["spec"].get(field) == default["spec"].get(field)


def test_every_value_has_a_comment():
    lines = (chart.CHART / "values.yaml").read_text().splitlines()
    keys = [(lines[index - 1], line) for index, line in enumerate(lines) if re.match(r" *\w+:", line)]
    assert len(keys) > 50
    assert [line for above, line in keys if not above.lstrip().startswith("# ") and "  # " not in line] == []


def test_the_api_server_takes_all_three_workloads(lab):
    namespace = lab.unique("chart")
    lab.namespace(namespace)
    agent = ADDED | {"podAnnotations": ADDED["podAnnotations"] | {APPARMOR: "runtime/default"}}
    items = list(workloads(chart.render_text({"agent": agent, "controller": ADDED}, *ALL_PODS)).values())
    for item in items:
        item["metadata"]["namespace"] = namespace
    flags = ["--server-side", "--dry-run=server", "--validate=strict", "--output=json", "-f-"]
    applied = json.loads(lab.plane.kubectl("apply", *flags, input=yaml.safe_dump_all(items)).stdout)["items"]
    assert [item["spec"]["template"]["metadata"]["labels"]["cost-centre"] for item in applied] == ["12345678"] * 3


@pytest.mark.parametrize(
    ("zones", "expected"),
    [([None, None], [0, 1]), (["a", "a"], [0, 1]), (["a", "a", "b"], [0, 2]), (["a"], [0, 0])],
    ids=["no-zones", "one-zone", "two-zones", "one-node"],
)
def test_the_scheduler_spreads_the_replicas_as_far_as_it_can(lab, zones, expected):
    """Each node is smaller than the one before, so without the spread both replicas would take the first."""
    namespace, nodes = lab.unique("spread"), []
    lab.namespace(namespace)
    for zone, memory in zip(zones, ("256Gi", "3Gi", "1536Mi"), strict=False):
        labels = {"test": namespace} | ({ZONE: zone} if zone else {})
        nodes.append(lab.node(labels, resources={"memory": memory}).name)
    template = default_pods()["controller"]
    labels = template["metadata"]["labels"] | {"pod-template-hash": "new"}
    spec = template["spec"] | {"nodeSelector": {"test": namespace}}

    def schedule(name):
        lab.create("v1", "Pod", {"name": name, "namespace": namespace, "labels": labels}, spec=spec)
        return wait_for(lambda: lab.api.get(in_namespace(namespace, "pods", name))["spec"].get("nodeName"))

    assert [nodes.index(schedule(name)) for name in ("first", "second")] == expected
