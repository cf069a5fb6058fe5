"""From a release to this one, and release 0.2 beside this one during a rolling upgrade. No limit moves."""

import contextlib
import json

import pytest
import yaml

from nodeagent.base.names import AZURE, EBS, GCE, volume_keys
from nodeagent.base.quantities import KUBELET_MAX_COUNT, NO_LIMIT
from nodeagent.controller.rescue import history as rescues
from nodeagent.limits.csinode import DriverEntry, annotations_for, entries_of
from nodeagent.limits.learning import LONGEST_WAIT, LearnedLimit
from nodeagent.limits.report import Report
from nodeagent.limits.report_format import StoredReport, decode_report, encode_report
from tests.lab import REPOSITORY, chart
from tests.lab.attaching import Cloud
from tests.lab.control_plane import IMMUTABLE_WITH_POLICY, MUTABLE
from tests.lab.history import History
from tests.lab.platforms import CinderVirtio
from tests.lab.process import VOLUME_LIMITS
from tests.lab.released import E046289, LATEST, RELEASES, frozen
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
def test_an_upgrade_under_a_broken_rule_move_no_limit(any_lab, release):
    lab = any_lab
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
        agents = [node.start_agent(*FLAGS) for node in limits]
        for agent in agents:  # The agents may be replaced before the holder is.
            agent.wait_for_scans()
        use_holder_of(lab, REPOSITORY)
        lab.remove_policy_holder()  # A missing holder fills one more key of the report.
        wait_for(lambda: all(node.report().get("unheldPins") for node in limits))
        for node, agent in zip(limits, agents, strict=True):
            agent.wait_for_scans()
            assert agent.metric("unreadable_reports_total") == 0
            assert list(node.report()["problems"]) == ["override:overrides/rules.yaml"]
            agent.stop()
            keys_stored |= node.report().keys()
        lab.add_policy_holder()
        for reader in (LATEST.program(), VOLUME_LIMITS):
            assert "NoReport" not in lab.cli("status", program=reader).stdout
            assert all("limit" in lab.cli("explain", node.name, program=reader).stdout for node in limits)
    assert {key: history.numbers for key, history in histories.items()} == {key: {key[0]} for key in histories}

    # Whatever is added to the report must show up in this test or those below. `held` is as old as the frozen report.
    every_key = set(StoredReport.__struct_encode_fields__)
    assert every_key - keys_stored - frozen("report-v1.json").keys() == {
        "held",
        "ceilings",
        "forgotten",
        "uncounted",
        "isObserveOnly",
    }


@pytest.mark.timeout(600)
def test_a_running_agent_of_0_2_is_upgraded_and_no_limit_count_or_pin_moves(attaching_lab):
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    lab.add_policy_holder()
    use_holder_of(lab, LATEST.source())
    node = cloud.node(holds=2)
    machine = CinderVirtio(node.host)
    machine.plug("foreign")
    node.add_driver(machine.driver, answer=256)
    lab.set_rules(machine.rule | {"rollout": "100%"})
    cloud.fill(node, 2)
    old_agent = node.start_agent(program=LATEST.program())
    cloud.workload("StatefulSet", "db", node, volumes=2)  # Two refused volumes keep the trial closed.
    limits = {machine.driver: 24, cloud.driver: 2}
    wait_for(lambda: {driver: node.count(driver) for driver in limits}, limits)
    wait_for(lambda: {driver: node.limit(volume_keys(driver)[0]) for driver in limits}, limits)
    assert "heldForRollback" in node.report()
    annotations = node.csinode_annotations()

    with contextlib.ExitStack() as stack:
        histories = {driver: stack.enter_context(PinnedHistory(node, driver)) for driver in limits}
        lab.set_overrides({"rules.yaml": "rules: ["})  # From here on, only the report has the rule.
        wait_for(lambda: node.report().get("problems"))
        old_agent.stop()
        agent = node.start_agent()
        agent.wait_for_scans()
        node.set_entry(machine.driver, 256)  # The kubelet writes, and 0.2's holder keeps today's pin.
        use_holder_of(lab, REPOSITORY)
        agent.wait_for_scans()
        assert agent.metric("unreadable_reports_total") == 0

    assert {driver: (history.numbers, history.pins) for driver, history in histories.items()} == {
        driver: ({limit}, {limit}) for driver, limit in limits.items()
    }
    assert (node.csinode_annotations(), node.report()["ceilings"][cloud.driver]["volumes"]) == (annotations, 2)
    for program in (LATEST.program(), VOLUME_LIMITS):
        explained = lab.cli("explain", node.name, program=program).stdout
        assert all(f"{driver}: limit {limit}" in explained for driver, limit in limits.items())


