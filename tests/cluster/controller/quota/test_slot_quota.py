"""Slot quota, with two replicas of the controller."""

import json
import time

import pytest

from nodeagent.base.names import EBS, volume_keys
from nodeagent.controller.cache import Cache
from nodeagent.controller.quota.gate import Account, LedgerStore
from nodeagent.controller.quota.objects import QuotaObjects
from nodeagent.kube.api import in_namespace
from nodeagent.quota.slots import SLOT_PREFIX, read_use
from nodeagent.quota.verdicts import PodAdmission
from tests.lab.chart import NAMESPACE, path_of
from tests.lab.lab import denial
from tests.lab.quota import EXCEEDED, SLOTS, Team, create_all, scope, storage_class, unbound_claims
from tests.lab.waiting import wait_for
from tests.lab.webhook import add_webhook
from tests.lab.workloads import CLAIM_SPEC, pod_object

GOLD = "gold.volumeattributesclass.storage.k8s.io/persistentvolumeclaims"
WITH_CPU = {"containers": [{"name": "main", "image": "none", "resources": {"requests": {"cpu": "1m"}}}]}


@pytest.fixture
def team(quota_lab):
    return Team(quota_lab)


def priority_class(lab):
    return lab.create("scheduling.k8s.io/v1", "PriorityClass", {"name": lab.unique("high")}, value=10)


@pytest.mark.parametrize(
    ("delay", "gap"),
    [
        pytest.param(None, 0, id="burst"),
        pytest.param(1, 0.02, id="staggered behind a slow webhook", marks=pytest.mark.slow),
    ],
)
def test_exactly_20_of_200_pods_get_in(team, delay, gap):
    team.set_quota({SLOTS: 20, "pods": 1000})
    if delay:
        add_webhook(team.lab, team, delay)
    refusals = create_all(team, unbound_claims(team, 200), gap)
    assert [text for text in refusals if EXCEEDED not in text] == []
    assert len(team.pods()) == 20
    wait_for(team.used, "20")


def test_with_a_replica_killed_midway_never_more_than_20_get_in(team):
    team.set_quota({SLOTS: 20})
    claims = unbound_claims(team, 200)
    create_all(team, claims, 0.005, midway=team.lab.controller.leader().kill)
    assert len(team.pods()) <= 20

    def fill():  # The dead replica may have reserved for pods that it never answered.
        team.denial([claims.pop()])
        return len(team.pods())

    wait_for(fill, 20, interval=0.3)
    assert EXCEEDED in team.denial([claims.pop()])
    wait_for(team.used, "20")


@pytest.mark.slow
def test_200_pods_that_share_10_claims_all_get_in(team):
    team.set_quota({SLOTS: 20})
    assert create_all(team, unbound_claims(team, 10) * 20) == []
    wait_for(team.used, "10")


def test_no_valid_create_fails_with_a_conflict_while_native_admission_writes_the_same_quota(team):
    team.set_quota({SLOTS: 500, "pods": 1000})
    claims = [*unbound_claims(team, 197), "%NAME%", "../x", "a b"]
    assert create_all(team, claims[::-1], gap=0.01) == []
    wait_for(team.used, "200")


def test_used_and_the_denial_read_like_native_ones_and_ended_pods_free_their_slots(team):
    team.set_quota({SLOTS: 2})
    first, second, third = team.claim(), team.claim(), team.claim()
    assert team.denial([first, second], name="both") is None
    wait_for(team.used, "2")
    described = team.lab.plane.kubectl("describe", "quota", f"--namespace={team.namespace}").stdout
    assert described.split()[-3:] == [SLOTS, "2", "2"]
    native = f"exceeded quota: slots, requested: {SLOTS}=1, used: {SLOTS}=2, limited: {SLOTS}=2"
    wait_for(lambda: team.denial([first, third]).endswith(native))
    uncharged = [team.claim("other.example"), team.claim(source={"nfs": {"server": "x", "path": "/"}})]
    assert team.denial([*uncharged, {"csi": {"driver": EBS}}]) is None

    team.lab.api.patch(f"{team.pods_path}/both/status", {"status": {"phase": "Succeeded"}})
    wait_for(team.used, "0")
    wait_for(lambda: team.denial([first, third]), None)


