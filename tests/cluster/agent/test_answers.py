"""The agent leaves a CSI driver alone: it does not keep asking, and touches a count only for a reason of its own."""

import pytest

from nodeagent.base.names import AZURE, EBS
from tests.lab.control_plane import IMMUTABLE_WITH_POLICY, MUTABLE
from tests.lab.history import History
from tests.lab.lab import Lab
from tests.lab.waiting import wait_for

LINODE = "linodebs.csi.linode.com"
ANSWER = f"answer.volumelimits.io/{EBS}"
UNLIMITED = 2**31 - 1
either_holder = pytest.mark.parametrize("add_holder", [Lab.add_policy_holder, Lab.add_webhook_holder])


@pytest.mark.parametrize("reserve", [0, 1])
def test_a_plugin_that_takes_off_what_is_attached_keeps_its_first_answer(lab, reserve):
    """linode-blockstorage-csi-driver 455, and container-storage-interface/spec 603"""
    lab.add_policy_holder()
    lab.set_rules({"driver": LINODE, "reserve": reserve})
    node, limit = lab.node(), 7 - reserve
    plugin = node.add_driver(LINODE, answer=7)
    agent = node.start_agent("--rescan-interval=0.05")
    for attached in range(1, 11):
        plugin.answer = max(1, 7 - attached)
        node.list_volumes(LINODE, attached=[f"{number}-pvc" for number in range(attached)])
        if attached == 4:
            agent.kill()
            agent = node.start_agent("--rescan-interval=0.05")
        agent.wait_for_scans()
        assert node.count(LINODE) == limit
    assert lab.workloads.offer(node, 9, LINODE) == limit
    assert plugin.calls["NodeGetInfo"] == 0


def test_with_no_entry_a_plugin_is_asked_once_whatever_happens(lab):
    node = lab.ec2_node()
    plugin = node.serve(answer=20)
    agent = node.start_agent()
    node.host.add_interface()
    node.list_volumes(EBS, attached=["vol-1"])
    agent.wait_for_scans()
    agent.kill()
    node.start_agent().wait_for_scans()
    assert (node.limit(), plugin.calls["NodeGetInfo"]) == (20, 1)


def test_a_driver_with_an_update_period_is_not_asked_sooner_than_that(lab):
    lab.add_policy_holder()
    node = lab.ec2_node(interfaces=2)
    plugin = node.add_driver(answer=26, nodeAllocatableUpdatePeriodSeconds=3600)
    node.start_agent().wait_for_scans(5)
    assert (node.pin(), plugin.calls["NodeGetInfo"]) == ("25", 0)


@pytest.mark.parametrize("any_lab", [MUTABLE, IMMUTABLE_WITH_POLICY], indirect=True)
def test_an_answer_too_large_to_be_a_limit_is_untouched_and_comes_back_after_a_rule(any_lab):
    lab = any_lab
    lab.add_policy_holder()
    node = lab.node()
    node.add_driver(answer=2**63 - 1)
    before = node.csinode()
    node.run_once("--allow-swap")
    assert (node.count(), node.csinode()) == (UNLIMITED, before)

    rules = lab.set_rules({"driver": EBS, "limit": 5})
    node.run_once("--allow-swap")
    node.set_entry(EBS, 2**63 - 1)
    assert (node.count(), node.csinode_annotations()[ANSWER]) == (5, "2147483647")
    lab.delete(rules)
    node.run_once("--allow-swap")
    assert (node.count(), node.csinode_annotations()) == (UNLIMITED, {})


