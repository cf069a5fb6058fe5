"""The pure plan for one driver's count."""

import pytest
from msgspec.structs import replace

from nodeagent.limits.csinode import DriverEntry
from nodeagent.limits.enforcement import ClusterCapabilities, CountState, plan

OWN = DriverEntry(registered=True, count=26)
PINNED = DriverEntry(True, 23, pin=23, saved_answer=26, is_ours=True)
PATCHED = DriverEntry(True, 23, saved_answer=26, is_ours=True)
WAITING_PIN = DriverEntry(pin=23, saved_answer=26)
NO_COUNT, ABSENT = DriverEntry(registered=True), DriverEntry()
MUTABLE, HELD = ClusterCapabilities(is_count_mutable=True), ClusterCapabilities(is_count_mutable=True, has_holder=True)
IMMUTABLE, SWAPPABLE = ClusterCapabilities(), ClusterCapabilities(has_holder=True)


@pytest.mark.parametrize(
    ("state", "capabilities", "allow_swap", "entry", "reason", "swap_to"),
    [
        (CountState(OWN, 26), IMMUTABLE, False, OWN, "Enforced", None),
        (CountState(OWN, None), HELD, True, OWN, None, None),
        (CountState(OWN, 23), HELD, False, PINNED, "Enforced", None),
        (CountState(OWN, 23), MUTABLE, False, PATCHED, "Enforced", None),
        (CountState(OWN, 23, has_update_period=True), HELD, False, PINNED, "Enforced", None),
        (CountState(OWN, 23, has_update_period=True), MUTABLE, False, OWN, "KubeletOverwrites", None),
        (CountState(PINNED, 23), MUTABLE, False, PINNED, "Enforced", None),
        (CountState(PINNED, 26), HELD, False, OWN, "Enforced", None),
        (CountState(PATCHED, None), MUTABLE, False, OWN, None, None),
        (CountState(OWN, 23), SWAPPABLE, True, OWN, "CountImmutable", PINNED),
        (CountState(OWN, 23), SWAPPABLE, False, OWN, "CountImmutable", None),
        (CountState(OWN, 23), IMMUTABLE, True, OWN, "CountImmutable", None),
        (CountState(PINNED, 23), IMMUTABLE, True, PINNED, "Enforced", None),
        (CountState(PINNED, 23), ClusterCapabilities(is_holder_lost=True), True, PINNED, "Enforced", OWN),
        (CountState(PINNED, None), SWAPPABLE, False, PINNED, None, OWN),
        (CountState(replace(OWN, pin=23), 23), SWAPPABLE, False, OWN, "CountImmutable", None),
        (CountState(NO_COUNT, 23, key_suffices=True), IMMUTABLE, False, NO_COUNT, "Enforced", None),
        (CountState(NO_COUNT, 23), IMMUTABLE, False, NO_COUNT, "CountImmutable", None),
        (CountState(ABSENT, 23), HELD, False, ABSENT, None, None),
        (CountState(ABSENT, 23, has_csi_driver=True), HELD, False, ABSENT, "DriverNotRegistered", None),
        (CountState(ABSENT, 23, 26, has_csi_driver=True), HELD, False, WAITING_PIN, "DriverNotRegistered", None),
    ],
)
def test_plan(state, capabilities, allow_swap, entry, reason, swap_to):
    planned = plan(state, capabilities, allow_swap)
    assert (planned.entry, planned.verdict and planned.verdict.reason, planned.swap_to) == (entry, reason, swap_to)
