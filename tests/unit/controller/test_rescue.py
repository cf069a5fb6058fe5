"""Which stuck pods are evicted."""

import string
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from msgspec import structs

from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.names import EBS, HOSTNAME_LABEL, RESCUE_MARK, ZONE_LABEL
from nodeagent.base.text import mark_of
from nodeagent.cli.controller import machine_limits
from nodeagent.controller.rescue.guards import NamespacePolicy, read_namespace_policy, skip_reason_from_owner
from nodeagent.controller.rescue.history import Attempts, Awaited, Eviction, History, HistoryStore
from nodeagent.controller.rescue.plan import Caps, Circumstances, plan_rescues
from nodeagent.controller.workloads import read_workload
from nodeagent.fleet.model.attaches import failed_attaches
from nodeagent.fleet.model.nodes import CsiNode
from nodeagent.fleet.model.pods import JOB, REPLICA_SET, STATEFUL_SET, Owner, read_pod
from nodeagent.limits.learning import LearnedLimit
from nodeagent.rules.owners import Owners
from tests.lab.pod_specs import away_from, beside
from tests.lab.workloads import pod_object
from tests.unit.fleets import FULL, NO_ANSWER, NO_ENTRY, NOW, THROTTLED, attachment, fleet, node, pod, selecting

EVICT, TAINT_AND_EVICT = "evict", "taint and evict"
UNENFORCED = {"a": CsiNode({EBS: 256}), "b": CsiNode({EBS: 2})}
IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
POSTGRES, KRUISE = "Cluster.postgresql.cnpg.io", "StatefulSet.apps.kruise.io"


def stuck(claims="z", kind=STATEFUL_SET, ordinal=0, owner_name="db", **fields):
    owner = kind and Owner(kind, owner_name, "uid")
    return pod(f"{claims}-{ordinal}", claims, uid=claims, is_pending=True, owner=owner, created=NOW - 9, **fields)


def asking(**spec):
    """The constraints of that spec, but for its place in the pod count, which these nodes lack."""
    return structs.replace(read_pod(pod_object("shop", "db", ["z"], **spec)).constraints, requests=())


def peer(node_name, **fields):
    return pod(f"peer-{node_name}", "", node_name, labels=(("app", "db"),), **fields)


def sibling(ordinal, kind=STATEFUL_SET, **fields):
    return pod(f"db-{ordinal}", "", "b", uid=f"db{ordinal}", owner=Owner(kind, "db", "uid"), **fields)


def outcomes(
    *pods,
    limit=2,
    learned_limits=None,
    others="",
    other_limit=2,
    attachments=None,
    age=0,
    owner=None,
    evicted=(),
    namespace=NamespacePolicy(),  # noqa: B008
    given=None,
    **fields,
):
    """Node a is full with two volumes. Node b has two slots, and holds `others`."""
    refused = [attachment(each.volumes[0].claim[-1], error=FULL, age=age) for each in pods if each.node == "a"]
    limits = {"a": limit, "b": other_limit}
    nodes = [node(name, limits[name], labels={HOSTNAME_LABEL: name, ZONE_LABEL: "north"}) for name in limits]
    nodes = [
        structs.replace(each, learned_limits={EBS: learned_limits[each.name]})
        if each.name in (learned_limits or ())
        else each
        for each in nodes
    ]
    known = fleet(
        nodes, [pod("old", "xy"), pod("others", others, "b"), *pods], attachments=attachments or refused, **fields
    )
    owner = read_workload({"metadata": {"uid": "uid"}, "spec": {}} | (owner or {}))

    def skip_reason(stuck_pod):
        is_read = stuck_pod.owner.kind in (STATEFUL_SET, REPLICA_SET, JOB)
        return skip_reason_from_owner(stuck_pod, stuck_pod.owner, owner, known.pods_of("uid")) if is_read else None

    leaving = {each: frozenset() for each in evicted}
    circumstances = structs.replace(
        Circumstances(History(), Caps(), lambda _: namespace, skip_reason, leaving), **given or {}
    )
    plan = plan_rescues(known, [failed for failed in failed_attaches(known) if failed.is_stuck], circumstances)
    evictions = [TAINT_AND_EVICT if rescue.needs_taint else EVICT for rescue in plan.rescues]
    return evictions + [skip.reason for _, skip in plan.skipped]


