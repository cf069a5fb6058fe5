"""`fit` on random fleets, beside what the real scheduler then does.

Each seeded fleet has a few nodes, whose workloads mix all the scheduler's filters. The test drains nodes by deleting
their pods and creating the pods again. There is no kubelet, and no pod has a priority. A pod also counts as waiting if
another pod has its ReadWriteOnce claim on another node.
"""

from collections import Counter

import pytest

from nodeagent.base.names import EBS
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.scheduling.packing import Packing
from nodeagent.fleet.scheduling.placement import Placement, draining
from nodeagent.kube.snapshots import list_fleet
from tests.lab.chart import NAMESPACE
from tests.lab.draining import LiveFleet, fit
from tests.lab.lab import Lab
from tests.lab.pod_specs import GPU

FILTERS = {"slots", "cpu", "memory", "pods", GPU, "hostPorts", "podAffinity", "podAntiAffinity", "topologySpread"}


def seeds(quick, in_all):
    slow = [pytest.mark.slow, pytest.mark.timeout(1200)]
    return [pytest.param(range(quick), id="a few"), pytest.param(range(in_all), id="all", marks=slow)]


def live_fleets(lab, seeds):
    for seed in seeds:
        with Lab(lab.plane) as own:
            yield seed, LiveFleet(own, seed)


def our_places(fleet):
    """The placement behind the answer, in the order in which it was made."""
    placement = Placement(Fleet(list_fleet(fleet.lab.api, NAMESPACE)), shares_claims=True)
    with draining(placement, fleet.drained) as replacements:
        places = Packing(placement, replacements).places
    return {replacement.pod.key: placement.nodes.usages[position].node.name for replacement, position in places.items()}


def waiting_after_a_move(fleet):
    waiting = fleet.move_all() + fleet.hanging()
    with_volumes = sum(bool(fleet.moved[key]["spec"]["volumes"]) for key in waiting)
    return with_volumes, len(waiting) - with_volumes


def assert_is_as_said(answer, waiting, seed):
    said = (len(answer["unplaced"]), len(answer["otherUnplaced"]))
    assert said <= waiting if answer["bestCase"] else said == waiting, seed
    assert answer["verdict"] in ("mayFit", "doesNotFit" if any(waiting) else "fits"), seed


@pytest.mark.parametrize("seeds", seeds(8, 150))
def test_a_drain_leaves_as_many_waiting_as_fit_says(lab, seeds):
    tally, deciding = Counter(), Counter()
    for seed, fleet in live_fleets(lab, seeds):
        answer, places = fit(fleet.lab, "--drain", *fleet.drained), our_places(fleet)
        said = (len(answer["unplaced"]), len(answer["otherUnplaced"]))
        assert places.keys() == fleet.moved.keys() - answer["decidedBy"].keys(), seed
        fleet.cordon()
        waiting = waiting_after_a_move(fleet)
        assert_is_as_said(answer, waiting, seed)
        assert fleet.move_to(places) == places, seed  # So a placement exists for the pods that are said to fit.

        tally.update({"exact": not answer["bestCase"], "short": any(said), "worse than said": said != waiting})
        tally.update({answer["verdict"]: 1, "mayFit, and ran": answer["verdict"] == "mayFit" and not any(waiting)})
        if not answer["bestCase"]:
            deciding.update({names[0] for names in answer["decidedBy"].values() if len(names) == 1})
    print(f"Of {len(seeds)} fleets: {dict(tally)}. One filter alone decided: {dict(deciding)}")
    assert tally["exact"] >= len(seeds) / 2
    assert len(seeds) > tally["doesNotFit"] >= len(seeds) / 3
    assert tally["mayFit"] <= len(seeds) / 10 or len(seeds) < 60
    assert deciding.keys() >= FILTERS or len(seeds) < 60


@pytest.mark.parametrize("seeds", seeds(16, 200))
def test_so_many_new_nodes_are_enough_and_one_fewer_is_not(lab, seeds):
    tally = Counter()
    for seed, fleet in live_fleets(lab, seeds):
        like, slots = fleet.rng.choice(list(fleet.nodes)), fleet.rng.choice([None, 1, 2])
        flags = [f"--add-like={like}", *([f"--slots={slots}"] if slots else [])]
        answer = fit(fleet.lab, "--drain", *fleet.drained, *flags)
        if not answer["nodesNeeded"]:
            continue
        said = (len(answer["unplaced"]), len(answer["otherUnplaced"]))
        zones = [each["zone"] for each in answer["zones"] for _ in range(each["nodes"])]
        assert len(zones) == answer["nodesNeeded"]
        fleet.cordon()
        added = [(zone, fleet.add_node(like, zone, slots)) for zone in zones]
        assert_is_as_said(answer, waiting_after_a_move(fleet), seed)
        for zone, objects in dict(added).items():
            fleet.remove_node(objects)
            assert waiting_after_a_move(fleet) > said, seed
            fleet.add_node(like, zone, slots)
        tally.update({"need nodes": 1, "exact": not answer["bestCase"], "several": len(zones) > 1})
        tally["exact, with all placed"] += not (answer["bestCase"] or any(said))
    print(f"Of {len(seeds)} fleets: {dict(tally)}")
    assert tally["exact, with all placed"]


@pytest.mark.parametrize("seeds", seeds(2, 10))
def test_the_scheduler_places_as_many_new_pods_as_there_is_room_for(lab, seeds):
    for seed, fleet in live_fleets(lab, seeds):
        volumes = 1 + seed % 2
        room = fit(fleet.lab, f"--volumes={volumes}", f"--driver={EBS}")["room"]
        assert fleet.offer(room + 2, volumes) == room, seed