def test_a_dry_run_reserves_nothing_and_a_pod_refused_later_gives_its_slot_back(team):
    team.set_quota({SLOTS: 1})
    native = team.set_quota({"pods": 0}, name="native", scopes=["BestEffort"])
    first, second = team.claim(), team.claim()
    assert [team.denial([claim], dry_run=True, **WITH_CPU) for claim in (first, second)] == [None, None]
    assert "exceeded quota: native" in team.denial([first], name="ghost")
    assert team.denial([second]).endswith("used includes pending reservations for ghost")
    team.lab.delete(native)
    wait_for(lambda: team.denial([second]), None, interval=0.3)


def test_hashed_and_in_tree_keys(team):
    driver = "a-driver-with-a-name-of-more-than-forty-characters.example"
    hashed, in_tree = (f"volumelimits.io/{key}" for key in (volume_keys(driver)[0], "attachable-volumes-aws-ebs"))
    team.set_quota({hashed: 1, in_tree: 1})
    assert team.denial([team.claim(driver), {"awsElasticBlockStore": {"volumeID": "vol-1"}}]) is None
    assert f"{hashed}=1" in team.denial([team.claim(driver)])
    assert f"{in_tree}=1" in team.denial([team.claim(EBS)])
    assert f"{in_tree}=1" in team.denial([{"awsElasticBlockStore": {"volumeID": "vol-2"}}])


def test_a_claim_that_comes_after_its_pod_is_charged_everywhere_until_it_resolves(team):
    other = "volumelimits.io/attachable-volumes-csi-other.example"
    team.set_quota({SLOTS: 1, other: 1})
    assert team.denial(["late"]) is None
    assert f"{other}=1" in team.denial([team.claim("other.example")])
    wait_for(lambda: (team.used(), team.used(other)), ("1", "1"))
    team.claim_denial("late", storageClassName=storage_class(team.lab))
    wait_for(lambda: (team.used(), team.used(other)), ("1", "0"))

    path = in_namespace(team.namespace, "persistentvolumeclaims", "late")
    team.lab.api.patch(path, {"spec": {"volumeName": team.volume()}})
    assert team.denial(["late"]) is None