class PinnedHistory(History):
    """Also records every pin. `pins` holds None if the pin was ever missing."""

    def __init__(self, node, driver):
        super().__init__(node, driver)
        self.pins = set()

    def _number_in(self, item):
        if item["kind"] == "CSINode":
            self.pins.add(entries_of(item).get(self._driver, DriverEntry()).pin)
        return super()._number_in(item)


READS_A_REPORT = """
import sys
from nodeagent.limits.report_format import read_report
report = read_report({"metadata": {"annotations": {"volumelimits.io/report": sys.stdin.read()}}})
print([ceiling.limit for ceiling in report.ceilings.values()], [ceiling.wait for ceiling in report.ceilings.values()])
"""
READS_RULES = """
import sys
from nodeagent.limits.decision import decide
from nodeagent.limits.report_format import decode_report
report = decode_report(sys.stdin.read())
print([(rule.field, rule.value) for rule in report.drivers[0].rules], decide(report.inputs)[0].limit)
"""
READS_ANSWERS = """
import json, sys
from nodeagent.limits.csinode import entries_of
entries = entries_of({"metadata": {"annotations": json.load(sys.stdin)}})
print({driver: (entry.pin, entry.saved_answer) for driver, entry in sorted(entries.items())})
"""
READS_A_HISTORY = """
import sys
from nodeagent.base.values import adapter
from nodeagent.controller.rescue.history import History
history = adapter(History).validate_json(sys.stdin.read())
print(history.claims["shop/data"].count, history.evictions[0].node)
"""


def test_release_0_2_reads_every_field_of_todays_ceilings_and_history():
    guess = LearnedLimit(
        5, 1, 180, 9, 4, 9, 1, "mark", True, 9, True, 2, None, "ssd", 16, "m5.large", 25, replaced=LearnedLimit(20)
    )
    learned_limits = {"a.example": guess, "b.example": LearnedLimit(8, wait=LONGEST_WAIT, maximum=8)}
    report = Report(learned_limits=learned_limits, forgotten="request", uncounted={"a.example": 1})
    assert LATEST.python(READS_A_REPORT, input=encode_report(report)) == f"[10, 8] [180, {LONGEST_WAIT}]\n"

    awaited = {"uid": rescues.Awaited("shop", "StatefulSet.apps", "db", ("uid",), 9, 9)}
    history = rescues.History(1, {"shop/data": rescues.Attempts(2, 9, "mark")}, (rescues.Eviction("a", 9),), awaited)
    assert LATEST.python(READS_A_HISTORY, input=rescues.encode(history)) == "2 a\n"


def test_release_0_2_reads_a_rules_slots_in_todays_report():
    text = encode_report(decode_report(json.dumps(E046289.frozen("report-v1.json"))))
    assert LATEST.python(READS_RULES, input=text) == "[('slots', 20)] 19\n"


def test_release_0_2_reads_todays_pins_and_answers():
    stored = {"largest": (5, KUBELET_MAX_COUNT), "none": (5, NO_LIMIT), "usual": (24, 26), "zero": (0, 0)}
    entries = {driver: DriverEntry(pin=pin, saved_answer=answer) for driver, (pin, answer) in stored.items()}
    assert LATEST.python(READS_ANSWERS, input=json.dumps(annotations_for(entries))) == f"{stored}\n"
