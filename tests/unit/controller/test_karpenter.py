"""When the leader pauses slot requests."""

from types import SimpleNamespace

import pytest

from nodeagent.controller.karpenter.overlays import DRY_RUN_DENIAL, Probe
from nodeagent.fleet.model.karpenter import PROBE_OVERLAY, Overlay
from nodeagent.kube.api import ApiError


@pytest.mark.parametrize(
    ("published", "is_called", "expected"),
    [("in any words", False, "in any words"), ("in any words", True, None), (None, False, None)],
    ids=["it stays while a check fails", "it goes once all pass", "one lost call makes none"],
)
def test_a_new_leader_and_the_published_pause(published, is_called, expected):
    def patch(*_, dry_run):
        if is_called:
            raise ApiError(403, f"denied the request: {DRY_RUN_DENIAL}")

    probe = Probe(SimpleNamespace(patch=patch), SimpleNamespace(owners={}, reinvoked={}))
    old = Overlay(PROBE_OVERLAY, {}, None, is_ready=True, pause=published)
    assert probe.next_overlay(old).pause == expected
