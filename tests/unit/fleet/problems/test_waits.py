"""Why a pod waits for a volume: the states that the tests on real controllers do not make, and the edges of time."""

import re
import shlex
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.names import EBS, GCE, HOSTNAME_LABEL
from nodeagent.controller.blocked_pods import MOST_AT_ONCE, PodEvents, message_for
from nodeagent.fleet.model.attaches import failed_attaches
from nodeagent.fleet.model.constraints import Constraints
from nodeagent.fleet.model.nodes import CsiDriverSpec, CsiNode
from nodeagent.fleet.model.pods import JOB, REPLICA_SET, STATEFUL_SET, Owner, Pod, Startup
from nodeagent.fleet.model.selectors import Taint, Toleration
from nodeagent.fleet.model.snapshot import ReportedEvent
from nodeagent.fleet.model.storage import Claim, PodVolume, StorageClass
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Access, PersistentVolume, Volume
from nodeagent.fleet.model.workloads import read_deployment
from nodeagent.fleet.problems.volumes import volume_problems
from nodeagent.fleet.problems.waits.dead import OUT_OF_SERVICE
from nodeagent.fleet.problems.waits.diagnosis import Waits
from nodeagent.kube.api import ApiError
from nodeagent.limits.volumes import ListedHandles
from nodeagent.rules.attach_errors import Refusals, cause_in
from tests.lab.attacher import TIMED_OUT
from tests.lab.workloads import pod_object
from tests.unit.fleets import FULL, NO_ANSWER, NO_ENTRY, NOW, THROTTLED, attachment, fleet, node, pod

X = frozenset("x")
HAS_IT, ASKS_FOR_IT, DONE_WITH_IT = ListedHandles(X, X), ListedHandles(in_use=X), ListedHandles(attached=X)
UNREACHABLE = Taint("node.kubernetes.io/unreachable", "", "NoExecute")
DB, WEB = Owner(STATEFUL_SET, "db", "db"), Owner(REPLICA_SET, "web", "web")
STEP, IN_USE = Owner("Workflow.argoproj.io", "step", "step"), "VolumeInUse"
ONE_POD_ONLY = "1 node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode"
PROBLEM, WARNING, ENDS, STAYS = False, True, True, False


def pods_that_wait(given):
    return Waits(given).reported()


def old_node(listed=HAS_IT, **fields):
    return node("b", 9, listed={EBS: listed}, **fields)


def dead(for_seconds=600, taints=(UNREACHABLE,), **fields):
    since = {"unready_since": NOW - for_seconds, "evicting_since": NOW - for_seconds}
    return old_node(taints=taints, **{"is_unready": True, "is_silent": True} | since | fields)


def old_pod(owner=DB, deleted=None, grace=30, tolerates=300, **fields):
    """`deleted` is so many seconds ago."""
    if deleted is not None:
        fields |= {"is_terminating": True, "deleted_at": NOW - deleted, "grace_ends_at": NOW - deleted + grace}
    toleration = Toleration(UNREACHABLE.key, None, "NoExecute", seconds=tolerates)
    running = {"has_started": True, "has_running_container": True, "constraints": Constraints((), (toleration,))}
    return pod("old", "x", "b", owner=owner, **running | fields)


def state(other=None, holder=None, on_b=None, own=None, waited=120, new=None, access=Access.ONE_NODE, **fields):
    """The pod `new` waits on the node a for the volume x, which b may have. With `new=False` no pod waits."""
    mine = {"node_name": "a", "owner": DB, "created": NOW - waited, "uid": "new"} | (new or {})
    pods = [] if new is False else [pod("new", "x", is_pending=True, **mine)]
    nodes = [node("a", fields.pop("limit", 9), listed={EBS: fields.pop("listed", ASKS_FOR_IT)}), *filter(None, [other])]
    on_b = attachment("x", "b", age=9000, **on_b or {}) if other or on_b is not None else None
    given = fleet(nodes, [*pods, *filter(None, [holder])], attachments=filter(None, [on_b, own])).snapshot
    volumes = {"x": PersistentVolume(Volume(EBS, "x"), False, None, "shop", access=access)}
    return Fleet(replace(given, **{"volumes": volumes} | fields))


