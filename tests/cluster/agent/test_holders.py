"""Pins, holders, swaps and the start-up taint."""

import json
import re

import pytest

from nodeagent.base.names import EBS, STARTUP_TAINT, SWAP_TAINT
from tests.lab.control_plane import IMMUTABLE_WITH_POLICY, MUTABLE
from tests.lab.waiting import wait_for

PROBE_OFTEN = "--probe-interval=0.3"
PIN = f"pin.volumelimits.io/{EBS}"


def node_with_limit_25(lab, **options):
    node = lab.ec2_node(interfaces=2, **options)
    node.add_driver(answer=26)
    return node


def test_a_holder_that_comes_and_goes_is_noticed(lab):
    node = lab.ec2_node(interfaces=2)
    node.add_driver(answer=26, nodeAllocatableUpdatePeriodSeconds=10)
    node.start_agent(PROBE_OFTEN)
    assert node.reason() == "KubeletOverwrites"

    lab.add_policy_holder()
    wait_for(lambda: (node.count(), node.pin(), node.reason()), (25, "25", "Enforced"))
    node.set_entry(EBS, 26)
    assert node.count() == 25

    lab.remove_policy_holder()
    node.set_entry(EBS, 26)
    wait_for(node.reason, "KubeletOverwrites")
    assert node.count() == 26


def test_unpinning_puts_the_drivers_own_answer_back(lab):
    lab.add_policy_holder()
    node = lab.node()
    plugin = node.add_driver(answer=26)
    rules = lab.set_rules({"driver": EBS, "limit": 5})
    agent = node.start_agent()
    assert (node.count(), node.pin()) == (5, "5")
    plugin.answer = 20
    node.register_again(plugin)
    agent.wait_for_scans()
    lab.delete(rules)
    wait_for(lambda: (node.count(), node.csinode_annotations()), (20, {}))


def test_no_dry_runs_while_the_numbers_agree(lab):
    node = lab.ec2_node()
    node.add_driver(answer=26)
    agent = node.start_agent("--probe-interval=0.01")
    agent.wait_for_scans()
    assert [request for request in agent.requests() if "dryRun" in request["requestURI"]] == []
    assert node.reason() == "Enforced"


def test_a_swap_needs_the_flag(immutable_lab):
    immutable_lab.add_policy_holder()
    node = node_with_limit_25(immutable_lab)
    before = node.csinode()
    node.start_agent("--swap-spread=0").wait_for_scans()
    assert node.csinode() == before
    assert "Set agent.allowSwap in the chart's values" in node.condition()["message"]


def test_a_measured_fall_is_swapped_at_once_while_a_rise_and_a_rule_wait(immutable_lab):
    immutable_lab.add_policy_holder()
    node = immutable_lab.ec2_node()
    node.add_driver(answer=26)
    agent = node.start_agent("--allow-swap", "--swap-spread=10000000")
    first, _ = node.host.add_interface(), node.host.add_interface()
    wait_for(lambda: (node.count(), node.taints(), node.reason()), (24, [], "Enforced"))

    node.host.unplug(first)
    wait_for(node.limit, 25)
    agent.wait_for_scans()
    immutable_lab.set_rules({"driver": EBS, "limit": 10})
    wait_for(node.limit, 10)
    agent.wait_for_scans()
    assert (node.count(), node.pin(), node.taints()) == (24, "24", [])
    assert re.search(r"A swap is scheduled for \d\d:\d\d:\d\d UTC", node.condition()["message"])


def test_a_stable_rise_is_swapped_in_after_its_delay(immutable_lab):
    immutable_lab.add_policy_holder()
    node = immutable_lab.ec2_node()
    node.add_driver(answer=26)
    interface = node.host.add_interface()
    node.start_agent("--allow-swap", "--swap-spread=0", "--swap-rise-delay=0.5")
    wait_for(node.count, 25)
    node.host.unplug(interface)
    wait_for(lambda: (node.count(), node.taints(), node.csinode_annotations()), (26, [], {}))


def test_after_a_lasting_loss_of_the_holder_the_count_goes_back(immutable_lab):
    immutable_lab.add_policy_holder()
    node = node_with_limit_25(immutable_lab)
    node.start_agent("--allow-swap", "--swap-spread=0", "--holder-loss-delay=1", PROBE_OFTEN)
    wait_for(node.count, 25)
    immutable_lab.remove_policy_holder()
    wait_for(lambda: (node.count(), node.taints(), node.reason()), (26, [], "CountImmutable"))
    assert node.csinode_annotations() == {}


def holder_problems(lab, **options):
    problems = json.loads(lab.cli("status", "-ojson", **options).stdout)["problems"]
    return [(problem["node"], problem["driver"]) for problem in problems if problem["kind"] == "HolderMissing"]


