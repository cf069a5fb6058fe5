"""The rules about one pod that the reports, the webhooks, quota and rescue share."""

import pytest

from nodeagent.base import names
from nodeagent.fleet.model.pods import read_pod
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.scheduling.needs import needs_of
from nodeagent.kube.saved.dump import Redactor
from nodeagent.kube.saved.kinds import SAVED_KINDS
from nodeagent.quota.native import use_of_pods
from nodeagent.quota.projects import amount_texts
from tests.lab.workloads import pod_object

WINDOWS_BUILD = "node.kubernetes.io/windows-build"


def on_any_of(*requirements):
    terms = [
        {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
        for key, operator, *values in requirements
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("spec", "is_windows"),
    [
        ({}, False),
        ({"os": {"name": "windows"}}, True),
        ({"nodeSelector": {names.OS_LABEL: "windows"}}, True),
        ({"nodeSelector": {WINDOWS_BUILD: "10.0.20348"}}, True),
        (on_any_of((WINDOWS_BUILD, "Exists")), True),
        (on_any_of((WINDOWS_BUILD, "DoesNotExist")), False),
        (on_any_of((names.OS_LABEL, "NotIn", "linux")), True),
        (on_any_of((names.OS_LABEL, "In", "windows"), (names.OS_LABEL, "In", "linux")), False),
    ],
)
def test_a_pending_pod_needs_windows_if_no_linux_node_can_match_it(spec, is_windows):
    pod = read_pod(pod_object("shop", "db", ["data"], **spec))
    assert needs_of(Fleet(Snapshot()), pod).is_windows == is_windows


@pytest.mark.parametrize(
    ("api_version", "kind", "belongs"),
    [
        ("apps/v1", "DaemonSet", True),
        ("apps.kruise.io/v1alpha1", "DaemonSet", True),
        ("v1", "Node", True),
        ("longhorn.io/v1beta2", "Node", False),
        ("apps/v1", "StatefulSet", False),
    ],
)
def test_a_daemon_sets_pod_and_a_static_pod_belong_to_their_node(api_version, kind, belongs):
    item = pod_object("shop", "db", ["data"])
    item["metadata"]["ownerReferences"] = [{"apiVersion": api_version, "kind": kind, "name": "a", "controller": True}]
    assert read_pod(item).belongs_to_its_node == belongs


@pytest.mark.parametrize(
    ("field", "reason", "is_starting"),
    [
        ("containerStatuses", "CreateContainerConfigError", True),
        ("initContainerStatuses", "CreateContainerError", True),
        ("ephemeralContainerStatuses", "CreateContainerError", False),
        ("containerStatuses", "CrashLoopBackOff", False),
    ],
)
def test_a_running_pod_starts_again_while_a_container_that_it_needs_cannot_be_created(field, reason, is_starting):
    waiting = {"name": "main", "state": {"waiting": {"reason": reason, "message": "stale file handle"}}}
    item = pod_object("shop", "db", ["data"], nodeName="a") | {"status": {"phase": "Running", field: [waiting]}}
    item["metadata"]["uid"] = "db"
    for pod in map(read_pod, (item, Redactor().redacted(SAVED_KINDS["Pod"], item))):
        assert (pod.is_starting, pod.is_yet_to_mount) == (is_starting, False)
        assert ("stale file handle" in "".join(pod.startup.container_errors)) == is_starting


def with_cpus(request, limit=None, **fields):
    limits = {"cpu": limit} if limit else {}
    return {"name": "a", "resources": {"requests": {"cpu": request}, "limits": limits}, **fields}


@pytest.mark.parametrize(
    ("spec", "requested", "limit"),
    [
        ({}, "1", "2"),
        ({"initContainers": [with_cpus("1", "3", restartPolicy="Always")]}, "2", "5"),
        ({"initContainers": [with_cpus("4", "6")]}, "4", "6"),
        ({"resources": with_cpus("3", "8")["resources"]}, "3", "8"),
        ({"overhead": {"cpu": "250m"}}, "1250m", "2250m"),
        ({"overhead": {"cpu": "250m"}, "containers": [with_cpus("1")]}, "1250m", "0"),
    ],
)
def test_a_preview_of_quota_counts_a_pod_as_kubernetes_does(spec, requested, limit):
    pod = pod_object("shop", "db", [], **{"containers": [with_cpus("1", "2")]} | spec)
    used = amount_texts(use_of_pods([pod]))
    assert (used["cpu"], used["requests.cpu"], used["limits.cpu"], used["pods"]) == (requested, requested, limit, "1")


@pytest.mark.parametrize(
    ("args", "key"),
    [
        ([], names.STARTUP_TAINT),
        (["--startup-taint=example.com/a"], "example.com/a"),
        (["--startup-taint=example.com/a", "--startup-taint", "example.com/b", "--dry-run"], "example.com/b"),
        (["--startup-taint", "example.com/b", "--startup-taint=example.com/a"], "example.com/a"),
        (["--startup-taint"], names.STARTUP_TAINT),
    ],
)
def test_an_agents_last_startup_taint_is_found_in_its_pod_and_in_a_dump(args, key):
    item = pod_object(
        "volume-limits", "agent", [], containers=[{"name": "a", "args": ["run", "--other=secret", *args]}]
    )
    item["metadata"]["labels"] = dict(names.AGENT_LABELS)
    dumped = Redactor().redacted(SAVED_KINDS["Pod"], item)
    assert "secret" not in str(dumped)
    for pod in map(read_pod, (item, dumped)):
        assert (pod.startup_taint, pod.is_dry_run_agent) == (key, "--dry-run" in args)