def job(*rules):
    return {"owner": {"spec": {"podFailurePolicy": {"rules": rules}}}}


def failing_on(operator, code):
    return {"action": "FailJob", "onExitCodes": {"operator": operator, "values": [code]}}


def stateful_set(**spec):
    return {"owner": {"spec": {"replicas": 2} | spec, "status": {"currentRevision": "old", "updateRevision": "new"}}}


def written(seconds_ago, **fields):
    time = datetime.fromtimestamp(NOW - seconds_ago, UTC).isoformat()
    return {"managedFields": [{"time": time, "fieldsV1": fields}]}


def history(caps=Caps(), **fields):  # noqa: B008
    return {"given": {"history": History(**fields), "caps": caps}}


def evicted_before(count, seconds_ago, node_name="c"):
    return history(claims={"shop/z": Attempts(count, NOW - seconds_ago, mark_of(node_name))})


def awaited(seconds):
    return history(awaited={"uid": Awaited("shop", STATEFUL_SET, "db", ("gone",), NOW - seconds, NOW - seconds)})


NOT_READY_TO_START = {
    "action": "FailJob",
    "onPodConditions": [{"type": "PodReadyToStartContainers", "status": "False"}],
}
TEMPLATE = {"f:spec": {"f:template": {}}}
NO_ROOM = {"others": "mn", "age": 120}
OWNERS = {
    "a StatefulSet's": ([stuck()], {}, [EVICT]),
    "a ReplicaSet's": ([stuck(kind=REPLICA_SET)], {}, [TAINT_AND_EVICT]),
    "bare": ([stuck(kind=None)], {}, ["NoOwner"]),
    "a DaemonSet's, vouched for": ([stuck(kind="DaemonSet.apps", vouches_for_owner=True)], {}, ["NoOwner"]),
    "an operator's that is known": ([stuck(kind=KRUISE)], {}, [EVICT]),
    "one that loses work": ([stuck(kind="DataUpload.velero.io")], {}, ["NoOwner"]),
    "an unknown one": ([stuck(kind="Db.example.com")], {}, ["NoOwner"]),
    "that an admin lists": ([stuck(kind="Db.example.com")], {"owners": Owners({"db.example.com"})}, [TAINT_AND_EVICT]),
    "that the pod vouches for": ([stuck(kind="Db.example.com", vouches_for_owner=True)], {}, [TAINT_AND_EVICT]),
    "vouching needs an owner": ([stuck(kind=None, vouches_for_owner=True)], {}, ["NoOwner"]),
    "and overrules no guard": ([stuck(kind=JOB, vouches_for_owner=True)], job(), ["JobWouldFail"]),
    "an invalid name": ([stuck(owner_name="a%b"), stuck("w", owner_name="../a?")], {}, ["NoOwner"] * 2),
    "it is gone": ([stuck()], {"owner": {"metadata": {"uid": "another"}}}, ["NoOwner"]),
    "a Job that ignores it": ([stuck(kind=JOB)], job(failing_on("In", 42), IGNORE), [TAINT_AND_EVICT]),
    "a Job that fails first": ([stuck(kind=JOB)], job(failing_on("NotIn", 0), IGNORE), ["JobWouldFail"]),
    "on a condition": ([stuck(kind=JOB)], job(NOT_READY_TO_START, IGNORE), ["JobWouldFail"]),
    "or only later": ([stuck(kind=JOB)], job(IGNORE, NOT_READY_TO_START), [TAINT_AND_EVICT]),
    "in order, after a ready pod": (
        [stuck(ordinal=1, revision="new"), sibling(0, is_ready=True)],
        stateful_set(),
        [EVICT],
    ),
    "after an unready one": ([stuck(ordinal=1, revision="new"), sibling(0)], stateful_set(), ["WouldNotBeReplaced"]),
    "after a missing one": ([stuck(ordinal=1, revision="new")], stateful_set(), ["WouldNotBeReplaced"]),
    "the first of its numbers": ([stuck(ordinal=1, revision="new")], stateful_set(ordinals={"start": 1}), [EVICT]),
    "in parallel": ([stuck(ordinal=1, revision="new")], stateful_set(podManagementPolicy="Parallel"), [EVICT]),
    "an operator's order": ([stuck(kind=KRUISE, ordinal=1), sibling(0, KRUISE)], {}, ["WouldNotBeReplaced"]),
    "scaled down": ([stuck(ordinal=2)], stateful_set(), ["WouldNotBeReplaced"]),
    "OnDelete": ([stuck(revision="old")], stateful_set(updateStrategy={"type": "OnDelete"}), ["WouldUpgrade"]),
    "kept back by a partition": (
        [stuck(revision="old")],
        stateful_set(updateStrategy={"rollingUpdate": {"partition": 1}}),
        [EVICT],
    ),
    "an edit that is not seen yet": ([stuck()], {"owner": {"metadata": {"uid": "uid", "generation": 2}}}, ["Waiting"]),
    "a ReplicaSet that was edited": (
        [stuck(kind=REPLICA_SET)],
        {"owner": {"metadata": {"uid": "uid"} | written(5, **TEMPLATE)}},
        ["WouldUpgrade"],
    ),
    "that cannot create pods": (
        [stuck(kind=REPLICA_SET)],
        {"owner": {"status": {"conditions": [{"type": "ReplicaFailure", "status": "True"}]}}},
        ["WouldNotBeReplaced"],
    ),
    "Pod Security changed since": ([stuck()], {"namespace": NamespacePolicy(False, NOW - 5)}, ["WouldNotBeReplaced"]),
    "or before": ([stuck()], {"namespace": NamespacePolicy(False, NOW - 99)}, [EVICT]),
    "a replacement is awaited": ([stuck()], awaited(119), ["Waiting"]),
    "and does not come": ([stuck()], awaited(120), ["ReplacementMissing"]),
    "since it waits for this pod": ([stuck(kind=POSTGRES)], awaited(120), [EVICT]),
    "all of them go": ([stuck(kind=POSTGRES), stuck("w", POSTGRES)], {}, [EVICT, EVICT]),
    "or none": ([stuck(kind=POSTGRES), stuck("w", POSTGRES)], {"others": "m"}, ["WouldNotBeReplaced"] * 2),
    "nor beside one that is pending": (
        [stuck(kind=POSTGRES), sibling(1, POSTGRES, is_pending=True)],
        {},
        ["WouldNotBeReplaced"],
    ),
}
STATES = {
    "not enforced": ([stuck()], {"csinodes": UNENFORCED}, [TAINT_AND_EVICT]),
    "a started container": ([stuck(has_started=True)], {}, []),
    "terminating": ([stuck(is_terminating=True)], {}, []),
    "attached": ([stuck()], {"attachments": [attachment("z", age=999)]}, []),
    "throttled": ([stuck()], {"attachments": [attachment("z", error=THROTTLED)]}, []),
    "hung above the limit": ([stuck()], {"attachments": [attachment("z", error=NO_ANSWER, age=120)]}, [EVICT]),
    "beside a leftover that stays": (
        [stuck()],
        {"attachments": [attachment("z", error=NO_ANSWER, age=120), attachment("w")]},
        [EVICT],
    ),
    "the attacher's own words": (
        [stuck()],
        {"attachments": [attachment("z", error=NO_ENTRY)], "learned_limits": {"a": LearnedLimit(2)}},
        [EVICT],
    ),
    "opted out": ([stuck(opts_out_of_rescue=True, vouches_for_owner=True)], {}, ["OptedOut"]),
    "its namespace has": ([stuck(vouches_for_owner=True)], {"namespace": NamespacePolicy(True)}, ["OptedOut"]),
    "its namespace is unknown": ([stuck()], {"namespace": None}, ["OptedOut"]),
    "an object has a misfit": ([stuck()], {"gaps": (Gap(Missing.FIELDS, "passed over .spec", "pv/z"),)}, ["Waiting"]),
    "tied": ([stuck(constraints=selecting(**{HOSTNAME_LABEL: "a"}))], {}, ["TiedToNode"]),
    "tied to other pods": (
        [stuck(constraints=asking(affinity=beside("web")))],
        {},
        ["TiedToNode"],
    ),
    "not learned yet": ([stuck()], {"limit": 256}, ["Waiting"]),
    "never learned": ([stuck()], {"limit": 256, "age": 120}, [TAINT_AND_EVICT]),
    "the scheduler does not count a leftover": (
        [stuck()],
        {
            "limit": 3,
            "attachments": [attachment("z", error=FULL, age=120), attachment("w")],
            "scheduler_reads_keys": True,
        },
        [TAINT_AND_EVICT],
    ),
    "behind a detach": (
        [stuck()],
        {"attachments": [attachment("z", error=FULL, age=999), attachment("w", deleted_at=NOW - 119)]},
        ["Waiting"],
    ),
    "that does not end": (
        [stuck()],
        {"attachments": [attachment("z", error=FULL, age=999), attachment("w", deleted_at=NOW - 120)]},
        [EVICT],
    ),
    "a slot has come free": ([stuck()], {"given": {"slot_freed_at": {"a": NOW + 0.5}}}, ["Waiting"]),
    "and it was refused again": ([stuck()], {"given": {"slot_freed_at": {"a": NOW - 1}}}, [EVICT]),
    "or another took the slot": (
        [stuck()],
        {"given": {"slot_freed_at": {"a": NOW + 0.5}}, "learned_limits": {"a": LearnedLimit(2)}},
        [EVICT],
    ),
    "only what a stated maximum cannot hold": (
        list(map(stuck, "abc")),
        {"limit": 4, "learned_limits": {"a": LearnedLimit(4, maximum=4)}},
        [EVICT, "Waiting", "Waiting"],
    ),
    "unless it goes on being refused": (
        [stuck()],
        {"limit": 3, "age": 120, "learned_limits": {"a": LearnedLimit(3, maximum=3)}},
        [EVICT],
    ),
    "or its owner needs all to go": (
        [stuck(kind=POSTGRES), stuck("w", POSTGRES)],
        {"limit": 3, "learned_limits": {"a": LearnedLimit(3, maximum=3)}},
        [EVICT, EVICT],
    ),
    "throttled in a trial": (
        [stuck()],
        {
            "limit": 6,
            "attachments": [attachment("z", error=THROTTLED, age=120)],
            "learned_limits": {"a": LearnedLimit(2, trial=4)},
        },
        [],
    ),
    "only a pod that needs the taint waits for a closed one": (
        [stuck(), stuck("w", KRUISE), stuck("v", "Db.example.com", vouches_for_owner=True)],
        {"other_limit": 3, "given": {"closed_nodes": {"a"}}},
        [EVICT, EVICT, "Waiting"],
    ),
}
ON_TRIAL = {
    "others": "mn",
    "other_limit": 3,
    "learned_limits": {"b": LearnedLimit(2, trial=1)},
    "csinodes": UNENFORCED | {"b": CsiNode({EBS: 3})},
}
LONER = {"constraints": asking(affinity=away_from("db")), "labels": (("app", "db"),)}
RETURNS = {"csinodes": UNENFORCED}
ROOM = {
    "its peer is there": ([stuck(**LONER), peer("b")], RETURNS, ["NoRoom"]),
    "or another replacement will be": ([stuck(**LONER), stuck("w", **LONER)], RETURNS, [TAINT_AND_EVICT, "NoRoom"]),
    "it could preempt the peer": ([stuck(**LONER), peer("b", priority=-1)], RETURNS, ["WouldPreempt"]),
    "a lesser pod is not in its way": (
        [stuck(**LONER), peer("b"), pod("lesser", "", "b", priority=-1)],
        RETURNS,
        ["NoRoom"],
    ),
    "it is not in its own way": (
        [stuck(constraints=asking(affinity=away_from("db", ZONE_LABEL)), labels=(("app", "db"),))],
        RETURNS,
        [TAINT_AND_EVICT],
    ),
    "resource claims make no room sure": ([stuck(constraints=asking(resourceClaims=[{}]))], RETURNS, ["NoRoom"]),
    "none, so it stays to retry": ([stuck()], {"others": "mn", "age": 119}, ["Waiting"]),
    "and then goes to an autoscaler": ([stuck()], NO_ROOM, [EVICT]),
    "unless it could preempt": ([stuck(priority=1)], NO_ROOM, ["WouldPreempt"]),
    "which its policy may forbid": ([stuck(priority=1, may_preempt=False)], NO_ROOM, [EVICT]),
    "or would return": ([stuck()], NO_ROOM | {"csinodes": UNENFORCED}, ["NoRoom"]),
    "a trial closes behind its suspect": (
        [stuck()],
        NO_ROOM | {"limit": 4, "learned_limits": {"a": LearnedLimit(2, trial=1, has_suspect=True)}},
        [TAINT_AND_EVICT],
    ),
    "priority with room": ([stuck(priority=1)], {}, [EVICT]),
    "a trial is no room at first": ([stuck()], ON_TRIAL, ["NoRoom"]),
    "but after two minutes": ([stuck()], ON_TRIAL | {"age": 120}, [TAINT_AND_EVICT]),
    "unless the replacement could preempt for a slot": (
        [stuck(priority=1)],
        ON_TRIAL | {"age": 120, "scheduler_reads_keys": True},
        ["WouldPreempt"],
    ),
    "for one of two": ([stuck(), stuck("w")], {"others": "m", "csinodes": UNENFORCED}, [TAINT_AND_EVICT, "NoRoom"]),
    "it is promised": ([stuck()], {"others": "m", "csinodes": UNENFORCED, "evicted": [stuck("x")]}, ["NoRoom"]),
    "the promise is kept": (
        [stuck()],
        {"others": "m", "csinodes": UNENFORCED, "evicted": [stuck("m")]},
        [TAINT_AND_EVICT],
    ),
    "none, and its claim stays": ([stuck(), pod("bare", "z", is_pending=True)], NO_ROOM, ["NoOwner", "NoRoom"]),
}
CAPS = {
    "five at once": (list(map(stuck, "abcdef")), {"other_limit": 9}, [*[EVICT] * 5, "Capped"]),
    "the fleet's cap": ([stuck()], history(Caps(fleet=1), evictions=(Eviction("c", NOW),)), ["Capped"]),
    "a minute later": ([stuck()], history(Caps(1, 1), evictions=(Eviction("a", NOW - 60),)), [EVICT]),
    "backing off": ([stuck()], evicted_before(3, 479), ["BackingOff"]),
    "back on the same node, with room elsewhere": ([stuck()], evicted_before(9, 30, "a"), [EVICT]),
    "with none": ([stuck()], evicted_before(9, 30, "a") | NO_ROOM, ["BackingOff"]),
    "backed off": ([stuck()], evicted_before(3, 480), [EVICT]),
    "for two hours at most": ([stuck()], evicted_before(999, 7200), [EVICT]),
    "or half a minute, at a tested ceiling": (
        [stuck()],
        evicted_before(3, 30) | {"learned_limits": {"a": LearnedLimit(2, wait=180)}},
        [EVICT],
    ),
}
CASES = OWNERS | STATES | ROOM | CAPS