def mine(error=NO_ANSWER, age=120, **fields):
    return attachment("x", error=error, age=age, **fields)


def with_events(*reasons, new=None, message="bad superblock"):
    events = {"new": [ReportedEvent("new", reason, message) for reason in reasons]}
    return state(own=mine(None), listed=HAS_IT, events=events, new=new)


def unprovisioned(*events, waits_for_a_node=True, selected="a", **options):
    claims = {"claims": {"shop/x": Claim("", "late", frozenset())}, "selected_nodes": {"shop/x": selected}}
    classes = {"late": StorageClass(EBS, False, "", waits_for_a_node=waits_for_a_node)}
    options = {"new": {"node_name": None}} | options
    return state(classes=classes, events={"shop/x": events}, **claims, **options)


def told(reason, message="", age=0):
    return ReportedEvent("shop/x", reason, message, reason.endswith("Failed"), NOW - age, NOW)


NO_ENTRIES = {"csinodes": {"a": CsiNode({})}}
NO_ATTACH = {"csidrivers": {EBS: CsiDriverSpec(False, False)}}
NEVER_STARTED = {"has_started": False, "has_running_container": False, "is_pending": True}
UNKNOWN = "WaitUnexplained"
ONCE_REFUSED = {"events": {"new": [ReportedEvent("new", "FailedScheduling", ONE_POD_ONLY)]}}
FOR_CPU = {"node_name": None, "startup": Startup("0/1 nodes are available: 1 Insufficient cpu")}
BY_POD, BY_DEAD, DELAYED = "VolumeHeldByPod", "VolumeHeldByDeadNode", "VolumeDelayed"
# Each: the state, and then the kind, whether it only warns, whether it ends by itself, and words of its message.
CASES = {
    "a bare pod has it": (state(old_node(), old_pod(None)), BY_POD, PROBLEM, STAYS, "delete pod -n shop old"),
    "a pod that does not last": (
        state(old_node(), old_pod(STEP)),
        BY_POD,
        PROBLEM,
        STAYS,
        "Or stop the other workload",
    ),
    "a StatefulSet's pod stops late": (state(old_node(), old_pod(deleted=119), new=False),),
    "or never": (state(old_node(), old_pod(deleted=120), new=False), BY_POD, PROBLEM, STAYS, "no replacement"),
    "only a finalizer keeps it": (state(old_node(DONE_WITH_IT), old_pod(deleted=900), new=False),),
    "a slow detach has timed out": (
        state(old_node(), on_b={"deleted_at": NOW - 16, "detach_error": TIMED_OUT[1]}, own=mine(IN_USE, 1), waited=17),
    ),
    "and has ended, before the next retry": (state(own=mine(IN_USE, 6), waited=22),),
    "a machine that Kubernetes does not know": (
        state(own=mine(IN_USE, 6), waited=6),
        *("AttachFailing", PROBLEM, STAYS, "cloud's console"),
    ),
    "a slow attach has timed out": (state(own=mine(TIMED_OUT[1], 119), waited=119),),
    "again and again": (state(own=mine(TIMED_OUT[1])), "AttachFailing", PROBLEM, STAYS, "DeadlineExceeded"),
    "held, and refused too": (state(on_b={}, own=mine(FULL)), "AttachmentOrphaned", PROBLEM, STAYS, FULL),
    "the volume has left the dead node": (
        state(dead(listed=ASKS_FOR_IT), old_pod(WEB, deleted=900), new=False, attachments={}),
    ),
    "no Event tells of provisioning": (unprovisioned(), "ClaimUnbound", PROBLEM, STAYS, "no provisioner"),
    "a live holder, for a moment": (state(old_node(), old_pod(), waited=9),),
    "and for longer": (state(old_node(), old_pod(), waited=10), BY_POD, PROBLEM, STAYS, "scale statefulset db"),
    "a Job's": (state(old_node(), old_pod(Owner(JOB, "j", "j"))), BY_POD, PROBLEM, ENDS, "has finished"),
    "a bare pod waits": (state(old_node(), old_pod(), new={"owner": None}), BY_POD, PROBLEM, STAYS, "recreate it on b"),
    "no label tells the holder": (state(old_node(), old_pod(WEB)), BY_POD, PROBLEM, STAYS, f'"{HOSTNAME_LABEL}":"b"'),
    "a volume for many nodes": (state(old_node(), old_pod(), own=mine(age=5), waited=5, access=Access.MANY_NODES),),
    "which the cloud does not share": (
        state(old_node(), old_pod(), own=mine(IN_USE), access=Access.MANY_NODES),
        *("AttachFailing", PROBLEM, STAYS, "access modes allow many"),
    ),
    "a volume that needs no attach": (state(old_node(), old_pod(), **NO_ATTACH), UNKNOWN, PROBLEM, STAYS, "no error"),
    "a shutdown": (state(old_node(), old_pod(deleted=119, grace=600), waited=119),),
    "a long shutdown": (
        state(old_node(), old_pod(deleted=120, grace=600)),
        BY_POD,
        PROBLEM,
        ENDS,
        "by about 13:54 UTC",
    ),
    "a wait for a node is none for the volume": (state(old_node(), waited=900, new={"bound_at": NOW - 119}),),
    "unless a volume had kept it from a node": (
        state(old_node(), waited=900, new={"bound_at": NOW - 5}, access=Access.ONE_POD, **ONCE_REFUSED),
        *(DELAYED, PROBLEM, ENDS, "just got the node"),
    ),
    "also before its node asks for it": (
        state(listed=ListedHandles(), waited=900, new={"bound_at": NOW - 5}, access=Access.ONE_POD, **ONCE_REFUSED),
        *(DELAYED, PROBLEM, ENDS, "just got the node"),
    ),
    "as when a failed attach elsewhere holds up the next": (
        state(
            old_node(ListedHandles()),
            on_b={"error": THROTTLED},
            listed=ListedHandles(),
            waited=900,
            new={"bound_at": NOW - 5},
            access=Access.ONE_POD,
            **ONCE_REFUSED,
        ),
        *(DELAYED, PROBLEM, ENDS, "just got the node"),
    ),
    "or before the scheduler tries again": (
        state(old_node(), new={"node_name": None, "startup": Startup(ONE_POD_ONLY)}, access=Access.ONE_POD),
        *(UNKNOWN, PROBLEM, STAYS, "tries again"),
    ),
    "which it has, if it now names another cause": (state(old_node(), new=FOR_CPU, access=Access.ONE_POD),),
    "a stopped pod whose volume stays mounted": (
        state(old_node(), old_pod(WEB, deleted=120, has_running_container=False)),
        *("UnmountStuck", PROBLEM, STAYS, "Do not force"),
    ),
    "a detach has just begun": (state(old_node(), on_b={"deleted_at": NOW - 119}), DELAYED, PROBLEM, ENDS, "detached"),
    "it has no answer": (
        state(old_node(), on_b={"deleted_at": NOW - 120}, own=mine(IN_USE, 0)),
        *("DetachFailing", PROBLEM, STAYS, "no answer since"),
    ),
    "no detach begins": (state(old_node(DONE_WITH_IT)), "AttacherDown", PROBLEM, STAYS, "kube-controller-manager"),
    "a dead node's eviction is due": (
        state(dead(60), old_pod(), new=False),
        BY_DEAD,
        WARNING,
        STAYS,
        "about 13:50 UTC",
    ),
    "it is overdue": (state(dead(420), old_pod(), new=False), BY_DEAD, PROBLEM, STAYS, "eviction"),
    "the taint is yet to come": (state(dead(119, ()), old_pod(), new=False), BY_DEAD, WARNING, STAYS, "no NoExecute"),
    "much of its zone is down": (state(dead(120, ()), old_pod(), new=False), BY_DEAD, PROBLEM, STAYS, "no NoExecute"),
    "a DaemonSet's pod goes nowhere": (state(dead(), old_pod(Owner("DaemonSet.apps", "d", "d")), new=False),),
    "nor is a shared volume held": (state(dead(), old_pod(deleted=300), new=False, access=Access.MANY_NODES),),
    "a live kubelet may finish the move": (state(dead(is_silent=False), old_pod(deleted=20), waited=20),),
    "it does not": (state(dead(is_silent=False), old_pod(deleted=120)), BY_DEAD, PROBLEM, STAYS, "may well run"),
    "a pod that never started": (
        state(dead(), old_pod(WEB, deleted=60, **NEVER_STARTED), new={"owner": WEB}),
        *(BY_DEAD, PROBLEM, ENDS, "at about 13:51 UTC"),
    ),
    "force-deleted": (state(dead()), BY_DEAD, PROBLEM, ENDS, "at about 13:50 UTC"),
    "at a time that no object has": (state(dead(), waited=9000, new={"owner": WEB}), BY_DEAD, PROBLEM, ENDS, "six min"),
    "long ago": (state(dead(), waited=720), BY_DEAD, PROBLEM, STAYS, "may be switched off"),
    "out of service": (state(dead(taints=(OUT_OF_SERVICE,))), BY_DEAD, PROBLEM, ENDS, "Wait. If"),
    "with NoSchedule": (
        state(dead(taints=(replace(OUT_OF_SERVICE, effect="NoSchedule"),)), old_pod(), new=False),
        *(BY_DEAD, PROBLEM, STAYS, "kubectl taint node b"),
    ),
    "its claim was deleted meanwhile": (
        state(dead(), old_pod(deleted=300), new={"node_name": None}, deleted_claims={"shop/x": ()}),
        *(BY_DEAD, PROBLEM, STAYS, "stays Terminating"),
    ),
    "a deleted node still has its pod": (
        state(None, old_pod(), {}),
        "AttachmentOrphaned",
        PROBLEM,
        ENDS,
        "pod has gone",
    ),
    "its attachment is a stray": (state(on_b={}, own=mine(IN_USE)), "AttachmentOrphaned", PROBLEM, STAYS, "ignores"),
    "an attach has just begun": (state(own=mine(age=119)), DELAYED, PROBLEM, ENDS, "being attached"),
    "it hangs": (state(own=mine()), "AttachFailing", PROBLEM, STAYS, "no answer"),
    "no attacher, for a moment": (
        state(own=mine(age=9, has_finalizer=False)),
        DELAYED,
        PROBLEM,
        ENDS,
        "being attached",
    ),
    "no attacher": (state(own=mine(has_finalizer=False)), "AttacherDown", PROBLEM, STAYS, "csi-attacher"),
    "attached, and not yet listed": (
        state(own=mine(None, attached_at=NOW - 149)),
        DELAYED,
        PROBLEM,
        ENDS,
        "not noticed",
    ),
    "its node was dead meanwhile": (
        state(own=mine(None, attached_at=NOW), listed=ListedHandles()),
        *(DELAYED, PROBLEM, ENDS, "not noticed"),
    ),
    "or still is": (
        state(dead(listed=ListedHandles()), new={"node_name": "b"}, attachments={}),
        DELAYED,
        PROBLEM,
        ENDS,
        "not ready",
    ),
    "never listed": (state(own=mine(None, attached_at=NOW - 150)), "AttacherDown", PROBLEM, STAYS, "does not list"),
    "attachments may not be read": (
        state(gaps=(Gap(Missing.ATTACHMENTS, "forbidden"),)),
        UNKNOWN,
        PROBLEM,
        STAYS,
        "does not start",
    ),
    "a new node's driver": (state(waited=119, **NO_ENTRIES),),
    "a failed mount": (with_events("Pulled", "FailedMount"), "MountFailing", PROBLEM, STAYS, "bad superblock"),
    "a change of ownership that later starts skip already": (
        with_events("VolumePermissionChangeInProgress", message="Setting volume ownership for"),
        *("MountFailing", PROBLEM, ENDS, "Its fsGroupChangePolicy is OnRootMismatch"),
    ),
    "a failed mount that has passed": (with_events("FailedMount", "Pulling"),),
    "as the pod's status shows": (with_events("FailedMount", new={"is_past_its_mounts": True}),),
    "provisioning has just begun": (unprovisioned(told("Provisioning", age=119)),),
    "after a long wait for space": (
        unprovisioned(
            told("Provisioning", age=119), new={"node_name": None, "startup": Startup("not enough free storage")}
        ),
        *(DELAYED, PROBLEM, ENDS, "being provisioned for a"),
    ),
    "it does not end": (unprovisioned(told("Provisioning", age=120)), "ClaimUnbound", PROBLEM, STAYS, "no provisioner"),
    "csi-digitalocean 128": (
        unprovisioned(
            told("ProvisioningFailed", "volume limit (7) has been reached. Please contact support."), selected=None
        ),
        *("ClaimUnbound", PROBLEM, STAYS, "Another node will not help"),
    ),
    "the pod lacks a node for another cause": (unprovisioned(selected=None, new=FOR_CPU),),
    "the chosen node is gone": (unprovisioned(selected="z"), "ClaimUnbound", PROBLEM, STAYS, "selected-node-"),
    "no scheduler will choose": (unprovisioned(selected=None, new={}), "ClaimUnbound", PROBLEM, STAYS, "nodeName"),
    "a gated pod": (unprovisioned(waits_for_a_node=False, new={"node_name": None, "is_gated": True}),),
}


