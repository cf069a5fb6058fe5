"""The webhook that adds slot requests, when it stands down, and what is left when it is switched off."""

import itertools
import json

import pytest

from nodeagent.base import names
from nodeagent.base.names import EBS
from nodeagent.base.objects import key_of, name_of
from nodeagent.kube.api import MUTATING_WEBHOOKS, STRATEGIC
from tests.lab import chart
from tests.lab.controller import expire_certificate, write_certificate
from tests.lab.draining import judged
from tests.lab.karpenter import (
    CONFIGURATION,
    SLOT_RESOURCE,
    Karpenter,
    admitted,
    node_pool_object,
    remove_crds,
    slot_requests_of,
    start_controller,
    wait_for_requests,
)
from tests.lab.pod_specs import container, requiring
from tests.lab.process import VOLUME_LIMITS, run, with_clock_off
from tests.lab.quota import SLOTS, Team
from tests.lab.waiting import wait_for
from tests.lab.webhook import OtherWebhooks
from tests.lab.workloads import CLAIM_SPEC, Workloads, claim_object, outcome


def advertising_node(lab, answer=10, **options):
    node = lab.node(**options)
    node.add_driver(answer=answer)
    node.run_once("--slot-resource")
    return node


def findings(lab, kind, **options):
    answer = json.loads(lab.cli("status", "-ojson", **options).stdout)
    return {
        each["subject"]: each["message"] for each in answer["problems"] + answer["warnings"] if each["kind"] == kind
    }


def why_paused(lab, **options):
    return findings(lab, "SlotRequestsPaused", **options).get(f"csidriver/{EBS}")


def assert_a_new_pod_is_placed_with_no_request(lab, node):
    wait_for_requests(lab.workloads, are_added=False)
    pod = lab.workloads.pod([lab.workloads.claim()], node)
    assert slot_requests_of(pod) == [0]
    wait_for(lambda: outcome(lab.api.get(f"{lab.workloads.pods_path}/{name_of(pod)}")), "placed")


