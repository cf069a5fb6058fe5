"""What `audit` tells a cluster to install."""

import pytest

from nodeagent.base.names import STARTUP_TAINT
from nodeagent.fleet.reports.setup import ControlPlane, setup_for
from nodeagent.kube.api import emulated_release_of, release_of
from tests.unit.fleets import fleet


@pytest.mark.parametrize(
    ("emulation", "is_mutable"),
    [
        ({}, True),
        ({"emulationMajor": "1", "emulationMinor": "35"}, True),
        ({"emulationMajor": "1", "emulationMinor": "34"}, False),
        ({"emulationMinor": "34"}, False),
    ],
)
def test_a_gates_default_follows_the_emulated_version(emulation, is_mutable):
    version = {"major": "1", "minor": "35+"} | emulation
    setup = setup_for(fleet(), ControlPlane(release_of(version), emulated_release_of(version), True), [], STARTUP_TAINT)
    assert (setup.is_count_mutable, "cannot change in place" in setup.advice) == (is_mutable, not is_mutable)
