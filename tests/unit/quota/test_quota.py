"""The pure parts of quota."""

import itertools
from decimal import Decimal

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from nodeagent.base.names import EBS
from nodeagent.base.quantities import quantity
from nodeagent.controller.manager import Worker
from nodeagent.fleet.model.storage import Claim, PodVolume, Storage, StorageClass
from nodeagent.fleet.model.volumes import PersistentVolume, Volume
from nodeagent.quota.projects import Member, Terms, amount_text, read_amounts, share
from nodeagent.quota.slots import PodUse, SlotCounter, SlotQuota, misspelling_hint
from nodeagent.quota.verdicts import CLAIM, CLASS, POD, VOLUME, PodAdmission, SeenPod, Tallies, judge, usage_of
from tests.lab.quota import SLOTS
from tests.lab.waiting import wait_for

amount = st.integers(0, 10).map(lambda number: {"cpu": Decimal(number)})


@seed(7)
@given(amount, st.booleans(), st.lists(st.builds(Member, amount, amount, amount), max_size=6))
def test_no_grant_is_cut_and_new_ones_fit_the_budget(budget, takes_remainder, members):
    grants = [grant.amounts["cpu"] for grant in share(Terms(budget, {}, takes_remainder), members)]
    for member, granted in zip(members, grants, strict=True):
        assert min(member.granted["cpu"], member.wants["cpu"]) <= granted <= member.wants["cpu"]
    if any(granted > member.granted["cpu"] for member, granted in zip(members, grants, strict=True)):
        assert sum(grants) <= budget["cpu"]


@pytest.mark.parametrize("text", ["0", "7", "250m", "1500m", "1k", "1G", "1.5Gi", "1e3", "8Ti", "9007199254740993"])
def test_an_amount_keeps_its_value(text):
    assert quantity(amount_text(read_amounts({"key": text})["key"])) == quantity(text)


def use(name, claims):
    return PodUse(name, name, {}, tuple(PodVolume(claim) for claim in claims))


@pytest.mark.parametrize(
    ("live", "pending", "applying", "refused", "reserved"),
    [
        pytest.param("", "", ["a", "b", "c"], ["c"], ["a", "b"], id="in the order of arrival"),
        pytest.param("ab", "", ["c"], ["c"], [], id="live pods fill it"),
        pytest.param("a", "b", ["c"], ["c"], [], id="so do reservations"),
        pytest.param("ab", "", ["a"], [], ["a"], id="a shared volume is free, and is reserved"),
        pytest.param("abc", "", ["ab", "d"], ["d"], ["ab"], id="also above a lowered quota"),
        pytest.param("a", "", ["bc", "d"], ["bc"], ["d"], id="a refused pod holds nothing"),
        pytest.param("a", "", ["b?", "c"], [], ["c"], id="nor does a dry run"),
        pytest.param("ab", "", ["c?"], ["c?"], [], id="which is judged all the same"),
        pytest.param("ab", "", ["x"], [], [], id="another driver's volume"),
    ],
)
def test_judge(live, pending, applying, refused, reserved):
    """The quota is 2. Each letter is a claim, and ? marks a dry run."""
    storage = Storage(
        lambda name: Claim("", "other.example" if name == "x" else EBS, frozenset()),
        lambda _: None,
        lambda name: StorageClass(name, False, ""),
    )
    counter = SlotCounter([SlotQuota("slots", SLOTS, 2, ())], storage, None)
    admissions = [PodAdmission(use(name, name.rstrip("?")), dry_run="?" in name) for name in applying]
    verdicts, admitted = judge(counter, counter.charges([use("live", live)]), [use("pending", pending)], admissions)
    assert [name for name, verdict in zip(applying, verdicts, strict=True) if verdict.denial] == refused
    assert [each.pod.name for each in admitted] == reserved


def test_a_quota_that_only_warns_admits_and_one_beside_it_still_refuses():
    quotas = [SlotQuota("a-trial", SLOTS, 1, (), only_warns=True), SlotQuota("real", SLOTS, 2, ())]
    counter = SlotCounter(quotas, Storage(*[lambda _: None] * 3), None)
    verdicts, admitted = judge(
        counter, counter.charges([]), [], [PodAdmission(use(name, name), False) for name in "abc"]
    )
    assert [(bool(each.denial), list(each.warnings)) for each in verdicts] == [
        (False, []),
        (False, ["a-trial"]),
        (True, []),
    ]
    assert (verdicts[2].denial.split(",")[0], len(admitted)) == ("exceeded quota: real", 2)


