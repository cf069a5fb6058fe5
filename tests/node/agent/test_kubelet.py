"""Beside a real kubelet, with pods arriving all the while, a node never holds more than its limit."""

import pytest

from nodeagent.base.names import EBS, STARTUP_TAINT, SWAP_TAINT
from tests.lab.control_plane import IMMUTABLE_WITH_POLICY, MUTABLE, OLD
from tests.lab.history import History
from tests.lab.kubelet import KubeletNode, pods_arriving
from tests.lab.lab import Lab
from tests.lab.waiting import wait_for

ANSWER, LIMIT = 25, 3
SWAP_NOW = ("--allow-swap", "--swap-spread=0")
QUIET = "--rescan-interval=600"  # So that the plugin's calls are the kubelet's.


def crowded_node(lab, limit=LIMIT, **options):
    node = KubeletNode(lab, **options)
    node.host.as_ec2(disks=27 - limit)
    return node


def enforce(node, *flags):
    agent = node.start_agent(*flags)
    wait_for(lambda: (node.count(), node.reason(), node.taints()), (LIMIT, "Enforced", []))
    node.lab.workloads.wait_until_refused(node, LIMIT + 1)
    return agent


def assert_full_and_no_more(lab, limit=LIMIT):
    more = len(lab.workloads.pods()) + limit + 1
    wait_for(lambda: len(lab.workloads.pods()) >= more)
    assert lab.workloads.settled() == limit


@pytest.mark.parametrize(
    "add_holder", [pytest.param(Lab.add_policy_holder, marks=pytest.mark.slow), Lab.add_webhook_holder]
)
def test_a_holder_keeps_the_count_through_the_kubelets_refreshes(lab, add_holder):
    add_holder(lab)
    node = crowded_node(lab)
    plugin = node.add_driver(answer=ANSWER, nodeAllocatableUpdatePeriodSeconds=10)
    agent = enforce(node, QUIET)
    with pods_arriving(node):
        wait_for(lambda: node.events("LimitChanged"))
        csinode, writes, asked = node.csinode(), agent.writes(), plugin.calls["NodeGetInfo"]
        wait_for(lambda: plugin.calls["NodeGetInfo"] >= asked + 3)
        assert_full_and_no_more(lab)
    assert node.csinode()["spec"] == csinode["spec"]
    assert agent.writes() == writes
    assert (node.limit(), node.pin()) == (LIMIT, str(LIMIT))


@pytest.mark.slow
def test_with_no_holder_the_agent_leaves_a_refreshed_count_to_the_kubelet(lab):
    node = crowded_node(lab)
    plugin = node.add_driver(answer=ANSWER, nodeAllocatableUpdatePeriodSeconds=10)
    agent = node.start_agent(QUIET)
    asked = plugin.calls["NodeGetInfo"]
    wait_for(lambda: plugin.calls["NodeGetInfo"] >= asked + 2)
    assert (node.count(), node.reason()) == (ANSWER, "KubeletOverwrites")
    assert node.csinode_path not in agent.writes()


@pytest.mark.parametrize(
    ("any_lab", "add_holder"),
    [
        (MUTABLE, Lab.add_policy_holder),
        pytest.param(IMMUTABLE_WITH_POLICY, Lab.add_policy_holder, marks=pytest.mark.slow),
        (OLD, Lab.add_webhook_holder),
        pytest.param(MUTABLE, Lab.add_webhook_holder, marks=pytest.mark.slow),
        pytest.param(IMMUTABLE_WITH_POLICY, Lab.add_webhook_holder, marks=pytest.mark.slow),
    ],
    indirect=["any_lab"],
)
def test_the_count_and_the_driver_survive_a_kubelet_restart(any_lab, add_holder):
    lab = any_lab
    add_holder(lab)
    node = crowded_node(lab)
    plugin = node.add_driver(answer=ANSWER)
    enforce(node, *SWAP_NOW)
    with pods_arriving(node):
        node.restart_kubelet(plugin)
        assert node.count() == LIMIT
        assert_full_and_no_more(lab)
    wait_for(lambda: (node.limit(), node.reason()), (LIMIT, "Enforced"))


@pytest.mark.parametrize(
    ("writes", "count_left"),
    [
        pytest.param(1, LIMIT, id="tainted", marks=pytest.mark.slow),
        pytest.param(2, None, id="removed"),
        pytest.param(3, LIMIT + 1, id="re-added", marks=pytest.mark.slow),
        pytest.param(4, LIMIT + 1, id="untainted", marks=pytest.mark.slow),
    ],
)
def test_a_swap_survives_the_agent_being_killed_at_each_step(immutable_lab, writes, count_left):
    lab = immutable_lab
    lab.add_policy_holder()
    node = crowded_node(lab)
    node.add_driver(answer=ANSWER)
    enforce(node, *SWAP_NOW).kill()
    entry = node.entry()
    with pods_arriving(node):
        wait_for(lab.workloads.placed, LIMIT)
        lab.set_rules({"driver": EBS, "limit": LIMIT + 1})
        node.run_until_killed(writes, *SWAP_NOW)
        assert (node.count(), node.taints()) == (count_left, [SWAP_TAINT] if writes < 4 else [])

        node.start_agent(*SWAP_NOW)
        wait_for(lambda: (node.count(), node.taints()), (LIMIT + 1, []), timeout=60)
        wait_for(lambda: lab.workloads.placed() > LIMIT)
        assert_full_and_no_more(lab, LIMIT + 1)
    assert node.entry() == entry | {"allocatable": {"count": LIMIT + 1}}