@pytest.mark.slow
def test_status_names_a_missing_holder_at_once_and_the_agent_at_its_next_look(immutable_lab):
    lab = immutable_lab
    lab.add_policy_holder()
    node, unpinned = node_with_limit_25(lab), lab.ec2_node()
    unpinned.add_driver(answer=26)
    for one in (node, unpinned):
        one.run_once("--allow-swap")
    assert holder_problems(lab) == []
    lab.remove_policy_holder()
    assert holder_problems(lab) == [(node.name, EBS)]

    agent = node.start_agent("--allow-swap", PROBE_OFTEN)
    assert agent.metric("holder_missing", driver=EBS) == 1
    assert "no admission policy or webhook protects the pinned CSINode count" in agent.log
    assert wait_for(lambda: node.events("HolderMissing"))
    assert holder_problems(lab, kubeconfig=node.kubeconfig) == [(node.name, EBS)]  # It may not list policies.

    lab.add_policy_holder()
    wait_for(lambda: (agent.metric("holder_missing", driver=EBS), holder_problems(lab)), (0, []))


def test_status_names_a_webhook_holder_that_is_installed_and_down(lab):
    controller = lab.add_webhook_holder()
    node = node_with_limit_25(lab)
    node.start_agent(PROBE_OFTEN)
    assert holder_problems(lab) == []
    controller.kill()
    wait_for(lambda: holder_problems(lab), [(node.name, EBS)])


def test_a_pin_that_differs_from_an_immutable_count_blocks_no_other_driver_and_is_deleted(immutable_lab):
    node = node_with_limit_25(immutable_lab)
    immutable_lab.api.patch(node.csinode_path, {"metadata": {"annotations": {PIN: "3"}}})
    immutable_lab.add_policy_holder()
    node.set_entry("other.example", 5)
    node.start_agent()
    assert (node.count(), node.pin()) == (26, None)


def test_the_startup_taint_is_lifted_after_its_time_with_a_warning(lab):
    taints = [{"key": key, "effect": "NoSchedule"} for key in (STARTUP_TAINT, "dedicated")]
    node = lab.ec2_node(taints=taints)
    node.start_agent(f"--wait-for-driver={EBS}", "--startup-timeout=1")
    (message,) = wait_for(lambda: node.events("StartupTimedOut"))
    assert f"still waiting for {EBS} (DriverNotRegistered)" in message
    assert node.taints() == ["dedicated"]


@pytest.mark.parametrize("setting", [{"limit": 10}, {"reserve": 16}])
def test_by_default_the_startup_taint_waits_for_an_installed_driver_that_a_rule_knows(lab, setting):
    lab.set_rules({"driver": EBS, **setting}, {"driver": "absent.example", "limit": 3})
    lab.csi_driver(EBS)
    lab.csi_driver("unlimited.example")
    node, never = (lab.node(taints=[{"key": STARTUP_TAINT, "effect": "NoSchedule"}]) for _ in range(2))
    node.run_once()
    assert node.taints() == [STARTUP_TAINT]
    node.add_driver(answer=26)
    node.run_once()
    assert (node.taints(), node.count()) == ([], 10)

    never.run_once("--startup-timeout=0")
    assert never.events("StartupTimedOut")[0].endswith(f"still waiting for {EBS} (DriverNotRegistered)")


@pytest.mark.parametrize(
    ("effect", "taints_in_mid_swap", "writes"),
    [("NoSchedule", [STARTUP_TAINT], 1), ("PreferNoSchedule", [STARTUP_TAINT, SWAP_TAINT], 2)],
)
def test_behind_the_startup_taint_a_swap_has_no_taint_of_its_own_and_no_spread(
    immutable_lab, effect, taints_in_mid_swap, writes
):
    lab, flags = immutable_lab, ("--allow-swap", "--swap-spread=86400")
    lab.add_policy_holder()
    lab.set_rules({"driver": EBS, "limit": 10})
    node = lab.node(taints=[{"key": STARTUP_TAINT, "effect": effect}])
    node.add_driver(answer=26)
    node.run_until_killed(writes, *flags)
    assert (node.entry(), node.taints()) == (None, taints_in_mid_swap)
    node.start_agent(*flags)
    wait_for(lambda: (node.count(), node.taints()), (10, []))


def assert_nothing_left(node, entry):
    assert (node.published(), node.report(), node.condition(), node.taints()) == ({}, {}, {}, [])
    assert (node.entry(), node.csinode_annotations()) == (entry, {})


