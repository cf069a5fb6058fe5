"""Which stuck pods are evicted."""

import pytest

from nodeagent.base.names import EBS, HOSTNAME_LABEL
from nodeagent.controller.rescue.history import Attempts, Eviction, History
from nodeagent.controller.rescue.plan import Caps, Planner
from nodeagent.fleet.attaching import failed_attaches
from nodeagent.fleet.nodes import CsiNode
from nodeagent.fleet.pods import JOB, REPLICA_SET, STATEFUL_SET, Owner
from tests.unit.fleets import FULL, NO_ANSWER, NOW, THROTTLED, attachment, fleet, node, pod, selecting

EVICT, TAINT_AND_EVICT = "evict", "taint and evict"
UNENFORCED = {"a": CsiNode({EBS: 256}), "b": CsiNode({EBS: 2})}
IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}


def stuck(claims="z", kind=STATEFUL_SET, **fields):
    return pod(claims, claims, uid=claims, is_pending=True, owner=kind and Owner(kind, "db", "uid"), **fields)


def outcomes(
    *pods,
    limit=2,
    others="",
    attachments=None,
    history=None,
    caps=None,
    opted_out=False,
    spec=None,
    evicted=(),
    **fields,
):
    """Node a is full with two volumes. Node b has two slots, and holds `others`."""
    refused = [attachment(each.volumes[0].claim[-1], error=FULL) for each in pods]
    running = [pod("old", "xy"), pod("others", others, "b")]
    given = fleet([node(limit=limit), node("b")], [*running, *pods], attachments=attachments or refused, **fields)
    owner = {"metadata": {"uid": "uid"}, "spec": spec}
    planner = Planner(given, history or History(), caps or Caps(), lambda _: opted_out, lambda *_: owner)
    plan = planner.plan([failed for failed in failed_attaches(given) if failed.is_stuck], evicted)
    evictions = [TAINT_AND_EVICT if rescue.needs_taint else EVICT for rescue in plan.rescues]
    return evictions + [hold.reason for _, hold in plan.holds]


def job(*rules):
    return {"spec": {"podFailurePolicy": {"rules": rules}}}


def failing_on(operator, code):
    return {"action": "FailJob", "onExitCodes": {"operator": operator, "values": [code]}}


def evicted_before(count, seconds_ago):
    return {"history": History(claims={"shop/z": Attempts(count, NOW - seconds_ago)})}


CASES = {
    "a StatefulSet's": ([stuck()], {}, [EVICT]),
    "a ReplicaSet's": ([stuck(kind=REPLICA_SET)], {}, [TAINT_AND_EVICT]),
    "not enforced": ([stuck()], {"csinodes": UNENFORCED}, [TAINT_AND_EVICT]),
    "a started container": ([stuck(has_started=True)], {}, []),
    "terminating": ([stuck(is_terminating=True)], {}, []),
    "attached": ([stuck()], {"attachments": [attachment("z", age=999)]}, []),
    "throttled": ([stuck()], {"attachments": [attachment("z", error=THROTTLED)]}, []),
    "hung above the limit": ([stuck()], {"attachments": [attachment("z", error=NO_ANSWER, age=120)]}, [EVICT]),
    "bare": ([stuck(kind=None)], {}, ["NoOwner"]),
    "an operator's": ([stuck(kind="StatefulSet.apps.kruise.io")], {}, ["NoOwner"]),
    "opted out": ([stuck(refuses_rescue=True)], {}, ["OptedOut"]),
    "its namespace has": ([stuck()], {"opted_out": True}, ["OptedOut"]),
    "its namespace is unknown": ([stuck()], {"opted_out": None}, ["OptedOut"]),
    "tied": ([stuck(constraints=selecting(**{HOSTNAME_LABEL: "a"}))], {}, ["TiedToNode"]),
    "tied to other pods": ([stuck(follows_other_pods=True)], {}, ["TiedToNode"]),
    "a Job that counts it": ([stuck(kind=JOB)], job(), ["JobWouldFail"]),
    "a Job that ignores it": ([stuck(kind=JOB)], job(failing_on("In", 42), IGNORE), [TAINT_AND_EVICT]),
    "a Job that fails first": ([stuck(kind=JOB)], job(failing_on("NotIn", 0), IGNORE), ["JobWouldFail"]),
    "not learned yet": ([stuck()], {"limit": 256}, ["Waiting"]),
    "never learned": (
        [stuck()],
        {"limit": 256, "attachments": [attachment("z", error=FULL, age=120)]},
        [TAINT_AND_EVICT],
    ),
    "behind a detach": (
        [stuck()],
        {"attachments": [attachment("z", error=FULL), attachment("w", is_deleted=True)]},
        ["Waiting"],
    ),
    "no room, enforced": ([stuck()], {"others": "mn"}, [EVICT]),
    "no room, not enforced": ([stuck()], {"others": "mn", "csinodes": UNENFORCED}, ["NoRoom"]),
    "room for one of two": (
        [stuck(), stuck("w")],
        {"others": "m", "csinodes": UNENFORCED},
        [TAINT_AND_EVICT, "NoRoom"],
    ),
    "the room is promised": ([stuck()], {"others": "m", "csinodes": UNENFORCED, "evicted": [stuck("x")]}, ["NoRoom"]),
    "the promise is kept": (
        [stuck()],
        {"others": "m", "csinodes": UNENFORCED, "evicted": [stuck("m")]},
        [TAINT_AND_EVICT],
    ),
    "no room, and its claim stays": (
        [stuck(), pod("bare", "z", is_pending=True)],
        {"others": "mn"},
        ["NoOwner", "NoRoom"],
    ),
    "five at once": (list(map(stuck, "abcdef")), {}, [*[EVICT] * 5, "Capped"]),
    "the fleet's cap": (
        [stuck()],
        {"caps": Caps(fleet=1), "history": History(evictions=(Eviction("c", NOW),))},
        ["Capped"],
    ),
    "a minute later": (
        [stuck()],
        {"caps": Caps(1, 1), "history": History(evictions=(Eviction("a", NOW - 60),))},
        [EVICT],
    ),
    "backing off": ([stuck()], evicted_before(2, 119), ["BackingOff"]),
    "backed off": ([stuck()], evicted_before(2, 120), [EVICT]),
    "for two hours at most": ([stuck()], evicted_before(999, 7200), [EVICT]),
}


@pytest.mark.parametrize(("pods", "given", "expected"), CASES.values(), ids=CASES)
def test_the_plan(pods, given, expected):
    assert outcomes(*pods, **given) == expected


def test_a_claim_that_takes_no_slot_starts_no_back_off():
    given = fleet(pods=[stuck("zn")], attachments=[attachment("z", error=FULL)])
    del given.snapshot.volumes["n"]
    assert History().after(list(failed_attaches(given)), NOW).claims.keys() == {"shop/z"}