@pytest.mark.parametrize(
    "any_lab", [MUTABLE, pytest.param(IMMUTABLE_WITH_POLICY, marks=pytest.mark.slow)], indirect=True
)
def test_the_startup_taint_holds_pods_back_until_a_late_driver_is_enforced(any_lab):
    """kubernetes 95911"""
    lab = any_lab
    lab.add_policy_holder()
    node = crowded_node(lab, limit=1, taints=[STARTUP_TAINT])
    with pods_arriving(node):
        node.start_agent(f"--wait-for-driver={EBS}", "--allow-swap")
        wait_for(lambda: len(lab.workloads.pods()) >= 10)
        assert (lab.workloads.placed(), node.taints()) == (0, [STARTUP_TAINT])

        node.add_driver(answer=ANSWER)
        wait_for(lab.workloads.placed)
        assert_full_and_no_more(lab, 1)
    assert node.taints() == []


@pytest.mark.parametrize("has_holder", [True, False])
def test_a_registrar_restart_is_reported_and_the_limit_comes_back(lab, has_holder):
    """kubernetes 126921"""
    if has_holder:
        lab.add_policy_holder()
    node = KubeletNode(lab)
    plugin = node.add_driver(answer=ANSWER)
    lab.set_rules({"driver": EBS, "reserve": ANSWER - LIMIT})
    enforce(node)

    plugin.stop_registrar()
    wait_for(node.reason, "DriverNotRegistered")
    wait_for(lambda: (node.entry(), node.limit()), (None, LIMIT))  # The kubelet removes the key, and it comes back.
    plugin.start_registrar()
    wait_for(lambda: (node.count(), node.limit(), node.reason()), (LIMIT, LIMIT, "Enforced"))
    assert node.events("DriverNotRegistered")
    assert lab.workloads.offer(node, LIMIT + 2) == LIMIT


def test_the_limit_comes_back_after_the_node_is_deleted_and_made_again(lab):
    lab.add_policy_holder()
    node = crowded_node(lab)
    plugin = node.add_driver(answer=ANSWER)
    enforce(node)
    old_uid = node.read()["metadata"]["uid"]

    node.kubelet.kill()
    lab.api.delete(node.path)
    lab.api.delete(node.csinode_path)
    node.restart_kubelet(plugin)
    wait_for(lambda: (node.count(), node.limit(), node.reason()), (LIMIT, LIMIT, "Enforced"))
    assert node.read()["metadata"]["uid"] != old_uid
    assert lab.workloads.offer(node, LIMIT + 2) == LIMIT


@pytest.mark.slow
def test_a_kubelet_restart_on_a_swapped_node_with_the_webhook_down(immutable_lab):
    """docs/get-started/install.md describes this as the risk of swaps."""
    lab = immutable_lab
    controller = lab.add_webhook_holder()
    node = crowded_node(lab)
    plugin = node.add_driver(answer=ANSWER)
    enforce(node, *SWAP_NOW, "--probe-interval=1")

    controller.kill()
    node.restart_kubelet(plugin)
    wait_for(lambda: node.events("DriverNotRegistered"))
    plugin.stop_registrar()  # A real registrar exits when the kubelet tells it of a failure, and is started again.
    plugin.start_registrar()
    wait_for(lambda: (node.count(), node.pin(), node.reason()), (ANSWER, None, "CountImmutable"))

    controller.start()
    wait_for(lambda: (node.count(), node.reason(), node.taints()), (LIMIT, "Enforced", []))


@pytest.mark.parametrize("has_holder", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_plugin_is_left_alone_and_its_new_answer_is_followed_under_a_pin(lab, has_holder):
    """Like one Linode release, the plugin takes off whatever is attached when it is asked."""
    if has_holder:
        lab.add_policy_holder()
    lab.set_rules({"driver": EBS, "reserve": 2})
    node = KubeletNode(lab)
    node.host.as_ec2()
    plugin = node.add_driver(answer=ANSWER)
    agent, handles = node.start_agent(), []
    with History(node) as history:
        for number in range(20):
            handles.append(f"vol-0a{number:015x}")
            lab.workloads.attachment(node, handles[-1])
            node.host.add_ebs_disk(handles[-1])
            plugin.answer -= 1
            node.list_volumes(EBS, attached=handles)
            if number == 10:
                agent.kill()
                agent = node.start_agent()
            agent.wait_for_scans(1)
        node.add_driver("second.example", answer=9)
        wait_for(lambda: node.limit("attachable-volumes-csi-second.example"), 9)
    assert (history.numbers, node.pin()) == ({ANSWER - 2}, str(ANSWER - 2) if has_holder else None)
    assert (plugin.calls["NodeGetInfo"], plugin.calls_by_agent["NodeGetInfo"]) == (1, 0)

    for restarts, answer in enumerate((12, 10, 20), start=1):  # 10 is our own count by then.
        plugin.answer = answer
        plugin.restart_registrar()
        wait_for(lambda: plugin.calls["NotifyRegistrationStatus"], 1 + restarts)
        wait_for(lambda: (node.limit(), node.count()), (answer - 2, answer - 2))
        assert plugin.calls_by_agent["NodeGetInfo"] <= restarts

    plugin.answer = 15
    node.restart_kubelet(plugin)
    wait_for(lambda: (node.limit(), node.count()), (13, 13))