def test_a_pod_that_waits_on_a_dead_node_is_named_beside_the_one_that_waits_for_it():
    waiting = old_pod(WEB, created=NOW - 900, **NEVER_STARTED)
    given = state(dead(), waiting, new={"node_name": None, "owner": WEB}, access=Access.ONE_POD, attachments={})
    assert {pod.key for pod, _ in pods_that_wait(given)} == {"shop/old", "shop/new"}


@pytest.mark.parametrize("claims", ["wx", "xw"])
def test_of_two_waits_that_end_the_one_with_a_cause_is_named(claims):
    nodes = [node("a", 9, listed={EBS: ListedHandles(in_use=frozenset("wx"))}), old_node()]
    new = pod("new", claims, is_pending=True, owner=DB, created=NOW - 120)
    attachments = [attachment("w", error=NO_ANSWER, age=5)]
    ((_, wait),) = pods_that_wait(fleet(nodes, [new, old_pod(deleted=120, grace=600)], attachments=attachments))
    assert (wait.kind, wait.only_warns, wait.ends_by_itself) == (BY_POD, PROBLEM, ENDS)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_what_is_said_of_the_wait(case):
    given, *expected = case
    found = [each for each in volume_problems(given) if each.subject.startswith("pod/")]
    words = expected.pop() if expected else ""
    assert [[each.kind, each.is_warning, each.ends_by_itself] for each in found] == [expected][: len(expected)]
    assert all(words in each.message for each in found), found[0].message


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_remedy_lists_the_commands_that_it_quotes(case):
    for problem in volume_problems(case[0]):
        assert list(problem.remedy.commands) == re.findall(r"`(kubectl [^`]*)`", problem.message)