@pytest.mark.parametrize(("pods", "given", "expected"), CASES.values(), ids=CASES)
def test_the_plan(pods, given, expected):
    assert outcomes(*pods, **given) == expected


@pytest.mark.parametrize(
    ("above_table", "age", "expected"),
    [(1, 120, ["shop/z-0"]), (1, 119, []), (0, 120, []), (-1, 120, [])],
)
def test_a_hung_attach_on_a_node_with_no_agent_is_judged_by_the_table(above_table, age, expected):
    machines = machine_limits(["m5.large"])
    attached = (string.ascii_uppercase + string.digits)[: machines["m5.large"].most + above_table - 1]
    known = fleet(
        [node(name, decisions={}, report_problem="none", machine_type="m5.large") for name in "ab"],
        [pod("old", attached), stuck()],
        agents=False,
        attachments=[attachment("z", error=NO_ANSWER, age=age)],
        csinodes={name: CsiNode({EBS: 39}) for name in "ab"},
        machines=machines,
    )
    circumstances = Circumstances(History(), Caps(), lambda _: NamespacePolicy(), lambda _: None)
    plan = plan_rescues(known, [failed for failed in failed_attaches(known) if failed.is_stuck], circumstances)
    assert [rescue.stuck.pod.key for rescue in plan.rescues] == expected