@pytest.mark.parametrize("has_period", [False, True])
def test_an_answer_of_zero_with_no_new_registration_takes_no_limit_away(lab, has_period):
    lab.add_policy_holder()
    node = lab.node()
    foreign_disk = node.host.as_azure().add_azure_disk(0)
    plugin = node.add_driver(AZURE, answer=8, nodeAllocatableUpdatePeriodSeconds=10 if has_period else None)
    agent = node.start_agent()
    plugin.answer = 0
    if has_period:
        node.set_entry(AZURE, 0)  # The kubelet's refresh.
    agent.wait_for_scans()
    assert node.count(AZURE) == 7
    assert set(node.published().values()) == {"7"}
    assert len(node.published()) == 2

    node.host.unplug(foreign_disk)
    wait_for(lambda: (node.count(AZURE), node.csinode_annotations()), (None if has_period else 8, {}))


def test_a_count_that_someone_else_lowered_or_raised_is_left_alone(lab):
    node = lab.node()
    node.add_driver(answer=25)
    agent = node.start_agent()
    for count in (20, 30, 0, 3):
        node.write_count(count)
        wait_for(node.limit, count)
        agent.wait_for_scans()
        assert (node.count(), node.reason()) == (count, "Enforced")
    assert node.csinode_path not in agent.writes()
    assert "someone else lowered the CSINode count to 3" in lab.cli("explain", node.name).stdout


@pytest.mark.parametrize("add_holder", [Lab.add_policy_holder, Lab.add_webhook_holder, lambda lab: None])
def test_a_lowered_count_caps_the_result_until_the_driver_registers_again(lab, add_holder):
    add_holder(lab)
    lab.set_rules({"driver": EBS, "reserve": 2})
    node = lab.ec2_node()
    plugin = node.add_driver(answer=25)
    agent = node.start_agent()
    assert node.count() == 23
    node.write_count(20)
    wait_for(lambda: (node.limit(), node.count(), node.csinode_annotations()), (20, 20, {}))
    with History(node) as history:
        agent.kill()
        node.start_agent().wait_for_scans()
    assert history.numbers == {20}

    for rule, limit in (({"limit": 24}, 24), ({"source": "host"}, 26), ({"reserve": 7}, 18), ({"reserve": 2}, 20)):
        lab.set_rules({"driver": EBS} | rule)
        wait_for(lambda: (node.limit(), node.count()), (limit, limit))
    node.register_again(plugin)
    wait_for(lambda: (node.limit(), node.count()), (23, 23))


def test_a_lowered_count_caps_the_result_also_where_no_socket_answers(lab):
    lab.set_rules({"driver": EBS, "reserve": 2})
    node = lab.node()
    node.set_entry(EBS, 25)
    node.run_once()
    node.write_count(20)
    for _ in range(2):
        node.run_once()
        assert (node.limit(), node.count()) == (20, 20)


@either_holder
def test_the_holder_saves_only_what_others_meant_to_write(lab, add_holder):
    add_holder(lab)
    lab.set_rules({"driver": EBS, "reserve": 2})
    node = lab.node()
    node.add_driver(answer=26)
    agent = node.start_agent()
    with History(node) as history:
        node.add_driver("second.example", answer=9)
        lab.api.patch(node.csinode_path, {"metadata": {"labels": {"any": "edit"}}})
        wait_for(lambda: node.limit("attachable-volumes-csi-second.example"), 9)
    assert (history.numbers, node.csinode_annotations()[ANSWER]) == ({24}, "26")

    agent.kill()
    lab.api.patch(node.csinode_path, {"metadata": {"annotations": {f"pin.volumelimits.io/{EBS}": "5"}}})
    assert (node.count(), node.csinode_annotations()[ANSWER]) == (24, "26")
    for answer, saved in ((0, "0"), (2**40, "2147483647"), (20, "20")):
        node.set_entry(EBS, answer)
        assert (node.count(), node.csinode_annotations()[ANSWER]) == (5, saved)
    node.run_once()
    assert node.count() == 18


WRITES_WITH_NO_AGENT = [  # The limit of a rule, where the CSI driver has said 26. Then each answer, and its count.
    (24, [(26, 24), (25, 24), (0, 24), (10, 10), (10, 10), (12, 10), (26, 10), (9, 9)]),
    (30, [(26, 30), (28, 30), (28, 30), (10, 10), (26, 10)]),
]


