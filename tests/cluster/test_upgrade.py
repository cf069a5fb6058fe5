"""From a release to this one and back, each with its own chart's holder, and no limit moves."""

import contextlib
import json

import pytest
import yaml

from nodeagent.base.names import AZURE, EBS, GCE
from nodeagent.base.values import to_json
from nodeagent.controller.rescue import history as rescues
from nodeagent.limits.ceiling import LONGEST_WAIT, Ceiling
from nodeagent.limits.report import Report
from nodeagent.limits.report_format import encode_report
from nodeagent.limits.report_schema import StoredReport
from tests.lab import REPOSITORY, chart
from tests.lab.attaching import Cloud
from tests.lab.control_plane import IMMUTABLE_WITH_POLICY, MUTABLE
from tests.lab.history import History
from tests.lab.karpenter import SLOT_RESOURCE
from tests.lab.platforms import CinderVirtio
from tests.lab.process import VOLUME_LIMITS
from tests.lab.released import E046289, FIRST, LATEST, RELEASES, frozen
from tests.lab.waiting import wait_for

pytestmark = pytest.mark.slow

SOCKETLESS, UNLIMITED = "socketless.example", "unlimited.example"
FLAGS = ("--allow-swap", "--swap-spread=0", "--probe-interval=0.3")


def use_holder_of(lab, source):
    flags = ["--show-only=templates/holder-policy.yaml", f"--api-versions={chart.holder_api(lab.plane.policy_version)}"]
    policy, _ = yaml.safe_load_all(chart.helm("template", chart.RELEASE, source / "daemonset/chart", *flags).stdout)
    lab.api.patch(f"{chart.path_of(policy)}/{policy['metadata']['name']}", {"spec": policy["spec"]})


def fleet(lab):
    """The limit of each driver, by node. Between them they fill every part of the report."""
    ec2, azure = lab.ec2_node(interfaces=2, disks=2), lab.node()
    ec2.add_driver(answer=26)
    ec2.set_entry(SOCKETLESS, 10)
    ec2.add_driver(UNLIMITED, answer=2**63 - 1)
    azure.host.as_azure()
    for lun in range(2):
        azure.host.add_azure_disk(lun)
    azure.list_volumes(AZURE, attached=["pvc-1"])
    azure.add_driver(AZURE, answer=8)
    gce = lab.node(labels={"node.kubernetes.io/instance-type": "n4-standard-4"})
    gce.host.as_gce().add_gce_disk("forgotten")
    gce.add_driver(GCE, answer=15)
    lab.set_rules(
        {"driver": EBS, "reserve": 2, "nodes": [ec2.name]},
        {"driver": SOCKETLESS, "reserve": 1, "nodes": [ec2.name]},
        {"driver": UNLIMITED, "limit": 5, "nodes": [ec2.name]},
    )
    return {ec2: {EBS: 22, SOCKETLESS: 9, UNLIMITED: 5}, azure: {AZURE: 7}, gce: {GCE: 14}}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("release", RELEASES, ids=str)
@pytest.mark.parametrize("any_lab", [MUTABLE, IMMUTABLE_WITH_POLICY], indirect=True)
def test_an_upgrade_and_a_rollback_under_a_broken_rule_move_no_limit(any_lab, release):
    lab = any_lab
    old, new = (release.source(), release.program()), (REPOSITORY, VOLUME_LIMITS)
    lab.add_policy_holder()
    use_holder_of(lab, release.source())
    limits = fleet(lab)
    for node, by_driver in limits.items():
        agent = node.start_agent(*FLAGS, program=release.program())
        wait_for(lambda n=node, wanted=by_driver: ({d: n.count(d) for d in wanted}, n.taints()), (by_driver, []))
        agent.stop()
    lab.set_overrides({"rules.yaml": "rules: ["})

    keys_stored = set()
    with contextlib.ExitStack() as stack:
        histories = {
            (limit, node.name, driver): stack.enter_context(History(node, driver))
            for node, by_driver in limits.items()
            for driver, limit in by_driver.items()
        }
        for source, program in (new, old, new, old):
            use_holder_of(lab, source)
            agents = [node.start_agent(*FLAGS, program=program) for node in limits]
            if program == VOLUME_LIMITS:  # It leaves its word of a missing holder for the next one to read.
                lab.remove_policy_holder()
                wait_for(lambda: all(node.report().get("unheldPins") for node in limits))
            for node, agent in zip(limits, agents, strict=True):
                agent.wait_for_scans()
                assert agent.metric("unreadable_reports_total") == 0
                assert list(node.report()["problems"]) == ["override:overrides/rules.yaml"]
                agent.stop()
                keys_stored |= node.report().keys()
            if program == VOLUME_LIMITS:
                lab.add_policy_holder()
            for _, reader in (old, new):
                assert "NoReport" not in lab.cli("status", program=reader).stdout
                assert all("limit" in lab.cli("explain", node.name, program=reader).stdout for node in limits)
    assert {key: history.numbers for key, history in histories.items()} == {key: {key[0]} for key in histories}

    # Whatever is added to the report must show up in this test or those below. `held` is as old as the frozen report.
    every_key = to_json(StoredReport(1, (), ())).keys()
    assert every_key - keys_stored - frozen("report-v1.json").keys() == {
        "held",
        "heldForRollback",
        "ceilings",
        "forgotten",
        "uncounted",
        "isObserveOnly",
    }


