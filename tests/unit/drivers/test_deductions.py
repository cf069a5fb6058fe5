"""A foreign disk comes off once, also where the CSI driver has already allowed for it."""

import pytest
import yaml

from drivers.azure.driver import TABLE, UNKNOWN_SIZE_NOTE, AzureDriver, most_data_disks
from drivers.signature.driver import NO_MEMORY_NOTE, SignatureDriver
from nodeagent.base.names import AZURE, INSTANCE_TYPE_LABEL
from nodeagent.findings import Finding, NodeView
from nodeagent.limits.decision import decide
from nodeagent.limits.inputs import Input
from tests.lab.platforms import Linode

LOCAL_DISKS = 2  # Of the lab's Linode.


def decision_on(driver, view, answer):
    """The decision where every disk that the driver finds is foreign."""
    (found,) = driver.inspect(view)
    (decision,) = decide({"host": Input((found,)), "csi": Input((Finding(found.driver, answer, origin="csi"),))})
    return decision


def on_azure(host, size, answer, foreign):
    host.as_azure()
    for lun in range(foreign):
        host.add_azure_disk(lun)
    return decision_on(AzureDriver(), NodeView(host.root, labels={INSTANCE_TYPE_LABEL: size}), answer)


def on_linode(host, answer, foreign):
    machine = Linode(host)
    for number in range(foreign):
        machine.plug(number)
    return decision_on(SignatureDriver(), NodeView(host.root, present_drivers=frozenset({Linode.driver})), answer)


@pytest.mark.parametrize(
    ("answer", "foreign", "limit"),
    [
        pytest.param(8, 2, 6, id="nothing is reserved"),
        pytest.param(6, 2, 6, id="the reserve holds the disks"),
        pytest.param(6, 1, 6, id="what is left of it stays reserved"),
        pytest.param(6, 0, 6, id="so does all of it"),
        pytest.param(6, 3, 5, id="a disk beyond it comes off"),
        pytest.param(6, 8, 0, id="the machine is full"),
        pytest.param(12, 2, 10, id="a CSI driver that reports more than the table is believed"),
    ],
)
def test_on_an_azure_vm_of_eight_data_disks(host, answer, foreign, limit):
    decision = on_azure(host, "Standard_D4s_v5", answer, foreign)
    assert (decision.driver, decision.limit, decision.stranded, decision.notes) == (AZURE, limit, 0, ())
    assert decision.foreign_slots["disk"] == foreign


@pytest.mark.parametrize("size", ["", "Standard_D4s_v99", "Standard_D5s_v5", "m5.large"])
def test_an_unknown_vm_size_keeps_the_lower_limit_and_says_so(host, size):
    decision = on_azure(host, size, answer=6, foreign=2)
    assert (decision.limit, decision.notes, decision.warnings) == (4, (UNKNOWN_SIZE_NOTE,), ())


@pytest.mark.parametrize(
    ("size", "disks"),
    [
        ("Standard_DS2_v2", 8),
        ("standard_d2s_v3", 4),
        ("Standard_D2ds_v6", 8),
        ("Standard_B2ms", 4),
        ("Standard_E16-4ds_v5", 32),
        ("Standard_NC4as_T4_v3", 8),
    ],
)
def test_the_data_disks_of_a_vm_size(size, disks):
    assert most_data_disks(size) == disks


def test_no_series_of_vm_sizes_is_listed_twice():
    series = [name for group in yaml.safe_load(TABLE.read_text()) for name in group["series"]]
    assert len(series) == len(set(series))


@pytest.mark.parametrize(("gibibytes", "slots"), [(2, 8), (16, 16), (48, 48), (96, 64)])
@pytest.mark.parametrize(
    ("taken_off", "foreign", "lost"),
    [
        pytest.param(0, 2, 2, id="a release that takes off no volume"),
        pytest.param(2, 2, 2, id="1.0.6 saw both disks"),
        pytest.param(1, 2, 2, id="one came later"),
        pytest.param(5, 2, 5, id="it took off three of pods too"),
        pytest.param(2, 0, 2, id="both have left"),
    ],
)
def test_on_linode(host, gibibytes, slots, taken_off, foreign, lost):
    host.set_memory(gibibytes)
    decision = on_linode(host, slots - LOCAL_DISKS - taken_off, foreign)
    assert (decision.limit, decision.notes) == (slots - LOCAL_DISKS - lost, ())


@pytest.mark.parametrize(("answer", "limit"), [(8 - LOCAL_DISKS - 2, 4), (16 - LOCAL_DISKS - 2, 10)])
def test_a_linode_that_does_not_show_its_memory_is_taken_for_the_smallest_and_says_so(host, answer, limit):
    decision = on_linode(host, answer, foreign=2)
    assert (decision.limit, decision.notes) == (limit, (NO_MEMORY_NOTE,))