@pytest.mark.parametrize("given", [case[0] for case in CASES.values()], ids=CASES)
def test_nothing_is_forced_off_a_ready_node_and_the_cost_comes_first(given):
    holder = given.snapshot.nodes.get("b")
    is_mounted = holder and not holder.is_unready and holder.lists_as_in_use(Volume(EBS, "x"))
    for problem in volume_problems(given):
        if force := re.search("kubectl taint|delete (the )?volumeattachment", problem.message, re.IGNORECASE):
            assert not is_mounted
            assert "loses data" in problem.message[: force.start()]


OVERFULL = {"limit": 0, "waited": 600}
NOT_FULL = {
    "a failing detach": state(old_node(), on_b={"deleted_at": 1, "detach_error": "busy"}, own=mine("odd"), **OVERFULL),
    "even if the cloud says full": state(old_node(), on_b={"deleted_at": 1}, own=mine(FULL), **OVERFULL),
    "a failing detach from the same node": state(own=mine(FULL, deleted_at=NOW, detach_error="busy"), **OVERFULL),
    "a stray attachment": state(old_node(ListedHandles()), own=mine("odd"), **OVERFULL),
    "a node that is gone": state(on_b={}, own=mine(), **OVERFULL),
    "no attacher": state(own=mine(has_finalizer=False), **OVERFULL),
    "no driver": state(own=mine(NO_ENTRY), **OVERFULL, **NO_ENTRIES),
    "throttling": state(own=mine(THROTTLED), **OVERFULL),
    "another zone": state(own=mine("InvalidVolume.ZoneMismatch"), **OVERFULL),
}


