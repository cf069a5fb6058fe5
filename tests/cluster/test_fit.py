"""`fit`, beside what the real scheduler then does."""

import itertools
import json

import pytest

from nodeagent.base.names import EBS, ZONE_LABEL
from nodeagent.base.objects import annotations_of, key_of
from nodeagent.fleet.model.claims import SELECTED_NODE
from nodeagent.kube.api import in_namespace
from tests.lab.golden import assert_golden
from tests.lab.lab import Lab
from tests.lab.random_fleet import RandomFleet, requiring
from tests.lab.waiting import wait_for
from tests.lab.workloads import outcome


def fit(lab, *flags):
    done = lab.cli("fit", *flags, "-o", "json", check=False)
    answer = json.loads(done.stdout)
    assert done.returncode == (1 if answer.get("unplaced") else 0)
    return answer


@pytest.mark.parametrize("fleets", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_a_drain_leaves_as_many_waiting_as_fit_says(lab, fleets):
    """Seeds are taken until that many fleets are of the kind where the order cannot matter."""
    exact, best_cases = [], 0
    for seed in itertools.count():
        with Lab(lab.plane) as own:
            fleet = RandomFleet(own, seed)
            drained = fleet.rng.sample(fleet.nodes, fleet.rng.randint(1, 2))
            answer = fit(own, "--drain", *(node.name for node in drained))
            waiting = fleet.drain(drained)
        if answer["bestCase"]:
            assert len(answer["unplaced"]) <= waiting, seed
            best_cases += 1
        else:
            assert len(answer["unplaced"]) == waiting, seed
            exact.append((waiting, answer["pods"]))
        if len(exact) == fleets:
            break
    print(f"waiting and moved: {exact}; and {best_cases} best cases")
    assert any(waiting for waiting, _ in exact)
    assert any(waiting < moved for waiting, moved in exact)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
def test_the_scheduler_places_as_many_new_pods_as_there_is_room_for(lab, seed):
    fleet, volumes = RandomFleet(lab, seed), 1 + seed % 2
    room = fit(lab, f"--volumes={volumes}", f"--driver={EBS}")["room"]
    assert fleet.offer(room + 2, volumes) == room


def test_a_zone_that_cannot_be_drained(lab):
    orders = lab.namespace("orders")
    for name, zone, pods in (("db-1", "1a", 3), ("db-2", "1a", 2), ("db-3", "1b", 1)):
        lab.node({ZONE_LABEL: f"us-east-{zone}"}, name=name).set_entry(EBS, 4)
        topology = {"nodeAffinity": {"required": requiring(ZONE_LABEL, "In", f"us-east-{zone}")}}
        for _ in range(pods):
            source = {"csi": {"driver": EBS, "volumeHandle": lab.unique("disk")}} | topology
            orders.pod([orders.claim(source=source)], nodeName=name)
    assert_golden("fit-drain.txt", lab.cli("fit", "--drain", "db-1", check=False).stdout)
    assert_golden("fit-volumes.txt", lab.cli("fit", "--volumes=2", f"--driver={EBS}", "--by=zone").stdout)

    whole_zone = fit(lab, "--drain", "-l", f"{ZONE_LABEL}=us-east-1a", "--by=namespace")
    assert whole_zone["groups"] == [{"group": "orders", "pods": 5, "unplaced": 5}]
    assert fit(lab, "--volumes=1", f"--driver={EBS}", "-l", f"{ZONE_LABEL}=us-east-1b")["room"] == 3
    for flags, status, cause in (
        (["--drain", "db-11"], 1, "there is no node 'db-11'. Did you mean db-1?"),
        (["--drain"], 2, "--drain takes NODEs or -l"),
        (["--volumes=1"], 2, "--volumes N --driver NAME"),
        (["--volumes=1", "--driver=ebs"], 1, f"Did you mean {EBS}?"),
        (["--drain", "db-1", "--by=zoen"], 1, "no node has the label 'zoen'"),
    ):
        refused = lab.cli("fit", *flags, check=False)
        assert (refused.returncode, cause in refused.stderr) == (status, True), refused.stderr


def test_a_pod_that_waits_for_provisioning_has_its_slots(lab):
    workloads, leaving, target = lab.workloads, lab.node(), lab.node()
    for node in (leaving, target):
        node.set_entry(EBS, 2)
    for _ in range(2):
        workloads.bound_pod([workloads.claim()], leaving)
        claim = workloads.unprovisioned_claim()
        pod = workloads.pod([claim], target)
        path = in_namespace(workloads.namespace, "persistentvolumeclaims", claim)
        wait_for(lambda path=path: annotations_of(lab.api.get(path)).get(SELECTED_NODE), target.name)
    other = workloads.pod([workloads.claim()])
    wait_for(lambda: outcome(lab.api.get(f"{workloads.pods_path}/{other['metadata']['name']}")), "refused")

    drain, room = fit(lab, "--drain", leaving.name), fit(lab, "--volumes=1", f"--driver={EBS}")
    assert (len(drain["unplaced"]), drain["waiting"], room["room"], room["waiting"]) == (2, 1, 0, 1)
    assert "1 other pod with no node" in lab.cli("fit", "--volumes=1", f"--driver={EBS}").stdout

    involved = {"kind": "PersistentVolumeClaim", "namespace": workloads.namespace, "name": claim}
    event = {"metadata": {"name": claim}, "involvedObject": involved, "type": "Warning", "reason": "ProvisioningFailed"}
    lab.api.create(in_namespace(workloads.namespace, "events"), event | {"message": "out of disks"})
    answer = json.loads(lab.cli("explain", f"pod/{key_of(pod)}", "-o", "json").stdout)
    assert answer["state"] == "waiting"
    assert all(words in answer["cause"] for words in (f"provisioning on {target.name}", "out of disks"))
    assert claim in answer["advice"]
