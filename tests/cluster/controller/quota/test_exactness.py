"""Slot quota beside odd clocks, earlier releases, and workloads that retry."""

import psutil
import pytest

from nodeagent.controller.quota.gate import LedgerStore
from tests.lab import released
from tests.lab.chart import NAMESPACE
from tests.lab.lab import denial
from tests.lab.process import VOLUME_LIMITS, with_clock_off
from tests.lab.quota import (
    BARE_PATHS,
    EXCEEDED,
    SLOTS,
    Team,
    add_pod_of_a_released_replica,
    create_all,
    storage_class,
    unbound_claims,
    webhook_paths,
)
from tests.lab.waiting import wait_for
from tests.lab.webhook import add_webhook
from tests.lab.workloads import CLAIM_SPEC, pod_object

slow = pytest.mark.slow


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("skew", "release", "runs"),
    [
        (-90, None, 1),
        pytest.param(-90, None, 10, marks=slow),
        pytest.param(90, None, 10, marks=slow),
        pytest.param(0, released.LATEST, 10, marks=slow),
        pytest.param(90, released.LATEST, 1, marks=slow),
    ],
    ids=str,
)
def test_exactly_20_of_200_pods_get_in_whatever_the_other_replica(quota_lab, skew, release, runs):
    controller = quota_lab.controller
    if release:
        add_pod_of_a_released_replica(quota_lab)
        wait_for(lambda: webhook_paths(quota_lab), BARE_PATHS)
    controller.replicas[1].stop()
    controller.start(2, with_clock_off(skew), release.program() if release else VOLUME_LIMITS)
    quota_lab.cleanup.callback(controller.replicas[1].stop)
    controller.balancer.hang_up()  # Or the kept connections to the first replica may take every call.
    for _ in range(runs):
        team = Team(quota_lab)
        team.set_quota({SLOTS: 20})
        add_webhook(quota_lab, team, delay=1)
        refusals = create_all(team, unbound_claims(team, 200), gap=0.02)
        assert ([text for text in refusals if EXCEEDED not in text], len(team.pods())) == ([], 20)
    for replica in controller.replicas:  # The balancer hands each connection of the API server to the next one.
        assert sum(each.laddr.port == replica.port for each in psutil.Process(replica.popen.pid).net_connections()) > 1


def ephemeral(lab):
    return {"ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC | {"storageClassName": storage_class(lab)}}}}


def cpu(amount):
    return [{"name": "main", "image": "none", "resources": {"requests": {"cpu": amount}}}]


def workload(team, kind, pods):
    spec = pod_object("", "", [ephemeral(team.lab)], schedulerName="none", containers=cpu("100m"))["spec"]
    template, metadata = (
        {"metadata": {"labels": {"app": "a"}}, "spec": spec},
        {"name": "a", "namespace": team.namespace},
    )
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        return team.lab.create(
            "batch/v1", kind, metadata, spec={"parallelism": 10, "completions": pods, "template": template}
        )
    selector = {"matchLabels": {"app": "a"}}
    return team.lab.create(
        "apps/v1", kind, metadata, spec={"replicas": pods, "selector": selector, "template": template}
    )


def reservations(team):
    return LedgerStore(team.lab.api, NAMESPACE, team.namespace).load().reservations


@pytest.mark.parametrize(("kind", "pods", "fitting"), [("ReplicaSet", 1, 0), ("ReplicaSet", 3, 2), ("Job", 1, 0)])
def test_the_retries_of_a_pod_that_a_cpu_quota_denies_hold_one_slot(quota_lab, kind, pods, fitting):
    team = Team(quota_lab)
    team.set_quota({SLOTS: 10})
    team.set_quota({"requests.cpu": f"{100 * fitting + 50}m"}, name="cpu")
    claims, attempts = unbound_claims(team, 10), set()
    workload(team, kind, pods)
    wait_for(lambda: attempts.update(held.pod.uid for held in reservations(team)) or len(attempts) >= pods + 2)
    assert [team.denial([claim], containers=cpu("1m")) for claim in claims[pods:]] == [None] * (10 - pods)
    assert all("exceeded quota: cpu" in message for message in team.events("FailedCreate"))


@pytest.mark.parametrize("delay", [None, 1])
def test_one_replica_set_of_200_pods_with_ephemeral_volumes_gets_exactly_20(quota_lab, delay):
    team = Team(quota_lab)
    team.set_quota({SLOTS: 20})
    if delay:
        add_webhook(quota_lab, team, delay)
    created = workload(team, "ReplicaSet", 200)
    path = f"/apis/apps/v1/namespaces/{team.namespace}/replicasets/{created['metadata']['name']}"
    wait_for(lambda: quota_lab.api.get(path)["status"].get("conditions"))
    wait_for(lambda: (quota_lab.api.get(path)["status"]["replicas"], team.used()), (20, "20"))
    assert len(team.pods()) == 20


def test_an_owner_that_someone_else_writes_into_pods_frees_nothing(quota_lab):
    team = Team(quota_lab)
    team.set_quota({SLOTS: 2})
    team.set_quota({"pods": 0}, name="native")
    owner = workload(team, "ReplicaSet", 0)["metadata"]
    reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": owner["uid"], "controller": True}
    causes = []
    for number in range(3):
        pod = pod_object(team.namespace, f"forged-{number}", [ephemeral(quota_lab)])
        pod["metadata"]["ownerReferences"] = [reference]
        causes.append(denial(quota_lab.api.create, team.pods_path, pod).partition(f"{EXCEEDED}: ")[2].split(",")[0])
    assert causes == ["native", "native", "slots"]
    # With no further request, so that no replica meets them anew.
    wait_for(lambda: reservations(team), (), interval=0.5)