@pytest.mark.parametrize("given", NOT_FULL.values(), ids=NOT_FULL)
def test_rescue_takes_none_of_these_for_a_full_node(given):
    assert [each.is_stuck for each in failed_attaches(state(own=mine("odd"), **OVERFULL))] == [True]
    assert [each for each in failed_attaches(given) if each.is_stuck] == []
    assert [wait.only_warns for _, wait in pods_that_wait(given)] == [False]


@pytest.mark.parametrize(
    ("driver", "message", "cause"),
    [
        (EBS, "api error RequestLimitExceeded: Request limit exceeded.", "throttled"),
        (GCE, "Error 403: Quota exceeded for quota metric 'Queries', rateLimitExceeded", "throttled"),
        ("disk.csi.azure.com", "TooManyRequests", "throttled"),
        ("blockvolume.csi.oraclecloud.com", "rate limited(write) for operation", "throttled"),
        (GCE, "failed (QUOTA_EXCEEDED)", "accountQuota"),
        ("dobs.csi.digitalocean.com", "volume limit (7) has been reached", "accountQuota"),
        ("disks.example", "the node's volume limit has been reached", "other"),
        (EBS, "InvalidVolume.ZoneMismatch", "wrongZone"),
        ("disk.csi.azure.com", "cannot be attached to the VM because it is not in zone '1'", "wrongZone"),
        (GCE, "[pd-standard, n4-standard-2] features are not compatible for creating instance", "wrongDiskType"),
        (GCE, "'pd-standard' is not a compatible disk type with the machine type 'c3-highcpu-4'", "wrongDiskType"),
        (GCE, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", "attachedElsewhere"),
        ("csi.hetzner.cloud", "volume is attached", "attachedElsewhere"),
        ("linodebs.csi.linode.com", "volume 1 is already attached to linode 2", "attachedElsewhere"),
        ("disks.example", "it is attached to another node", "attachedElsewhere"),
        (EBS, "stuck in attaching state for longer than 1m30s", "hung"),
        ("csi.hetzner.cloud", "client rate limiter Wait returned an error", "other"),
        ("csi.hetzner.cloud", "server is locked", "other"),
    ],
)
def test_the_cause_of_a_failed_attach_and_that_nothing_is_learned_from_it(driver, message, cause):
    assert cause_in(driver, message) == cause
    is_full = Refusals().read(driver, f"rpc error: code = ResourceExhausted desc = {message}", 8) is not None
    assert is_full == (driver == "disks.example" and cause == "other")


@pytest.mark.parametrize(
    ("spec", "template", "options", "hangs"),
    [
        ({}, {}, {}, True),
        ({"replicas": 4}, {}, {}, True),
        ({"replicas": 0}, {}, {}, False),
        ({"strategy": {"type": "Recreate"}}, {}, {}, False),
        ({"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": "99%"}}}, {}, {}, True),
        ({"strategy": {"rollingUpdate": {"maxUnavailable": "100%"}}}, {}, {}, False),
        ({"strategy": {"rollingUpdate": {"maxSurge": 0}}}, {}, {}, False),
        ({"strategy": {"rollingUpdate": {"maxSurge": "0%", "maxUnavailable": 1}}, "replicas": 2}, {}, {}, True),
        ({}, {}, {"access": Access.MANY_NODES}, False),
        ({}, {}, NO_ATTACH, False),
        ({}, {}, NO_ATTACH | {"access": Access.ONE_POD}, True),
        ({}, {"nodeSelector": {HOSTNAME_LABEL: "a"}}, {}, False),
        ({}, {"nodeName": "a"}, {"access": Access.ONE_POD}, True),
        ({}, {"nodeSelector": {"pool": "db"}}, {}, True),
    ],
)
def test_which_rollouts_will_hang(spec, template, options, hangs):
    item = {
        "metadata": {"namespace": "shop", "name": "web"},
        "spec": spec | {"template": pod_object("", "", "x", **template)},
    }
    given = state(waited=0, deployments={"shop/web": read_deployment(item)}, **options)
    assert [each.kind for each in volume_problems(given)] == ["RolloutWillHang"] * hangs


