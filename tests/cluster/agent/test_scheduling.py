"""The real scheduler stops at the limit that the agent found."""

from nodeagent.base.names import EBS
from tests.lab.node import EBS_KEY
from tests.lab.waiting import wait_for

LONG_NAME = "a-very-long-name.block-storage.csi.example.com"
HASHED_KEY = "attachable-volumes-csi-a-very-long-name.block-0687e179cce7792a"


def test_exactly_the_limit_is_scheduled_and_more_follow_a_raise(lab):
    node = lab.ec2_node(interfaces=3, disks=21)
    node.add_driver(answer=26)
    node.start_agent()
    assert (node.limit(), node.count()) == (4, 4)
    assert (node.condition()["status"], node.reason()) == ("True", "Enforced")
    assert lab.workloads.offer(node, 8) == 4

    lab.set_rules({"driver": EBS, "limit": 6})
    wait_for(lab.workloads.placed, 6)
    assert not lab.workloads.is_admitted(node, [lab.workloads.claim()])


def test_a_limit_of_zero_schedules_none(lab):
    node = lab.ec2_node(interfaces=3, disks=30)
    node.add_driver(answer=1)
    node.start_agent()
    assert (node.limit(), node.count()) == (0, 0)
    assert lab.workloads.offer(node, 2) == 0


def test_on_1_31_the_key_alone_is_obeyed(old_lab):
    node = old_lab.ec2_node(disks=24)
    node.add_driver(answer=0)
    before = node.csinode()
    node.start_agent()
    assert node.published() == {EBS_KEY: "3", "attachable-volumes-aws-ebs": "3"}
    assert node.condition()["status"] == "True"
    assert old_lab.workloads.offer(node, 5) == 3
    assert node.csinode() == before


def test_on_1_31_a_hashed_key_is_obeyed(old_lab):
    node = old_lab.node()
    node.add_driver(LONG_NAME, answer=0)
    old_lab.set_rules({"driver": LONG_NAME, "limit": 2})
    node.start_agent()
    assert node.published() == {HASHED_KEY: "2"}
    assert old_lab.workloads.offer(node, 4, LONG_NAME) == 2


def test_from_1_32_on_a_key_alone_is_not_called_enforced(immutable_lab):
    node = immutable_lab.ec2_node(disks=25)
    node.add_driver(answer=0)
    node.start_agent()
    assert (node.limit(), node.reason()) == (2, "CountImmutable")
    assert immutable_lab.workloads.offer(node, 4, limited=False) == 4


def test_an_immutable_count_is_untouched_and_the_remedy_is_named(old_lab):
    """kops 18707"""
    node = old_lab.ec2_node(interfaces=2)
    node.add_driver(answer=26)
    before = node.csinode()
    agent = node.start_agent("--allow-swap", "--swap-spread=0")
    agent.wait_for_scans()
    assert node.limit() == 25
    assert node.csinode() == before
    assert (node.condition()["status"], node.reason()) == ("False", "CountImmutable")
    assert "the limit is 25 but the CSINode count is 26" in node.condition()["message"]
    assert "set controller.enabled in the chart's values" in node.condition()["message"]
    assert agent.metric("enforced", driver=EBS) == 0
    assert len(wait_for(lambda: node.events("CountImmutable"))) == 1


def test_the_agent_does_not_fight_a_kubelet_that_refreshes_the_count(lab):
    node = lab.ec2_node(interfaces=2)
    node.add_driver(answer=26, nodeAllocatableUpdatePeriodSeconds=10)
    before = node.csinode()
    node.start_agent().wait_for_scans()
    assert (node.limit(), node.reason()) == (25, "KubeletOverwrites")
    assert "set controller.enabled in the chart's values" in node.condition()["message"]
    assert node.csinode() == before


def test_an_entry_is_never_invented(lab):
    node = lab.ec2_node(interfaces=2)
    node.start_agent()
    assert (node.limit(), node.condition()["status"]) == (25, "Unknown")
    lab.csi_driver(EBS)
    wait_for(node.reason, "DriverNotRegistered")
    assert node.entry() is None

    node.add_driver(answer=26)
    wait_for(node.count, 25)
    wait_for(node.reason, "Enforced")


def test_the_count_is_patched_again_after_a_registration(lab):
    node = lab.ec2_node(interfaces=2)
    node.add_driver(answer=26)
    node.start_agent()
    node.set_entry(EBS, 26)
    wait_for(node.count, 25)
    assert node.pin() is None


def test_one_number_stands_in_both_keys_the_count_and_the_metrics(lab):
    """aws-ebs-csi-driver 1258"""
    node = lab.ec2_node(labels={"node.kubernetes.io/instance-type": "m4.large"})
    node.add_driver(answer=39)
    node.patch_status({"status": {key: {"attachable-volumes-aws-ebs": "39"} for key in ("capacity", "allocatable")}})
    lab.set_rules({"driver": EBS, "limit": 15})
    agent = node.start_agent()
    assert node.published() == {EBS_KEY: "15", "attachable-volumes-aws-ebs": "15"}
    assert node.count() == agent.metric("slots", driver=EBS) == 15