@either_holder
def test_with_no_agent_the_holder_lets_only_a_lower_answer_through(lab, add_holder):
    add_holder(lab)
    for limit, writes in WRITES_WITH_NO_AGENT:
        lab.set_rules({"driver": EBS, "limit": limit})
        node = lab.node()
        node.set_entry(EBS, 26)
        node.run_once()
        assert [(answer, node.set_entry(EBS, answer) or node.count()) for answer, _ in writes] == writes
        node.run_once()
        assert node.count() == limit


@either_holder
def test_an_answer_that_falls_exactly_to_the_pin_is_what_prune_gives_back(lab, add_holder):
    add_holder(lab)
    node = lab.ec2_node(interfaces=3)
    plugin = node.add_driver(answer=26)
    node.run_once()
    plugin.answer = 24
    node.register_again(plugin)
    assert node.pin() == "24"
    lab.cli("prune", node.name)
    assert node.count() == 24


def test_a_new_answer_that_equals_the_pin_is_found_by_asking(lab):
    lab.add_policy_holder()
    lab.set_rules({"driver": EBS, "reserve": 2})
    node = lab.node()
    plugin = node.add_driver(answer=26)
    node.run_once()
    plugin.answer = 24
    node.register_again(plugin)
    for _ in range(2):
        node.run_once()
        assert (node.count(), node.csinode_annotations()[ANSWER], plugin.calls["NodeGetInfo"]) == (22, "24", 1)


@pytest.mark.parametrize("add_holder", [Lab.add_policy_holder, Lab.add_webhook_holder, lambda lab: None])
def test_a_count_of_none_is_a_cap_and_not_a_missing_limit(lab, add_holder):
    add_holder(lab)
    lab.set_rules({"driver": EBS, "reserve": 2})
    node = lab.node()
    node.add_driver(answer=25)
    node.run_once()
    node.write_count(0)
    for rule, limit in (({"reserve": 2}, 0), ({"limit": 9}, 9), ({"reserve": 2}, 0)):
        lab.set_rules({"driver": EBS} | rule)
        node.run_once()
        assert (node.limit(), node.count()) == (limit, limit)


def test_new_answers_from_the_kubelet_are_not_taken_for_lowered_counts(lab):
    lab.set_rules({"driver": EBS, "reserve": 2})
    node = lab.node()
    node.add_driver(answer=26)
    agent = node.start_agent()
    for answer in range(23, 3, -3):
        node.set_entry(EBS, answer)
        wait_for(node.count, answer - 2)
        agent.wait_for_scans()
        assert node.count() == answer - 2


@pytest.mark.parametrize("any_lab", [MUTABLE, IMMUTABLE_WITH_POLICY], indirect=True)
def test_our_count_is_still_known_as_ours_when_its_pin_is_deleted_after_a_kubelet_write(any_lab):
    lab = any_lab
    lab.add_policy_holder()
    lab.set_rules({"driver": EBS, "reserve": 2})
    node = lab.node()
    node.add_driver(answer=26)
    node.run_once("--allow-swap")
    node.set_entry(EBS, 26)
    lab.api.patch(node.csinode_path, {"metadata": {"annotations": {f"pin.volumelimits.io/{EBS}": None}}})
    node.run_once("--allow-swap")
    assert (node.count(), node.pin(), node.csinode_annotations()[ANSWER]) == (24, "24", "26")


def test_a_lowered_count_stays_a_cap_when_a_socket_starts_to_answer(lab):
    lab.set_rules({"driver": EBS, "reserve": 2})
    node = lab.node()
    node.set_entry(EBS, 25)
    node.run_once()
    node.write_count(20)
    node.run_once()
    node.serve(answer=25)
    for _ in range(2):
        node.run_once()
        assert (node.limit(), node.count()) == (20, 20)
