"""The pure parts of quota."""

from decimal import Decimal

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from nodeagent.base.quantities import quantity
from nodeagent.controller.quota.budget import Member, Terms, amount_text, read_amounts, share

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
