"""What the chart renders."""

import pytest

from nodeagent.rules.rule import parse_rules
from tests.lab import chart
from tests.lab.process import VOLUME_LIMITS, run
from tools import manifest

EVERYTHING = {
    "alwaysRenderHooks": True,
    "quota": {"enabled": True},
    "karpenter": {"enabled": True},
    "monitoring": {"podMonitor": True, "prometheusRule": True, "dashboard": True},
    "overrides": {"rules": [{"driver": "a.example", "nodeSelector": {"ssd": "true"}, "limit": 5_000_000}]},
}


def of_kind(items, *kinds):
    return [item for item in items if item["kind"] in kinds]


def agent_pod(values):
    (daemonset,) = of_kind(chart.render(values), "DaemonSet")
    return daemonset["spec"]["template"]["spec"]


def test_the_plain_manifest_is_what_the_chart_renders():
    for name, text in manifest.rendered().items():
        assert (manifest.PLAIN / name).read_text() == text, "run `make manifest`"


def test_no_pod_has_privileges_and_no_role_reads_secrets():
    items = chart.render(EVERYTHING)
    pods = [item["spec"]["template"]["spec"] for item in of_kind(items, "DaemonSet", "Deployment", "Job")]
    assert len(pods) == 3
    for pod in pods:
        assert not {"hostNetwork", "hostPID", "hostIPC"} & pod.keys()
        (container,) = pod["containers"]
        context = container["securityContext"]
        assert context["capabilities"] == {"drop": ["ALL"]}
        assert (context["readOnlyRootFilesystem"], context["allowPrivilegeEscalation"]) == (True, False)
        assert "privileged" not in context
        assert all(mount["readOnly"] for mount in container.get("volumeMounts", ()))
    rules = [rule for role in of_kind(items, "Role", "ClusterRole") for rule in role["rules"]]
    assert not {"secrets", "*"} & {resource for rule in rules for resource in rule["resources"]}


@pytest.mark.parametrize(("served", "chosen"), [([], None), (["v1beta1"], "v1beta1"), (["v1beta1", "v1"], "v1")])
def test_the_holder_is_the_policy_that_is_served_or_else_the_webhook(served, chosen):
    items = chart.render(EVERYTHING, api_versions=map(chart.holder_api, served))
    versions = [item["apiVersion"].partition("/")[2] for item in of_kind(items, "MutatingAdmissionPolicy")]
    assert versions == ([chosen] if chosen else [])
    configurations = [item["metadata"]["name"] for item in of_kind(items, "MutatingWebhookConfiguration")]
    assert ("volume-limits-holder" in configurations) == (chosen is None)


def test_observe_only_keeps_the_holder_and_neither_evicts_nor_changes_a_pod():
    values = {"agent": {"observeOnly": True}, "karpenter": {"enabled": True}, "rescue": {"enabled": True}}
    items = chart.render(values, api_versions=[chart.holder_api("v1")])
    (role,) = (role for role in of_kind(items, "ClusterRole") if role["metadata"]["name"].endswith("-controller"))
    writing = (rule for rule in role["rules"] if set(rule["verbs"]) - {"get", "list", "watch"})
    assert [rule["resources"] for rule in writing] == [["events"]]
    assert (len(of_kind(items, "MutatingAdmissionPolicy")), of_kind(items, "MutatingWebhookConfiguration")) == (1, [])
    assert "--observe-only" in agent_pod(values)["containers"][0]["args"]


@pytest.mark.parametrize(
    ("values", "requests"),
    [
        ({"controller": {"enabled": True}}, {"cpu": "20m", "memory": "96Mi"}),
        ({"controller": {"enabled": False}, "rescue": {"enabled": True}}, {"cpu": "20m", "memory": "320Mi"}),
        (
            {"controller": {"enabled": True, "resources": {"requests": {"memory": "1Gi"}}}},
            {"cpu": "20m", "memory": "1Gi"},
        ),
        (
            {"controller": {"enabled": True, "resources": {"limits": {"memory": "2Gi"}}}},
            {"cpu": "20m", "memory": "96Mi"},
        ),
    ],
)
def test_the_controller_requests_the_memory_that_its_work_needs(values, requests):
    (deployment,) = of_kind(chart.render(values), "Deployment")
    assert deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] == requests