@pytest.mark.parametrize("prefix", ["storageclass.kubernetes.io", "storageclass.beta.kubernetes.io"])
def test_an_ephemeral_volume_is_charged_by_its_template_or_the_default_class(team, prefix):
    def ephemeral(**spec):
        return {"ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC | spec}}}

    elsewhere = storage_class(team.lab, "other.example")
    storage_class(team.lab, annotations={f"{prefix}/is-default-class": "true"})
    team.set_quota({SLOTS: 1, f"{SLOT_PREFIX}csi-third.example": 0})
    assert team.denial([ephemeral(), ephemeral(storageClassName=elsewhere)]) is None
    assert EXCEEDED in team.denial([ephemeral()])


def test_only_pods_with_volumes_under_a_slot_quota_need_the_controller(quota_lab, team):
    quota, without, late = team.set_quota({SLOTS: 5}), Team(quota_lab), Team(quota_lab)
    assert (team.is_labelled(), without.is_labelled()) == (True, False)
    quota_lab.controller.kill()
    assert "failed calling webhook" in team.denial([team.claim()])
    assert team.denial([{"emptyDir": {}}]) is None
    assert without.denial([without.claim()]) is None
    late.create_quota({SLOTS: 5, "pods": 5}, **scope("PriorityClass", "In", "absent"))  # The checks fail open.
    wait_for(lambda: late.used("pods"), "0")
    assert late.used() is None

    quota_lab.controller.start(2)
    wait_for(late.used, "0")
    quota_lab.delete(quota)
    wait_for(team.is_labelled, False)


def test_used_stays_away_while_the_webhook_is_not_called(quota_lab, team):
    (webhooks,) = (item for item in quota_lab.controller.items if item["kind"] == "ValidatingWebhookConfiguration")
    witness = Team(quota_lab)
    witness.set_quota({SLOTS: 0})
    quota_lab.delete(webhooks)
    try:
        wait_for(lambda: witness.denial(["any"], dry_run=True), None)
        team.create_quota({SLOTS: 1})
        replicas = quota_lab.controller.replicas
        wait_for(lambda: any(f"{team.namespace}: the quota is not enforced yet" in r.log for r in replicas))
        assert team.used() is None
        assert "not enforced" in quota_lab.cli("quota").stdout
    finally:
        quota_lab.api.create(path_of(webhooks), webhooks)
    wait_for(team.used, "0")


def test_a_replica_whose_copy_is_behind_still_counts_every_pod(team):
    team.set_quota({SLOTS: 3})
    api, claims = team.lab.api, unbound_claims(team, 4)
    cache = Cache(api)
    frozen = QuotaObjects(cache, lambda _: None, lambda _: None)
    for watch in cache.watches:
        watch.load()
    for claim in claims[:3]:
        assert team.denial([claim]) is None
        wait_for(team.used, str(claims.index(claim) + 1))
    store = LedgerStore(api, NAMESPACE, team.namespace)
    assert len(store.load().reservations) < 3

    pod = pod_object(team.namespace, "fourth", claims[3:])
    pod["metadata"]["uid"] = "fourth"
    (refused,) = Account(api, frozen, team.namespace, store, 60).settle([PodAdmission(read_use(pod), dry_run=False)])
    assert f"used: {SLOTS}=3" in refused.denial


def test_an_unreadable_ledger_is_made_anew_from_the_pods(team):
    team.set_quota({SLOTS: 2})
    assert team.denial([team.claim()]) is None
    ledger = in_namespace(NAMESPACE, "configmaps", f"ledger-{team.namespace}")
    team.lab.api.patch(ledger, {"data": {"ledger.json": "{"}})
    assert team.denial([team.claim()]) is None
    assert EXCEEDED in team.denial([team.claim()])
    team.lab.api.delete(team.path)
    wait_for(lambda: team.lab.api.find(ledger), None)


def test_pod_scopes_apply_beside_an_unscoped_quota_as_native_ones_do(team):
    high = priority_class(team.lab)["metadata"]["name"]
    term = {"topologyKey": "zone", "namespaces": ["other"]}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    scoped = {
        "all": {},
        "high": scope("PriorityClass", "In", high),
        "not-high": scope("PriorityClass", "NotIn", high),
        "no-class": scope("PriorityClass", "DoesNotExist"),
        **{name.lower(): {"scopes": [name]} for name in ("BestEffort", "NotBestEffort", "Terminating")},
        **{name.lower(): {"scopes": [name]} for name in ("NotTerminating", "CrossNamespacePodAffinity")},
    }
    for name, spec in scoped.items():
        team.create_quota({SLOTS: 1 if name == "high" else 9, "pods": 9}, name, **spec)
    for name in scoped:
        team.wait_until_enforced(name)
    for spec in ({}, {"priorityClassName": high}, WITH_CPU, {"activeDeadlineSeconds": 99}, {"affinity": affinity}):
        assert team.denial([team.claim()], **spec) is None
    for key in ("pods", SLOTS):
        wait_for(lambda key=key: [int(team.used(key, name)) for name in scoped], [5, 1, 4, 4, 4, 1, 1, 4, 1])
    assert "exceeded quota: high" in team.denial([team.claim()], priorityClassName=high)


def test_the_attributes_class_scope_counts_spec_current_and_target_as_the_native_one_does(team):
    team.set_quota({SLOTS: 3, "persistentvolumeclaims": 9}, **scope("VolumeAttributesClass", "In", "gold"))
    statuses = [
        {"currentVolumeAttributesClassName": "gold"},
        {"modifyVolumeStatus": {"targetVolumeAttributesClassName": "gold", "status": "Pending"}},
        {},
    ]
    claims = [team.claim(volumeAttributesClassName=name) for name in ("silver", "silver", "silver", "gold")]
    for claim, status in zip(claims, statuses, strict=False):
        team.lab.api.patch(
            in_namespace(team.namespace, "persistentvolumeclaims", f"{claim}/status"), {"status": status}
        )
    assert team.denial(claims) is None
    wait_for(lambda: (team.used(), team.used("persistentvolumeclaims")), ("3", "3"))
    assert EXCEEDED in team.denial([team.claim(volumeAttributesClassName="gold")])
    assert team.denial([team.claim()]) is None


def test_a_slot_quota_and_its_priority_class_need_each_other(team):
    lab, high = team.lab, priority_class(team.lab)
    absent = scope("PriorityClass", "In", "absent")
    assert "PriorityClass 'absent', which does not exist" in denial(team.create_quota, {SLOTS: 1}, **absent)
    team.create_quota({"pods": 1}, "native", **absent)
    quota = team.create_quota({SLOTS: 1}, **scope("PriorityClass", "In", high["metadata"]["name"]))
    assert f"{team.namespace}/slots" in denial(lab.delete, high)
    lab.delete(quota)
    assert denial(lab.delete, high) is None


def test_a_key_that_no_node_publishes_earns_a_warning(team):
    node = team.lab.ec2_node()
    node.run_once()

    def warning(key):
        flags = [f"--hard={key}=1", f"--namespace={team.namespace}", "--dry-run=server"]
        return team.lab.plane.kubectl("create", "quota", "typo", *flags).stderr

    wait_for(lambda: warning(SLOTS), "")
    assert f"no node publishes attachable-volumes-csi-ebs.csi.aws.co; did you mean {SLOTS}?" in warning(SLOTS[:-1])
    assert f"limits nothing; write {SLOTS}" in warning(f"requests.{SLOTS}")


def test_the_attributes_class_key_works_through_a_companion(team):
    quota = team.set_quota({GOLD: 1})
    assert team.claim_denial(volumeAttributesClassName="gold") is None
    assert "exceeded quota: slots-gold-" in team.claim_denial(volumeAttributesClassName="gold")
    assert team.claim_denial(volumeAttributesClassName="silver") is None
    wait_for(lambda: team.used(GOLD), "1")

    team.lab.api.patch(f"{team.quotas_path}/slots", {"spec": {"hard": {GOLD: 2}}})
    wait_for(lambda: team.claim_denial(volumeAttributesClassName="gold"), None)
    team.lab.delete(quota)
    wait_for(lambda: list(team.lab.api.items(team.quotas_path)), [])


def test_a_companion_that_cannot_be_made_is_told_and_holds_up_no_other_key(team):
    team.set_quota({"resourcequotas": 2}, name="few")
    team.create_quota({GOLD: 1, SLOTS: 5})
    wait_for(team.used, "0")
    assert GOLD in wait_for(lambda: team.events("QuotaNotEnforced"))[0]
    assert team.used(GOLD) is None


@pytest.mark.parametrize("path", ["/slots", "/check"])
def test_a_malformed_or_oversized_request_is_refused_at_once(quota_lab, path):
    replica = quota_lab.controller.replicas[0]
    odd = {"request": {"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "object": {"spec": 7}}}
    for body, cause in (("{", "not an AdmissionReview"), (json.dumps(odd), "malformed"), (" " * 2**23, "body size")):
        started = time.monotonic()
        reply = replica.request("POST", path, body=body)
        assert (reply.status in (400, 413), cause in reply.data.decode()) == (True, True)
        assert time.monotonic() - started < 5  # The shorter of the webhooks' timeouts.
