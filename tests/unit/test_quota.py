"""The pure parts of quota."""

from decimal import Decimal

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from nodeagent.base.names import EBS
from nodeagent.base.quantities import quantity
from nodeagent.controller.quota.budget import Member, Terms, amount_text, read_amounts, share
from nodeagent.controller.quota.slots import PodUse, SlotCounter, SlotQuota
from nodeagent.controller.quota.verdicts import Applicant, judge
from nodeagent.fleet.storage import Claim, PodVolume, Storage, StorageClass
from tests.lab.quota import SLOTS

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
    applicants = [Applicant(use(name, name.rstrip("?")), dry_run="?" in name) for name in applying]
    refusals, admitted = judge(counter, [use("live", live)], [use("pending", pending)], applicants)
    assert [name for name, refusal in zip(applying, refusals, strict=True) if refusal] == refused
    assert [pod.name for pod in admitted] == reserved