letters, drivers = st.sampled_from("abc"), st.sampled_from([EBS, "other.example"])
changes = st.one_of(
    st.tuples(st.just(POD), letters, st.none() | st.text("abc", min_size=1, max_size=2)),
    st.tuples(
        st.just(CLAIM), letters, st.none() | st.builds(Claim, letters | st.just(""), letters, st.just(frozenset()))
    ),
    st.tuples(
        st.just(VOLUME),
        letters,
        st.none() | st.builds(PersistentVolume, st.builds(Volume, drivers, letters), *[st.none()] * 3),
    ),
    st.tuples(
        st.just(CLASS),
        letters,
        st.none() | st.builds(StorageClass, drivers, st.just(False), st.just(""), st.none(), st.just("")),
    ),
)


@seed(7)
@given(st.lists(st.lists(changes, max_size=3), max_size=20))
def test_a_tally_equals_a_count_from_scratch_after_any_changes(batches):
    cache = {kind: {} for kind in (POD, CLAIM, VOLUME, CLASS)}
    counter = SlotCounter(
        [SlotQuota("slots", SLOTS, 2, ())], Storage(*(cache[kind].get for kind in (CLAIM, VOLUME, CLASS))), None
    )
    tallies, versions = Tallies(cache[POD].get, lambda _: cache[POD].values()), itertools.count()
    for batch in batches:
        for kind, name, content in batch:
            key, version = f"ns/{name}" if kind == POD else name, next(versions)
            cache[kind].pop(key, None)
            if content:
                cache[kind][key] = SeenPod(key, version, use(str(version), content)) if kind == POD else content
            tallies.changed(kind, key)
        kept, fresh = tallies.usage("ns", counter), usage_of(counter, list(cache[POD].values()))
        assert (kept.volumes[counter.quotas[0]], kept.versions) == (fresh.volumes[counter.quotas[0]], fresh.versions)


@pytest.mark.parametrize("size", [500, 5000])
def test_one_more_pod_costs_the_same_in_a_namespace_of_any_size(size):
    pods, looked_up = {f"ns/{n}": SeenPod(f"ns/{n}", n, use(str(n), [str(n)])) for n in range(size + 1)}, []
    counter = SlotCounter([SlotQuota("slots", SLOTS, 2, ())], Storage(*[looked_up.append] * 3), None)
    last, tallies = pods.popitem()[1], Tallies(pods.get, lambda _: pods.values())
    tallies.usage("ns", counter)
    looked_up.clear()
    pods[last.key] = last
    tallies.changed(POD, last.key)
    assert (len(tallies.usage("ns", counter).versions), looked_up) == (size + 1, [str(size)])


def test_the_work_queue_takes_n_log_n():
    compared = itertools.count()

    class Name(str):
        def __hash__(self):
            next(compared)
            return super().__hash__()

    def lookups_for(size):
        done, started = [], next(compared)
        worker = Worker("Test", done.append, lambda: True, rest=60)
        for number in [*range(size), *range(size)]:
            worker.add(Name(number))
        worker.thread.start()
        wait_for(lambda: len(done), size)
        return next(compared) - started

    assert lookups_for(5000) <= 6 * lookups_for(1000)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (f"volumelimits.io/{EBS}", SLOTS),
        (f"volumelimits.io/csi-{EBS}", SLOTS),
        (f"volumelimits.io/attachable-volume-csi-{EBS}", SLOTS),
        (f"requests.{SLOTS}", SLOTS),
        ("volumelimits.io/aws-ebs", "volumelimits.io/attachable-volumes-aws-ebs"),
        ("volumelimits.io/slots", "volumelimits.io/attachable-volumes-csi-DRIVER"),
        (SLOTS, None),
        ("limits.cpu", None),
    ],
)
def test_the_right_key_is_suggested(typed, meant):
    assert misspelling_hint(typed) == (meant and f"{typed} limits nothing; write {meant}")