def test_an_odd_name_is_quoted_or_gets_no_command():
    odd = "a; touch $(b) 'c'"
    (problem,) = volume_problems(state(old_node(), old_pod(WEB, labels=((odd, odd),)), new={"owner": DB}))
    assert shlex.split(re.findall("`(.*?)`", problem.message)[0])[:4] == ["kubectl", "patch", "statefulset", "db"]
    assert len(shlex.split(re.findall("`(.*?)`", problem.message)[0])) == 8
    owner = Owner(REPLICA_SET, odd, "odd")
    (problem,) = volume_problems(state(old_node(), old_pod(owner), new={"owner": owner}))
    assert "kubectl" not in problem.message


@pytest.mark.parametrize("other", [old_node(), dead()], ids=["ready", "dead"])
def test_an_event_names_no_pod_of_another_namespace(other):
    tolerant = Constraints((), (Toleration("", None, ""),))
    foreign = Pod("bank/secret", "b", (PodVolume("shop/x"),), has_started=True, constraints=tolerant)
    waits = {each.key: (each, wait) for each, wait in pods_that_wait(state(other, foreign))}
    _, wait = waits["shop/new"]
    assert (wait.held_by.pod, "secret" in wait.message) == ("bank/secret", True)
    message = message_for(*waits["shop/new"])
    assert ("secret" in message, "bank" in message, "pod of another namespace" in message) == (False, False, True)


def test_a_namespace_that_takes_no_events_does_not_starve_the_others(monkeypatch):
    now, told = [0], []
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def create(path, _event):
        if "/doomed/" in path:
            raise ApiError(403, "the namespace is being terminated")
        told.append(path)

    ((waiting, wait),) = pods_that_wait(state(dead()))
    doomed = [(Pod(f"doomed/{number}", "a", (), uid=str(number)), wait) for number in range(2 * MOST_AT_ONCE)]
    events = PodEvents(SimpleNamespace(create=create))
    for now[0] in range(0, 2 * MOST_AT_ONCE, 5):
        events.record([*doomed, (waiting, wait)])
    assert told == ["/api/v1/namespaces/shop/events"]
