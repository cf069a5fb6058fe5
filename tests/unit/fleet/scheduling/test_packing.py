"""Packing on the random fleets, beside a plain search of all that a scheduler could do."""

import copy
import re
from collections import Counter

import pytest

from nodeagent.base.objects import key_of
from nodeagent.fleet.reports.fit import plan_drain, try_each
from nodeagent.fleet.scheduling import order
from nodeagent.fleet.scheduling.node_sets import has, positions_in
from nodeagent.fleet.scheduling.packing import Packing
from nodeagent.fleet.scheduling.placement import Move, Placement, draining
from tests.lab.random_fleet import RandomFleet
from tests.unit.fleets import fleet_of

MOST_MOVERS = 6
NO_NODE_FOR_A_LEADER = 798
SEEDS = [
    pytest.param([*range(150), NO_NODE_FOR_A_LEADER], id="some"),
    pytest.param(range(150, 3000), id="more", marks=pytest.mark.slow),
]


def counts_of(left):
    return sum(bool(replacement.volumes) for replacement in left), sum(not replacement.volumes for replacement in left)


def every_ending(placement, replacements, state=frozenset(), seen=None):
    seen = {} if seen is None else seen
    if state not in seen:
        found = set()
        for replacement in replacements:
            for position in positions_in(placement.feasible(replacement)):
                with placement.with_added({replacement: position}):
                    found |= every_ending(
                        placement, replacements - {replacement}, state | {(replacement, position)}, seen
                    )
        seen[state] = found or {counts_of(replacements)}
    return seen[state]


def assert_holds_when_counted_afresh(given, places):
    """Each step is judged in a fleet that is read anew, with the earlier pods where they went."""
    objects = {(item["kind"], key_of(item)): copy.deepcopy(item) for item in given.objects}
    for key, node in places.items():
        placement = Placement(fleet_of(list(objects.values())), shares_claims=True)
        with draining(placement, given.drained) as replacements:
            (replacement,) = (each for each in replacements if each.pod.key == key)
            assert has(placement.feasible(replacement), placement.nodes.positions[node])
        objects["Pod", key]["spec"]["nodeName"] = node


def roomier(given, times):
    """The proofs of plenty of room need some."""
    for item in given.objects:
        if item["kind"] == "Node":
            resources = item["status"]["allocatable"]
            resources |= {
                name: re.sub(r"\d+", lambda number: str(times * int(number[0])), resources[name]) for name in resources
            }
        elif item["kind"] == "CSINode":
            item["spec"]["drivers"][0]["allocatable"]["count"] *= times
    return given


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("room", [1, 3])
@pytest.mark.parametrize("searches", [True, False], ids=["a small drain", "as in a large one"])
def test_an_answer_is_possible_and_is_exact_where_it_says_so(monkeypatch, seeds, searches, room):
    if not searches:
        monkeypatch.setattr(order, "MOST_PODS", 0)
    tally = Counter()
    for seed in seeds:
        given = roomier(RandomFleet(seed), room)
        placement = Placement(fleet_of(given.objects), shares_claims=True)
        with draining(placement, given.drained) as replacements:
            packing = Packing(placement, replacements)
            is_exact, is_sure, is_impossible = not packing.may_order_matter(), packing.is_sure, packing.is_impossible
            assert_holds_when_counted_afresh(
                given,
                {
                    replacement.pod.key: placement.nodes.usages[at].node.name
                    for replacement, at in packing.places.items()
                },
            )
            if len(replacements) > MOST_MOVERS:
                continue
            possible, said = every_ending(placement, frozenset(replacements)), counts_of(packing.left)
        assert said in possible, seed
        assert possible == {said} or not is_exact, seed
        assert said == min(possible) or not searches, seed
        assert possible == {(0, 0)} or not is_sure, seed
        assert (0, 0) not in possible or not is_impossible, seed
        tally.update({"sure": is_sure, "impossible": is_impossible})
        tally["unproved"] += not (is_sure or is_impossible) and (possible == {(0, 0)} or (0, 0) not in possible)
        tally.update({"tried": 1, "exact": is_exact, "not the best": said != min(possible)})
    print(dict(tally))
    assert tally["tried"] / 2 < tally["exact"] < tally["tried"]


@pytest.mark.parametrize("each", ["node", "zone"])
def test_each_loss_is_judged_as_its_own_drain_would_be(each):
    lost = 0
    for seed in range(40):
        fleet = fleet_of(RandomFleet(seed).objects)
        groups = {}
        for name, node in fleet.snapshot.nodes.items():
            groups.setdefault(name if each == "node" else node.zone, []).append(name)
        alone = {group: plan_drain(fleet, Move(nodes)).outcome for group, nodes in groups.items()}
        losses = try_each(fleet, each, fleet.nodes)
        assert losses.outcomes == {group: each for group, each in alone.items() if each.verdict != "fits"}, seed
        lost += len(losses.cannot_lose)
    assert lost
