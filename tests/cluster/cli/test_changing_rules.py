"""A rule that is a mistake is caught before, named after, and can be tried on a few nodes first."""

import json

import pytest

from nodeagent.agent.cluster import AgentOptions
from nodeagent.agent.loop import Agent
from nodeagent.base.names import EBS, OS_LABEL, REPORT_ANNOTATION
from nodeagent.kube.api import Api
from tests.lab.pod_specs import container
from tests.lab.waiting import wait_for

CEPH = "rbd.csi.ceph.com"


def validate(lab, rule, **options):
    done = lab.cli(
        "validate",
        "-",
        "--against-cluster",
        "--check",
        "-ojson",
        input=json.dumps({"rules": [rule]}),
        check=False,
        **options,
    )
    return done.returncode, json.loads(done.stdout)


def status(lab):
    answer = json.loads(lab.cli("status", "-ojson").stdout)
    return [each["kind"] for each in answer["problems"]], [each["kind"] for each in answer["warnings"]], answer


@pytest.mark.parametrize(
    ("rule", "warning", "problems", "warnings"),
    [
        ({"reserve": 200}, "no slots are left by `reserve: 200`", ["RuleLeavesNoSlots"], ["LimitBelowUse"]),
        ({"limit": 0, "nodes": ["node-*"]}, "no slots are left", [], ["RuleLeavesNoSlots", "LimitBelowUse"]),
        ({"limit": 2}, "below what pods use", [], ["LimitBelowUse"]),
        ({"limit": 30}, "above the discovered 26", [], ["RuleAboveDiscovered"]),
        ({"limit": 9, "driver": "ebs.csi.aws.co"}, f"Did you mean {EBS}?", ["RuleDriverMisspelt"], []),
        ({"limit": 3}, None, [], []),
    ],
)
def test_validate_warns_of_what_status_then_names(lab, rule, warning, problems, warnings):
    rule = {"driver": EBS} | rule
    node = lab.ec2_node()
    node.set_entry(EBS, 26)
    lab.workloads.pod([lab.workloads.claim() for _ in range(3)], nodeName=node.name, containers=[container(cpu="60")])
    node.run_once()
    code, answer = validate(lab, rule)
    assert (code, answer["changes"][0]["used"]) == (1 if warning else 0, 3 if rule["driver"] == EBS else 0)
    assert warning in " ".join(answer["warnings"]) if warning else answer["warnings"] == []

    lab.set_rules(rule)
    node.run_once()
    assert status(lab)[:2] == (problems, warnings)


def test_before_any_agent_reports_validate_still_knows_what_it_knows_offline(lab):
    lab.node().set_entry(EBS, 26)
    code, answer = validate(lab, {"driver": EBS, "reserve": 200})
    assert (code, "reserves 200" in answer["warnings"][0]) == (1, True)


def test_nodes_that_validate_could_not_check_are_a_warning(lab):
    rule = {"driver": EBS, "limit": 2}
    checked = lab.ec2_node()
    checked.add_driver()
    checked.run_once()
    lab.node({OS_LABEL: "windows"})  # No rule reaches a node that runs no agent.
    assert validate(lab, rule)[0] == 0

    busy, corrupt = lab.node(name="busy"), lab.node(name="corrupt", annotations={REPORT_ANNOTATION: "{"})
    busy.set_entry(EBS, 26)
    lab.workloads.pod([lab.workloads.claim() for _ in range(20)], nodeName=busy.name)
    code, answer = validate(lab, rule)
    assert (code, answer["unchecked"], len(answer["changes"])) == (1, [busy.name, corrupt.name], 1)
    assert [warning.startswith("2 nodes could not be checked") for warning in answer["warnings"]] == [True]
    shown = lab.cli("validate", "-", "--against-cluster", input=json.dumps({"rules": [rule]})).stdout
    assert "The limits of 1 node would change, and perhaps those of 2 more." in shown


def test_validate_needs_to_list_only_nodes_and_config_maps(lab):
    node = lab.ec2_node()
    node.list_volumes(EBS, attached=["vol-1", "vol-2"])
    node.run_once()
    code, answer = validate(lab, {"driver": EBS, "limit": 1}, kubeconfig=lab.reader("nodes", "configmaps"))
    assert (code, [(change["after"], change["used"]) for change in answer["changes"]]) == (1, [(1, 2)])