def test_the_latest_release_keeps_a_ceiling_that_was_learned_today_and_hands_it_back(attaching_lab):
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    node = cloud.node(holds=2)
    cloud.fill(node, 2)
    agent = node.start_agent()
    cloud.workload("StatefulSet", "db", node)
    wait_for(lambda: (bool(node.report().get("ceilings")), node.count(cloud.driver)), (True, 2))
    agent.stop()
    with History(node, cloud.driver) as history:
        for program in (LATEST.program(), VOLUME_LIMITS):
            assert f"{cloud.driver}: limit 2" in lab.cli("explain", node.name, program=program).stdout
            agent = node.start_agent(program=program)
            agent.wait_for_scans()
            assert agent.metric("unreadable_reports_total") == 0
            agent.stop()
    assert history.numbers == {2}


READS_A_REPORT = """
import sys
from nodeagent.limits.report_format import read_report
report = read_report({"metadata": {"annotations": {"volumelimits.io/report": sys.stdin.read()}}})
print([ceiling.limit for ceiling in report.ceilings.values()], [ceiling.wait for ceiling in report.ceilings.values()])
"""
READS_A_HISTORY = """
import sys
from nodeagent.base.values import adapter
from nodeagent.controller.rescue.history import History
history = adapter(History).validate_json(sys.stdin.read())
print(history.claims["shop/data"].count, history.evictions[0].node)
"""


def test_the_second_release_reads_every_field_of_todays_ceilings_and_history():
    guess = Ceiling(
        5, 1, 180, 9, 4, 9, 1, "mark", True, 9, True, 2, None, "ssd", 16, "m5.large", 25, replaced=Ceiling(20)
    )
    ceilings = {"a.example": guess, "b.example": Ceiling(8, wait=LONGEST_WAIT, maximum=8)}
    report = Report(ceilings=ceilings, forgotten="request", uncounted={"a.example": 1})
    assert E046289.python(READS_A_REPORT, input=encode_report(report)) == f"[6, 8] [180, {LONGEST_WAIT}]\n"

    awaited = {"uid": rescues.Awaited("shop", "StatefulSet.apps", "db", ("uid",), 9, 9)}
    history = rescues.History(1, {"shop/data": rescues.Attempts(2, 9, "mark")}, (rescues.Eviction("a", 9),), awaited)
    assert E046289.python(READS_A_HISTORY, input=json.dumps(to_json(history))) == "2 a\n"


def test_the_first_release_reads_a_report_with_a_learned_ceiling(attaching_lab):
    """It knows no ceilings, so it goes back to the CSI driver's answer."""
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    node = cloud.node(holds=2)
    cloud.fill(node, 2)
    agent = node.start_agent()
    cloud.workload("StatefulSet", "db", node)
    wait_for(lambda: node.report().get("ceilings"))
    agent.stop()
    assert f"{cloud.driver}: limit 2" in lab.cli("explain", node.name, program=FIRST.program()).stdout
    assert node.start_agent(program=FIRST.program()).metric("unreadable_reports_total") == 0
    wait_for(lambda: node.count(cloud.driver), 256)


def test_the_first_release_keeps_a_limit_that_rests_on_a_rule_that_it_cannot_read(lab):
    node = lab.node()
    machine = CinderVirtio(node.host)
    machine.plug(0)
    node.add_driver(machine.driver, answer=256)
    lab.set_rules(machine.rule)
    node.start_agent().stop()
    with History(node, machine.driver) as history:
        for program in (FIRST.program(), VOLUME_LIMITS):
            assert f"{machine.driver}: limit 24" in lab.cli("explain", node.name, program=FIRST.program()).stdout
            agent = node.start_agent(program=program)
            agent.wait_for_scans()
            assert agent.metric("unreadable_reports_total") == 0
            agent.stop()
    assert history.numbers == {24}


@pytest.mark.parametrize("release", [FIRST, E046289], ids=str)
def test_a_release_reads_a_report_with_a_slot_resource_and_leaves_that_to_a_later_prune(lab, release):
    node = lab.ec2_node(interfaces=2)
    node.add_driver(answer=26)
    node.run_once("--slot-resource")
    assert SLOT_RESOURCE in node.report()["keys"]
    node.start_agent(program=release.program()).stop()
    assert (node.limit(), node.events("ReportUnreadable")) == (25, [])
    assert node.read()["status"]["allocatable"][SLOT_RESOURCE] == "1M"
    lab.cli("prune")
    assert SLOT_RESOURCE not in str(node.read()["status"])
