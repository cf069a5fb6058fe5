"""The NodeOverlays that the controller keeps, under a stand-in CRD."""

import json

import pytest

from nodeagent.base import names
from nodeagent.base.names import EBS, INSTANCE_TYPE_LABEL
from nodeagent.base.objects import name_of
from nodeagent.kube.api import MUTATING_WEBHOOKS, NODE_OVERLAYS, Api
from tests.lab.controller import NAME
from tests.lab.karpenter import (
    CONFIGURATION,
    Karpenter,
    as_karpenter_reads,
    node_pool_object,
    overlay_object,
    start_controller,
    wait_for_requests,
)
from tests.lab.lab import denial
from tests.lab.waiting import wait_for

OURS = {names.MANAGED_BY_LABEL: names.PRODUCT}


def live_node(lab, machine_type, **options):
    node = lab.ec2_node(machine_type, labels={INSTANCE_TYPE_LABEL: machine_type}, **options)
    node.add_driver(answer=127)
    return node, node.start_agent("--slot-resource")


def generations(karpenter):
    return {name_of(each): (each["metadata"]["uid"], each["metadata"]["generation"]) for each in karpenter.overlays()}


def test_they_follow_the_table_the_live_nodes_and_the_rules(lab):
    karpenter = Karpenter(lab)
    lab.csi_driver(EBS)
    lab.apply(node_pool_object("db", requirements=[{"key": INSTANCE_TYPE_LABEL, "operator": "In", "values": ["x-1"]}]))
    start_controller(lab)

    def amounts():
        return karpenter.amounts("m5.large", "m7i.large", "x-1", "unknown")

    wait_for(amounts, [25, 31, 1000, 1000])
    assert {json.dumps(each["metadata"]["labels"]) for each in karpenter.overlays()} == {json.dumps(OURS)}
    live_node(lab, "m5.large", disks=7)
    wait_for(amounts, [20, 31, 1000, 1000])
    lab.set_rules({"driver": EBS, "reserve": 2}, {"driver": EBS, "instanceTypes": "x-*", "limit": 0})
    wait_for(amounts, [18, 29, 1, 1000])

    lab.set_overrides({"rules.yaml": "rules: ["})
    live_node(lab, "m7i.large", disks=5)
    wait_for(amounts, [18, 27, 1, 1000])
    lab.set_rules()
    wait_for(amounts, [20, 27, 1000, 1000])
    assert karpenter.ever_dropped == set()


@pytest.mark.slow
def test_an_interface_that_comes_and_goes_causes_one_change(lab):
    karpenter, (node, _) = Karpenter(lab), live_node(lab, "m5.large")
    start_controller(lab)
    wait_for(lambda: karpenter.amounts("m5.large"), [26])
    interface = node.host.add_interface()
    wait_for(lambda: karpenter.amounts("m5.large"), [25])
    before = generations(karpenter)
    node.host.unplug(interface)
    wait_for(node.limit, 26)

    live_node(lab, "m7i.large", disks=30)  # Its overlay shows that the controller has looked again.
    wait_for(lambda: karpenter.amounts("m7i.large"), [2])
    name = f"volume-limits-{EBS}-25"
    assert (karpenter.amounts("m5.large"), generations(karpenter)[name]) == ([25], before[name])


@pytest.mark.slow
def test_an_admins_own_are_left_alone_and_win(lab):
    karpenter = Karpenter(lab)
    live_node(lab, "m5.large")
    own = [
        lab.apply(overlay_object("plain", 7, (INSTANCE_TYPE_LABEL, "In", "m5.large", "odd"))),
        lab.apply(overlay_object("copied", 9, (INSTANCE_TYPE_LABEL, "In", "m7i.large"), labels=OURS, weight=1)),
    ]
    start_controller(lab)
    wait_for_requests(lab.workloads)
    assert karpenter.amounts("m5.large", "odd", "m7i.large", "m5.xlarge") == [7, 7, 9, 24]
    assert karpenter.ever_dropped == set()

    own.append(lab.apply(overlay_object("by-pool", 5, (names.NODE_POOL_LABEL, "In", "db"))))
    lab.delete(own.pop(0))
    wait_for(lambda: karpenter.amounts("m5.large", "odd") + karpenter.amounts("m5.large", pool="db"), [26, 1000, 5])
    wait_for_requests(lab.workloads)
    assert as_karpenter_reads(karpenter.overlays())[2] == []

    own.append(lab.apply(overlay_object("by-zone", 4, (names.ZONE_LABEL, "In", "a"))))
    wait_for_requests(lab.workloads, are_added=False)
    assert "by-zone sets the same resource" in " ".join(lab.cli("status", "-o", "wide").stdout.split())
    lab.api.patch(f"{NODE_OVERLAYS}/by-zone", {"spec": {"weight": 2}})
    wait_for_requests(lab.workloads)

    controller = Api(str(lab.kubeconfig_of(NAME)))
    assert "only its own" in wait_for(lambda: denial(controller.delete, f"{NODE_OVERLAYS}/by-pool?dryRun=All&"))
    cheap = overlay_object("cheap", 5, (INSTANCE_TYPE_LABEL, "Exists"), labels=OURS, price="0")
    assert "only slot resources" in denial(controller.create, NODE_OVERLAYS, cheap)
    assert [generations(karpenter)[name_of(each)][1] for each in own] == [1, 1, 2]


@pytest.mark.slow
def test_ours_come_back_when_edited_and_go_with_the_webhooks_configuration(own_lab):
    lab = own_lab
    karpenter = Karpenter(lab)
    lab.plane.start_controller_manager("garbagecollector")
    live_node(lab, "m5.large")
    controller = start_controller(lab)
    wait_for_requests(lab.workloads)
    lab.api.delete(f"{NODE_OVERLAYS}/volume-limits-{EBS}-26")
    lab.api.patch(f"{NODE_OVERLAYS}/volume-limits-{EBS}-31", {"spec": {"requirements": []}})
    wait_for(lambda: karpenter.amounts("m5.large", "m7i.large", "unknown"), [26, 31, 1000])

    lab.api.delete(f"{MUTATING_WEBHOOKS}/{CONFIGURATION}")
    wait_for(karpenter.overlays, [])
    log = controller.leader().log
    wait_for(lambda: controller.leader().log.count("not updated") > log.count("not updated"))
    assert karpenter.overlays() == []