@pytest.mark.parametrize(
    ("level", "seconds_ago", "changed_at"),
    [("restricted", 5, NOW - 5), ("privileged", 5, 0), ("restricted", 99, 0)],
)
def test_when_a_namespace_changed_its_pod_security(level, seconds_ago, changed_at):
    label = "pod-security.kubernetes.io/enforce"
    created = datetime.fromtimestamp(NOW - 99, UTC).isoformat()
    records = written(seconds_ago, **{"f:metadata": {"f:labels": {f"f:{label}": {}}}})
    metadata = {"creationTimestamp": created, "labels": {label: level}} | records
    assert read_namespace_policy({"metadata": metadata}).pod_security_changed_at == changed_at


def test_a_namespace_whose_mark_is_no_text_opts_out():
    metadata = {"creationTimestamp": "2026-01-01T00:00:00Z", "labels": {RESCUE_MARK: False}}
    assert read_namespace_policy({"metadata": metadata}).opts_out_of_rescue


def after_evicting(evicted):
    given = fleet(pods=[evicted], attachments=[attachment("z", error=FULL)])
    given.snapshot.volumes.pop("n", None)
    stuck_pods = list(failed_attaches(given))
    return History().after(given, stuck_pods), stuck_pods


def test_a_claim_that_takes_no_slot_starts_no_back_off():
    assert after_evicting(stuck("zn"))[0].claims.keys() == {"shop/z"}