def test_a_new_pod_gets_one_request_for_each_volume_and_only_once(lab):
    Karpenter(lab)
    advertising_node(lab)
    chosen = {"matchLabels": {"slots": "yes"}}
    (replica,) = start_controller(lab, namespaceSelector=chosen).replicas
    team = lab.namespace(labels=chosen["matchLabels"])
    wait_for_requests(team)
    lab.create("storage.k8s.io/v1", "StorageClass", {"name": "gp3"}, provisioner=EBS)
    ephemeral = {"ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC | {"storageClassName": "gp3"}}}}

    # As from a StatefulSet: the controller's cache may not have the claim yet.
    for number in range(20):
        lab.apply(claim_object(team.namespace, f"data-{number}", storageClassName="gp3"))
        assert slot_requests_of(admitted(team, [f"data-{number}"])) == [1]

    volumes, both = [team.claim(), "data-0", ephemeral], [container(), container("second")]
    pod = admitted(team, volumes, containers=both)
    assert (slot_requests_of(pod), pod["status"]["qosClass"]) == ([3, 0], "BestEffort")
    exact = {"cpu": "1", "memory": "1Gi"}
    guaranteed = admitted(team, volumes, containers=[container() | {"resources": {"limits": exact}}])
    assert guaranteed["spec"]["containers"][0]["resources"]["requests"] == exact | {SLOT_RESOURCE: "3"}
    assert guaranteed["status"]["qosClass"] == "Guaranteed"

    restored = pod["spec"]["containers"]
    assert slot_requests_of(admitted(team, volumes, containers=restored)) == [3, 0]
    assert slot_requests_of(admitted(team, volumes, containers=[container("sidecar"), *restored])) == [0, 3, 0]

    calls = replica.metric("admissions_total", webhook="request-slots", result="allowed")
    team.pod([{"emptyDir": {}}])
    lab.workloads.pod([lab.workloads.claim()])
    opted_out = admitted(team, volumes, {"labels": {names.SLOT_REQUESTS_LABEL: "false"}})
    assert slot_requests_of(opted_out) == [0]
    assert slot_requests_of(team.pod(volumes)) == [3]
    assert replica.metric("admissions_total", webhook="request-slots", result="allowed") == calls + 2  # Each round.


def apart_from_slots(pod):
    """What the pod would be without its slot requests."""
    sides = [
        {side: kept for side, amounts in each["resources"].items() if (kept := _without_slots(amounts))}
        for each in pod["spec"]["containers"]
    ]
    return sides, pod["status"]["qosClass"], pod["metadata"].get("annotations")


def _without_slots(amounts):
    return {resource: amount for resource, amount in amounts.items() if resource != SLOT_RESOURCE}


def test_beside_other_mutating_webhooks_a_pod_is_as_it_would_be_without_the_request(lab):
    Karpenter(lab)
    advertising_node(lab)
    others, kind = OtherWebhooks(lab, start_controller(lab)), "MutatingWebhookConfiguration"
    wait_for_requests(lab.workloads)
    turns = [("a", "Never"), ("a", "IfNeeded"), ("zzz", "Never"), ("zzz", "IfNeeded"), (CONFIGURATION, "Never")]
    cases = [[(change, *turn)] for change, turn in itertools.product(("set-limits", "remove-limits", "fill"), turns)]
    cases.append([("fill", "a", "IfNeeded"), ("inject", "b", "Never")])
    opted_out = {"labels": {names.SLOT_REQUESTS_LABEL: "false"}}
    for case in cases:
        team = Team(lab)
        for change, prefix, policy in case:
            others.add(team, kind, lab.unique(prefix), change, reinvocationPolicy=policy)
        volumes = [team.claim()]
        for containers in ([container()], [container() | {"resources": {"limits": {"cpu": "500m"}}}]):
            pod, plain = (admitted(team, volumes, metadata, containers=containers) for metadata in ({}, opted_out))
            assert (sum(slot_requests_of(pod)), apart_from_slots(pod)) == (1, apart_from_slots(plain)), case
            restored = admitted(team, volumes, containers=pod["spec"]["containers"])
            assert sum(slot_requests_of(restored)) == 1, case

    team = Team(lab)  # No request can be kept from a webhook that has the very last turn.
    last = others.add(team, kind, lab.unique(CONFIGURATION), "remove-limits", reinvocationPolicy="IfNeeded")
    wait_for_requests(lab.workloads, are_added=False)
    assert slot_requests_of(admitted(team, [team.claim()])) == [0]
    assert f"{name_of(last)} is reinvoked after ours" in why_paused(lab)


def test_pods_that_share_claims_are_all_bound(lab):
    Karpenter(lab)
    node, workloads = advertising_node(lab, 40), lab.workloads
    high = lab.create("scheduling.k8s.io/v1", "PriorityClass", {"name": lab.unique("high")}, value=1000)
    start_controller(lab)
    wait_for_requests(workloads)
    claims = [workloads.claim() for _ in range(40)]
    assert sum(slot_requests_of(workloads.pod(claims, node))[0] for _ in range(30)) == 1200
    workloads.pod(claims, node, priorityClassName=name_of(high))
    wait_for(workloads.placed, 31)


def test_a_pod_that_no_node_with_an_agent_would_take_gets_no_request_nor_does_the_clusters_own(lab):
    Karpenter(lab)
    advertising_node(lab)
    windows, team = lab.node({names.OS_LABEL: "windows"}), lab.workloads
    lab.apply(node_pool_object("win", requirements=[{"key": names.OS_LABEL, "operator": "In", "values": ["windows"]}]))
    start_controller(lab)
    wait_for_requests(team)

    def claim_on(label, value):
        disk = {"driver": EBS, "volumeHandle": lab.unique("disk")}
        return team.claim(source={"csi": disk, "nodeAffinity": {"required": requiring(label, "In", value)}})

    claim, options = team.claim(), {"securityContext": {"windowsOptions": {"runAsUserName": "ContainerUser"}}}
    for volume, spec in [
        (claim, {"nodeSelector": {"pool": "no-node-yet"}, **options}),
        (claim, {"containers": [container() | options]}),
        (claim, {"nodeSelector": {names.NODE_POOL_LABEL: "win"}}),
        (claim, {"schedulerName": "fargate-scheduler"}),
        (claim_on(names.HOSTNAME_LABEL, windows.name), {}),
        (claim_on(names.OS_LABEL, "windows"), {}),
    ]:
        assert slot_requests_of(admitted(team, [volume], **spec)) == [0], spec
    assert slot_requests_of(admitted(team, [claim_on(names.ZONE_LABEL, "no-node-yet")])) == [1]

    for selector in ({"pool": "no-node-yet"}, {"pool": "windows"}):  # The second pool's node came too late to show.
        judged(lab, team.pod([claim], nodeSelector=selector))
    lab.node({names.OS_LABEL: "windows", "pool": "windows"}).set_entry(EBS, 10)
    for stranded in team.pods():
        assert f"{names.SLOT_REQUESTS_LABEL}=false" in lab.cli("explain", f"pod/{key_of(stranded)}").stdout

    disk = {"awsElasticBlockStore": {"volumeID": "vol-1"}}
    of_aks = lab.namespace(labels={"kubernetes.azure.com/managedby": "aks"})
    namespaces = (team, Workloads(lab, "kube-system"), of_aks)
    assert [slot_requests_of(admitted(each, [disk])) for each in namespaces] == [[1], [0], [0]]


@pytest.mark.slow
def test_an_expired_certificate_is_reported(lab):
    Karpenter(lab)
    node, controller = advertising_node(lab), start_controller(lab)
    wait_for_requests(lab.workloads)
    path = f"{MUTATING_WEBHOOKS}/{CONFIGURATION}"
    webhooks, trusted = lab.api.get(path)["webhooks"], {"caBundle": expire_certificate(lab.folder)}
    lab.api.patch(path, {"webhooks": [{"name": each["name"], "clientConfig": trusted} for each in webhooks]}, STRATEGIC)
    assert_a_new_pod_is_placed_with_no_request(lab, node)
    wait_for(lambda: controller.leader().metric("slot_requests_paused", driver=EBS), 1, interval=0.5)
    assert "certificate has not expired" in why_paused(lab)
    saved = lab.cli("dump").stdout
    assert "certificate has not expired" in run(VOLUME_LIMITS, "status", "-ojson", "--from=-", input=saved).stdout

    write_certificate(controller.items, lab.folder)
    lab.api.patch(path, {"webhooks": webhooks})
    wait_for_requests(lab.workloads)


@pytest.mark.slow
def test_it_stands_down_when_karpenter_stops_reading_overlays_that_are_ready(lab):
    karpenter, node = Karpenter(lab), advertising_node(lab)
    leader = start_controller(lab).leader()
    wait_for_requests(lab.workloads)
    karpenter.is_running = False
    wait_for(lambda: leader.metric("slot_requests_paused", driver=EBS), 1, timeout=120, interval=1)
    assert_a_new_pod_is_placed_with_no_request(lab, node)
    assert "NodeOverlay=true" in why_paused(lab)
    karpenter.is_running = True
    wait_for_requests(lab.workloads)


def test_it_stands_down_while_the_overlays_are_not_ready_and_fails_open(lab):
    karpenter, node = Karpenter(lab), advertising_node(lab)
    karpenter.is_running = False
    controller = start_controller(lab)
    wait_for(lambda: "Karpenter has not looked at it" in why_paused(lab))
    assert_a_new_pod_is_placed_with_no_request(lab, node)

    karpenter.is_running = True
    wait_for_requests(lab.workloads)
    assert (why_paused(lab), controller.leader().metric("slot_requests_paused", driver=EBS)) == (None, 0)

    karpenter.failure = "invalid capacity"
    assert_a_new_pod_is_placed_with_no_request(lab, node)
    assert 'Karpenter says "invalid capacity"' in why_paused(lab)
    assert controller.leader().metric("slot_requests_paused", driver=EBS) == 1

    karpenter.failure = None
    wait_for_requests(lab.workloads)
    controller.kill()
    assert_a_new_pod_is_placed_with_no_request(lab, node)
    wait_for(lambda: "no controller is working" in (why_paused(lab) or ""))


@pytest.mark.slow
def test_it_stands_down_for_a_node_that_has_had_no_agent_for_five_minutes(lab):
    Karpenter(lab)
    advertising_node(lab)
    bare, windows = lab.node(), lab.node({names.OS_LABEL: "windows"})
    for node in (bare, windows):
        node.set_entry(EBS, 10)
    lab.node()  # It does not run the driver.
    controller, later = start_controller(lab), with_clock_off(300)
    wait_for_requests(lab.workloads)
    assert why_paused(lab) is None

    controller.kill()
    replica = controller.start(env=later).leader()
    wait_for(lambda: replica.metric("slot_requests_paused", driver=EBS), 1)
    assert_a_new_pod_is_placed_with_no_request(lab, bare)
    assert f"missing on 1 node with the CSI driver: {bare.name}." in why_paused(lab, env=later)

    bare.run_once("--slot-resource")
    wait_for_requests(lab.workloads)


@pytest.mark.slow
def test_karpenters_crds_may_come_and_go(lab):
    node = advertising_node(lab)
    (replica,) = start_controller(lab).replicas
    for _ in range(2):
        wait_for(lambda: "does not serve NodeOverlays" in why_paused(lab))
        assert_a_new_pod_is_placed_with_no_request(lab, node)
        assert replica.is_ready()
        Karpenter(lab)
        wait_for_requests(lab.workloads)
        remove_crds(lab)


@pytest.mark.slow
def test_fit_and_the_slot_quota_count_each_volume_once(own_lab):
    lab = own_lab
    Karpenter(lab)
    source, target = advertising_node(lab, 4), advertising_node(lab, 4)
    lab.plane.start_controller_manager("resourcequota")
    start_controller(lab, values={"quota": {"enabled": True}}, flags=["--quota"])
    team = Team(lab)
    wait_for_requests(team)
    team.set_quota({SLOTS: 4})
    pods = [team.bound_pod([team.claim(), team.claim()], source) for _ in range(2)]
    assert [slot_requests_of(pod) for pod in pods] == [[2], [2]]
    wait_for(team.used, "4")
    assert json.loads(lab.cli("fit", "--volumes=2", f"--driver={EBS}", "-ojson").stdout)["room"] == 2

    target.run_once()  # A replacement would get no request, so it needs no resource either.
    drain = json.loads(lab.cli("fit", "--drain", source.name, "--allow-uncertain", "-ojson").stdout)
    assert (drain["pods"], drain["unplaced"]) == (2, [])  # It is uncertain only for the pods' made-up scheduler.


def test_switching_it_off_and_prune_name_every_pod_with_the_request(lab):
    karpenter, node, workloads = Karpenter(lab), advertising_node(lab, 1), lab.workloads
    plain = workloads.pod([workloads.claim()], schedulerName="none")
    controller = start_controller(lab)
    wait_for_requests(workloads)
    running = workloads.bound_pod([workloads.claim()], node)
    waiting = judged(lab, workloads.pod([workloads.claim()]))
    subjects = {f"pod/{key_of(pod)}" for pod in (running, waiting)}
    assert findings(lab, "SlotRequestLeftover") == {}

    controller.kill()
    node.run_once()
    assert SLOT_RESOURCE not in node.read()["status"]["capacity"]
    assert findings(lab, "SlotRequestLeftover").keys() == subjects
    advice = findings(lab, "PodFitsNowhere")[f"pod/{key_of(waiting)}"]
    assert f"has {SLOT_RESOURCE}, which it requests" in advice
    assert f"{names.SLOT_REQUESTS_LABEL}=false" in advice

    node.run_once("--slot-resource")
    for flags in (["--dry-run"], []):
        assert karpenter.overlays()
        lines = lab.cli("prune", *flags).stdout.splitlines()
        assert {line.partition(":")[0] for line in lines if line.startswith("pod/")} == subjects
    assert (karpenter.overlays(), SLOT_RESOURCE in str(node.read()["status"])) == ([], False)
    assert {name_of(pod) for pod in workloads.pods()} == set(map(name_of, (plain, running, waiting)))


@pytest.mark.slow
def test_helm_says_what_to_run_when_it_is_switched_off(own_lab):
    told = [
        "prune --dry-run" in chart.install(own_lab.plane, {"karpenter": {"enabled": is_on}}).stdout
        for is_on in (False, True, False, False)
    ]
    assert told == [False, False, True, False]