def test_a_rule_for_a_driver_that_never_ran_on_a_node_raises_no_alarm_and_adds_no_slots(lab):
    lab.csi_driver(CEPH)
    lab.set_rules({"driver": CEPH, "limit": 50})
    running, lacking = lab.node(), lab.node()
    running.set_entry(CEPH, 0)
    running.run_once()
    agent = lacking.start_agent()
    assert lacking.published() == {f"attachable-volumes-csi-{CEPH}": "50"}
    assert (lacking.reason(), agent.metric("slots", driver=CEPH)) == ("NoLimits", None)
    problems, _, answer = status(lab)
    assert (problems, [(total["nodes"], total["free"]) for total in answer["totals"]]) == ([], [(1, 50)])

    agent.stop()
    lacking.run_once(f"--wait-for-driver={CEPH}")
    running.remove_entry(CEPH)
    running.run_once()
    assert (lacking.reason(), running.reason()) == ("DriverNotRegistered", "DriverNotRegistered")


@pytest.mark.parametrize("size", [20, pytest.param(200, marks=pytest.mark.slow)])
def test_a_rollout_reaches_nested_sets_of_about_its_share(lab, size):
    nodes = [lab.node(name=f"ip-10-0-{number // 50}-{number % 50}") for number in range(size)]
    for node in nodes:
        node.set_entry(EBS, 26)

    def run_agents():
        for node in nodes:
            Agent(Api(str(node.kubeconfig)), AgentOptions(node.name, host_root=node.host.root)).run_once()

    run_agents()
    reached = set()
    for share in (0, 10, 50, 100):
        rule = {"driver": EBS, "limit": 9, "rollout": f"{share}%"}
        _, answer = validate(lab, rule)
        assert answer["warnings"] == []
        lab.set_rules(rule)
        run_agents()
        earlier, reached = reached, {node.name for node in nodes if node.count() == 9}
        print(f"{share}%: {len(reached)} of {size}")
        assert earlier <= reached
        assert reached - earlier == {change["node"] for change in answer["changes"]}
        spread = 2.5 * (size * share * (100 - share)) ** 0.5 / 100  # Standard deviations.
        assert abs(len(reached) - size * share / 100) <= spread


def test_without_sockets_the_kubelets_record_is_the_answer(lab):
    lab.add_policy_holder()
    node = lab.ec2_node(interfaces=3)
    plugins = [node.add_driver(answer=26), node.add_driver("other.example", answer=9)]
    node.start_agent().stop()
    before, calls = node.published(), [plugin.calls.copy() for plugin in plugins]
    node.start_agent("--no-csi-sockets").wait_for_scans()
    assert (node.published(), node.count(), "problems" in node.report()) == (before, 24, False)

    node.remove_entry("other.example")
    wait_for(node.reason, "DriverNotRegistered")
    assert node.published() == before
    plugins[0].answer = 20
    node.register_again(plugins[0])
    wait_for(node.count, 20)
    assert [plugin.calls for plugin in plugins] == calls
    assert "No socket" not in lab.cli("explain", node.name).stdout


def test_in_the_pod_explain_local_takes_ownership_from_the_node(lab):
    node = lab.ec2_node(disks=2)
    plugin = node.add_driver(answer=20)
    node.host.add_ebs_disk("vol-0abc")
    node.list_volumes(EBS, attached=["vol-0abc"])
    flags = ["explain", "--local", f"--host-root={node.host.root}", "-ojson"]
    (driver,) = json.loads(lab.cli(*flags, kubeconfig=node.kubeconfig, env={"NODE_NAME": node.name}).stdout)["drivers"]
    owners = [device["owner"] for device in driver["devices"] if device["kind"] == "disk"]
    assert (driver["limit"], owners, plugin.calls["NodeGetInfo"]) == (20, ["root", "foreign", "kubernetes"], 0)
    for name, config in (("absent", None), (node.name, "/dev/null")):
        assert "may be a pod's" in lab.cli(*flags, f"--node-name={name}", kubeconfig=config).stdout