@pytest.mark.parametrize(
    ("replacement", "is_awaited", "backs_off"),
    [
        ({"created": NOW - 9}, True, True),
        ({"created": NOW}, False, True),
        ({"created": NOW, "has_started": True}, False, False),
    ],
    ids=["none has come", "it has come", "it has started"],
)
def test_the_history_follows_the_replacement(replacement, is_awaited, backs_off):
    later = after_evicting(stuck())[0].as_of(fleet(pods=[structs.replace(stuck(), **replacement)]))
    assert (bool(later.awaited), bool(later.claims), len(later.evictions)) == (is_awaited, backs_off, 1)


def test_an_eviction_that_did_not_happen_is_taken_back():
    recorded, stuck_pods = after_evicting(stuck())
    assert recorded.without(stuck_pods) == History()


def test_times_in_the_future_count_as_now():
    def at(time):
        return History(
            1, {"shop/z": Attempts(1, time)}, (Eviction("a", time),), {"u": Awaited("", "", "", ("gone",), time, time)}
        )

    assert at(NOW + 9999).as_of(fleet()) == at(NOW)


@pytest.mark.parametrize(
    "text",
    ["{", "[]", '{"claims": {"shop/z": {"count": "many"}}}', '{"other":' + "[" * 100_000],
    ids=["not JSON", "no object", "a wrong type", "deep"],
)
def test_a_corrupt_history_is_started_afresh(text, caplog):
    api = SimpleNamespace(find=lambda _: {"data": {"rescues.json": text}})
    assert HistoryStore(api, "volume-limits").load() == History()
    assert "unreadable" in caplog.text