@pytest.mark.parametrize(
    ("rescue", "written"),
    [
        ({}, set()),
        ({"enabled": True, "dryRun": True}, {"events"}),
        ({"enabled": True}, {"events", "nodes", "pods/eviction"}),
    ],
)
def test_only_a_real_rescue_may_write_pods_and_nodes(rescue, written):
    items = chart.render({"rescue": rescue, "monitoring": {"fleetMetrics": True}})
    (role,) = (role for role in of_kind(items, "ClusterRole") if role["metadata"]["name"].endswith("-controller"))
    writing = (rule for rule in role["rules"] if set(rule["verbs"]) - {"get", "list", "watch"})
    assert {resource for rule in writing for resource in rule["resources"]} == written


@pytest.mark.parametrize("is_on", [True, False])
def test_karpenter_enabled_gives_both_programs_their_flag(is_on):
    items = chart.render({"karpenter": {"enabled": is_on}})
    pods = (item["spec"]["template"]["spec"] for item in of_kind(items, "DaemonSet", "Deployment"))
    flags = {word for pod in pods for word in pod["containers"][0]["args"]} & {"--slot-resource", "--karpenter"}
    assert len(flags) == (2 if is_on else 0)


def test_another_kubelet_folder_is_mounted_and_named():
    pod = agent_pod({"agent": {"kubeletDir": "/var/lib/k0s/kubelet/"}})
    assert "--kubelet-dir=/var/lib/k0s/kubelet" in pod["containers"][0]["args"]
    assert "/var/lib/k0s/kubelet/plugins_registry" in [volume["hostPath"]["path"] for volume in pod["volumes"]]


def test_rules_from_values_arrive_as_typed():
    (config_map,) = (item for item in chart.render(EVERYTHING) if item["metadata"]["name"].endswith("-overrides"))
    (rule,) = parse_rules(config_map["data"]["rules.yaml"].encode())
    assert (rule.limit, rule.node_selector.match_labels) == (5_000_000, {"ssd": "true"})
    assert run(VOLUME_LIMITS, "validate", "-", input=chart.render_text(EVERYTHING)).stdout == "-: valid, 1 rule\n"


@pytest.mark.parametrize(
    "values",
    [
        {"agent": {"alowSwap": True}},
        {"agent": {"startupTaint": "node.kubernetes.io/not-ready"}},
        {"agent": {"startupTaint": "a'] || true || ['"}},
        {"overrides": {"rules": [{"limit": 1}]}},
        {"karpenter": {"namespaceSelector": {"team": "db"}}},
        {"overrides": {"rules": [{"driver": "a", "limit": 1, "nodeSelector": {"version": 1.10}}]}},
    ],
)
def test_the_schema_rejects_a_slip(values):
    refused = chart.helm("template", chart.RELEASE, chart.CHART, values=values, check=False)
    assert refused.returncode == 1
    assert "schema" in refused.stderr


def test_with_cert_manager_two_renderings_are_the_same():
    values = {"quota": {"enabled": True}, "controller": {"tls": {"certManager": True}}}
    assert chart.render_text(values) == chart.render_text(values)
    items = chart.render(values)
    issuers = {item["metadata"]["name"] for item in of_kind(items, "Issuer")}
    ca, leaf = of_kind(items, "Certificate")
    assert {ca["spec"]["issuerRef"]["name"], leaf["spec"]["issuerRef"]["name"]} == issuers
    (deployment,) = of_kind(items, "Deployment")
    assert deployment["spec"]["template"]["spec"]["volumes"][0]["secret"]["secretName"] == leaf["spec"]["secretName"]
    configurations = of_kind(items, "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
    injected = [item["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] for item in configurations]
    assert (injected, of_kind(items, "Secret")) == ([f"{chart.NAMESPACE}/{leaf['metadata']['name']}"] * 2, [])


@pytest.mark.parametrize("given", [{}, {"team": "a"}, {"team": "a", "admissions.enforcer/disabled": "false"}])
def test_every_webhook_configuration_opts_out_of_the_enforcer_of_aks(given):
    items = chart.render(EVERYTHING | {"controller": {"tls": {"webhookAnnotations": given}}})
    configurations = of_kind(items, "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
    wanted = given | {"admissions.enforcer/disabled": "true"}
    assert [item["metadata"]["annotations"] for item in configurations] == [wanted] * 3


def test_without_sockets_the_agent_is_not_root_and_mounts_nothing_of_the_kubelets():
    pod = agent_pod({"agent": {"csiSockets": False, "extraSocketDirs": ["/x"], "seLinuxOptions": {"type": "spc_t"}}})
    assert {volume["hostPath"]["path"].split("/")[1] for volume in pod["volumes"]} == {"sys", "run"}
    context = pod["containers"][0]["securityContext"]
    assert (context["runAsNonRoot"], context["seLinuxOptions"]) == (True, {"type": "spc_t"})
