"""Our parser of quantities, against the one in the `kubernetes` package."""

import itertools

from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from nodeagent.base.quantities import quantity

NUMBERS = [
    "",
    "0",
    "7",
    "-1",
    "+1.50",
    ".5",
    "5.",
    "1e3",
    "1E-3",
    "1e999999",
    "9" * 40,
    "1_0",
    " 1",
    "NaN",
    "sNaN",
    "inf",
]
SUFFIXES = [prefix + end for prefix in ["", *"numkKMGTPEZe "] for end in ("", "i", "B", "iB")]


def outcome(parse, text):
    try:
        amount = parse(text)
    except ValueError:
        return None
    return amount.as_tuple() if amount.is_finite() else None


def test_each_number_with_each_suffix_is_read_as_the_library_reads_it():
    for text in map("".join, itertools.product(NUMBERS, SUFFIXES)):
        assert outcome(quantity, text) == outcome(parse_quantity, text), text


@given(st.text("0123456789.+-eEinumkKMGTP _", max_size=7) | st.integers() | st.floats())
def test_anything_else_is_read_as_the_library_reads_it(written):
    assert outcome(quantity, written) == outcome(parse_quantity, str(written))