@pytest.mark.parametrize(
    "any_lab", [MUTABLE, pytest.param(IMMUTABLE_WITH_POLICY, marks=pytest.mark.slow)], indirect=True
)
def test_prune_removes_everything_with_or_without_the_holder(any_lab):
    lab = any_lab
    lab.add_policy_holder()
    nodes = [node_with_limit_25(lab), node_with_limit_25(lab)]
    entry = nodes[0].entry()
    nodes[0].run_once("--allow-swap")
    assert nodes[0].pin() == "25"
    assert lab.cli("prune", "--dry-run").stdout == f"{nodes[0].name}: would be pruned\n"
    assert lab.cli("prune").stdout == f"{nodes[0].name}: pruned\n"
    assert_nothing_left(nodes[0], entry)

    nodes[1].run_once("--allow-swap")
    lab.api.patch(nodes[1].path, {"spec": {"taints": [{"key": STARTUP_TAINT, "effect": "NoSchedule"}]}})
    lab.remove_policy_holder()
    lab.cli("prune")
    assert_nothing_left(nodes[1], entry)


def test_prune_finishes_a_swap_that_was_cut_short(immutable_lab):
    immutable_lab.add_policy_holder()
    node = node_with_limit_25(immutable_lab)
    entry = node.entry()
    node.run_until_killed(2, "--allow-swap", "--swap-spread=0")
    assert (node.entry(), node.taints()) == (None, [SWAP_TAINT])
    immutable_lab.cli("prune")
    assert_nothing_left(node, entry)


def test_prune_lifts_the_startup_taint_that_an_agent_was_given_as_two_words(lab):
    node = lab.node(taints=[{"key": "example.com/own", "effect": "NoSchedule"}])
    node.new_token(arguments=["run", "--startup-taint", "example.com/own"])
    lab.cli("prune", node.name)
    assert node.taints() == []


def test_prune_cleans_only_the_nodes_that_it_is_given(lab):
    lab.add_policy_holder()
    named, selected, other = (node_with_limit_25(lab, labels={"pool": pool}) for pool in ("a", "b", "c"))
    entry = other.entry()
    for node in (named, selected, other):
        node.run_once()
    for words in ([other.name, "nosuch"], ["-l", ""], ["-l", "pool=z"], [other.name, "--quota"], [other.name, "-la"]):
        assert lab.cli("prune", *words, check=False).returncode != 0, words
    assert lab.cli("prune", f"node/{named.name}").stdout == f"{named.name}: pruned\n"
    assert lab.cli("prune", "-l", "pool=b").stdout == f"{selected.name}: pruned\n"
    assert_nothing_left(named, entry)
    assert_nothing_left(selected, entry)
    assert (other.count(), other.pin()) == (25, "25")


@pytest.mark.parametrize("any_lab", [MUTABLE, IMMUTABLE_WITH_POLICY], indirect=True)
def test_an_agent_that_only_observes_gives_everything_back_and_still_reports(any_lab):
    lab = any_lab
    lab.add_policy_holder()
    node = node_with_limit_25(lab)
    node.run_once("--allow-swap", "--swap-spread=0", "--slot-resource")
    assert "Corrected the CSINode count on 1 node, by 1 slot in all." in lab.cli("status").stdout
    assert "Corrected the CSINode count on 1 node" in lab.cli("status", "-ohtml").stdout
    lab.api.patch(node.path, {"spec": {"taints": [{"key": STARTUP_TAINT, "effect": "NoSchedule"}]}})

    agent = node.start_agent("--observe-only")
    wait_for(lambda: (node.count(), node.csinode_annotations(), node.taints()), (26, {}, []))
    assert (node.read()["status"]["capacity"].keys(), node.reason()) == ({"cpu", "memory", "pods"}, "ObserveOnly")
    assert (agent.metric("overpromised_slots", driver=EBS), agent.metric("observe_only")) == (1, 1)
    shown = json.loads(lab.cli("status", "-ojson").stdout)
    assert [(row["limit"], row["count"], row["enforced"]) for row in shown["limits"]] == [(25, 26, False)]
    assert shown["totals"][0]["correctedNodes"] == 0

    node.host.add_interface()
    wait_for(lambda: f"{EBS}: limit 24" in lab.cli("explain", node.name).stdout)
    assert (node.count(), node.published()) == (26, {})
    cause = "Now: 2 network interfaces beyond the first (-2). Before: 1 network interface beyond the first (-1)"
    wait_for(lambda: node.events("LimitChanged")[-1], f"{EBS} has the limit 24 (was 25). {cause}")


def test_one_failing_node_does_not_stop_prune(lab):
    failing, other = node_with_limit_25(lab, name="a-failing-node"), node_with_limit_25(lab)
    entry = other.entry()
    failing.run_once()
    other.run_once()
    lab.forbid(f"object.metadata.name == '{failing.name}'", lambda: lab.api.patch(failing.csinode_path, {}))
    done = lab.cli("prune", check=False)
    assert done.returncode == 1
    assert "1 node of 2 could not be pruned" in done.stderr
    assert_nothing_left(other, entry)
