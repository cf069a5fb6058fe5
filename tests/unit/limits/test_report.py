"""The stored report: what is unreadable, and how large it may get."""

import contextlib
import copy
import dataclasses
import json
import re

import pytest
from msgspec.structs import replace

from drivers.override import OverrideDriver
from nodeagent.base.names import ANSWER_PREFIX, EBS
from nodeagent.findings import Device, Failure, Finding, NodeView
from nodeagent.limits.csinode import annotations_for, entries_of
from nodeagent.limits.decision import decide
from nodeagent.limits.inputs import MAX_DRIVERS_IN_ALL, Input, Inputs
from nodeagent.limits.learning import FIRST_WAIT, HOUR, LearnedLimit
from nodeagent.limits.report import Report, key_values
from nodeagent.limits.report_format import (
    MAX_BYTES,
    StoredDevice,
    StoredFinding,
    StoredReport,
    UnreadableReportError,
    decode_stored_report,
    encode_report,
    read_report,
    storable,
)
from nodeagent.rules.rule import NodeIdentity, Setting
from tests.lab.released import E046289, LATEST, RELEASES, frozen
from tests.unit.helpers import places

RULE_FOR_NO_DRIVER = {"driver": "no name", "field": "limit", "value": 1, "configMap": "c", "key": "k", "position": 1}


def read(text):
    return read_report({"metadata": {"annotations": {"volumelimits.io/report": text}}})


@pytest.mark.parametrize("text", ["", "{", "[]", '{"version": 2}', '{"version": 1, "keys": 3}'])
def test_an_unreadable_report_says_so(text):
    with pytest.raises(UnreadableReportError):
        read(text)


@pytest.mark.parametrize(
    ("field", "value"),
    [("limit", "max"), ("limit", 10**9), ("reserve", "host"), ("source", 3), ("source", "max"), ("capacity", "csi")],
)
def test_a_stored_setting_that_no_rule_could_give_is_corruption(field, value):
    stored = frozen("report-v1.json")
    stored["inputs"]["override:overrides/rules.yaml"]["settings"][0] |= {"field": field, "value": value}
    with pytest.raises(UnreadableReportError, match=f"a rule's {field} cannot be"):
        read(json.dumps(stored))


@pytest.mark.parametrize("odd", [None, -1, 0, 10**9, 2**70, True, "", "max", "limit", "csi", "deduction", [], {}])
def test_whatever_stands_in_a_report_it_is_refused_or_can_be_decided_on(odd):
    stored, opened = frozen("report-v1.json"), 0
    stored["inputs"]["csi:ebs.csi.aws.com-reg.sock"]["findings"][0]["memo"] = {"latest": 20, "seen": 20}
    for *parents, last in places(stored):
        holder = changed = copy.deepcopy(stored)
        for step in parents:
            holder = holder[step]
        holder[last] = odd
        with contextlib.suppress(UnreadableReportError):
            report = read(json.dumps(changed))
            assert all(amount >= 0 for amount in key_values(decide(report.inputs, report.held)).values())
            opened += 1
    assert opened


def report_for(keys, *findings):
    config_map = {"metadata": {"name": "c" * 253}, "data": keys}
    inputs = Inputs({})
    readings = {"override": OverrideDriver().inspect(NodeView(config_maps=[config_map])), "host": findings}
    inputs.update(readings, NodeIdentity("node", {}, ""), 0)
    decisions = decide(inputs.good)
    return Report(tuple(key_values(decisions)), decisions, inputs=inputs.good, problems=inputs.problems)


def rule_for(driver, number):
    return f"rules: [{{driver: {driver}, limit: {number + 1}, reserve: 1, source: csi, capacity: 8Pi}}]"


@pytest.mark.parametrize(
    ("keys", "findings"),
    [
        pytest.param({f"{n:04}": rule_for("a", n) for n in range(1500)}, [], id="one driver"),
        pytest.param({f"{n:0253}": rule_for(f"{n:063}", n) for n in range(1500)}, [], id="a driver each"),
        pytest.param({f"{n:04}": "rules: [" for n in range(1500)}, [], id="all broken"),
        pytest.param({}, [Finding("a", 5, notes=("x" * 300_000,))], id="a wordy driver"),
    ],
)
def test_the_report_is_bounded_and_keeps_every_limit(keys, findings):
    whole = report_for(keys, *findings)
    assert len(encode_report(whole)) > 256 * 1024
    stored = read(encode_report(storable(whole)))
    assert len(encode_report(stored)) <= MAX_BYTES
    assert (stored.keys, key_values(stored.drivers)) == (whole.keys, key_values(whole.drivers))
    after_a_restart_with_every_source_failing = decide(stored.inputs, stored.held)
    assert [d.limit for d in after_a_restart_with_every_source_failing] == [d.limit for d in whole.drivers]


def test_a_key_that_brings_too_many_drivers_says_so():
    config_map = {"metadata": {"name": "c"}, "data": {f"{n:04}": rule_for(f"d{n}", n) for n in range(302)}}
    failures = [r for r in OverrideDriver().inspect(NodeView(config_maps=[config_map])) if isinstance(r, Failure)]
    assert [failure.part for failure in failures] == ["c/0300", "c/0301"]
    assert f"more than {MAX_DRIVERS_IN_ALL} different drivers" in failures[0].message


@pytest.mark.parametrize(
    ("source", "path", "word"),
    [
        ("ebs", ("findings", 0, "origin"), "hypervisor"),
        ("ebs", ("findings", 0, "devices", 0, "kind"), "gpu"),
        ("override:overrides/rules.yaml", ("settings", 1, "field"), "reservePercent"),
        ("override:overrides/rules.yaml", ("settings", 1, "value"), "half"),
    ],
)
def test_an_unknown_word_is_corruption(source, path, word):
    stored = frozen("report-v1.json")
    holder = stored["inputs"][source]
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = word
    with pytest.raises(UnreadableReportError, match="corrupt"):
        read(json.dumps(stored))


def test_the_slots_of_a_released_report_arrive_and_are_stored_with_the_other_settings():
    stored = E046289.frozen("report-v1.json")
    ((source, old_input),) = ((source, good) for source, good in stored["inputs"].items() if "laterSettings" in good)
    report = read(json.dumps(stored))
    for settings in (report.inputs[source].settings, report.decision_for(EBS).rules):
        assert [setting.value for setting in settings if setting.field == "slots"] == [20]
    assert (report.decision_for(EBS).limit, decide(report.inputs)[0].limit, report.held) == (19, 19, {})

    text = encode_report(report)
    written, old_decision = json.loads(text), stored["drivers"][0]
    assert written["inputs"][source]["settings"] == old_input["laterSettings"]
    assert written["drivers"][0]["rules"] == old_decision["laterRules"]
    assert ('"later' in text, "heldForRollback" in text, read(text)) == (False, False, report)


def test_a_limit_that_a_released_report_holds_for_a_failing_source_stays_held():
    stored = E046289.frozen("report-v1.json")
    stored["held"]["other.example"] = 7
    assert read(json.dumps(stored)).held == {"other.example": 7}


def test_the_hour_of_a_ceiling_of_release_0_1_was_not_tested():
    stored = E046289.frozen("report-v1.json")
    stored["ceilings"]["tested.example"] = {"volumes": 5, "wait": 2 * HOUR}
    learned_limits = read(json.dumps(stored)).learned_limits
    assert {
        driver: (learned_limit.limit, learned_limit.wait, learned_limit.is_proven)
        for driver, learned_limit in learned_limits.items()
    } == {
        "quiet.example": (3, FIRST_WAIT, False),
        "refusing.example": (2, FIRST_WAIT, False),
        "trial.example": (5, FIRST_WAIT, False),
        "tested.example": (5, 2 * HOUR, True),
    }


def test_a_tested_hour_on_a_machine_of_no_known_type_stays():
    report = Report(learned_limits={EBS: LearnedLimit(5, wait=HOUR)})
    assert read(encode_report(report)) == report


@pytest.mark.parametrize("odd", [None, 1, "text", [], [1], {}, {"a": 1}])
def test_whatever_stands_in_a_report_that_needs_an_upgrade_it_is_refused_or_read(odd):
    stored = E046289.frozen("report-v1.json")
    upgraded = {"laterSettings", "laterRules", "held", "heldForRollback", "ceilings"}
    for *parents, last in (path for path in places(stored) if len(path) <= 2 or upgraded.intersection(path)):
        holder = changed = copy.deepcopy(stored)
        for step in parents:
            holder = holder[step]
        holder[last] = odd
        with contextlib.suppress(UnreadableReportError):
            encode_report(read(json.dumps(changed)))


@pytest.mark.parametrize(("live", "stored"), [(Device, StoredDevice), (Finding, StoredFinding)])
def test_every_field_of_the_driver_interface_is_stored_with_its_default(live, stored):
    """A report that differs from what is read back would be written at every pass."""
    compared = [field for field in dataclasses.fields(live) if field.compare]
    assert tuple(field.name for field in compared) == stored.__struct_fields__
    defaults = tuple(field.default for field in compared if field.default is not dataclasses.MISSING)
    assert defaults == stored.__struct_defaults__


def test_every_field_of_a_report_is_stored():
    assert set(Report.__struct_fields__) <= set(StoredReport.__struct_fields__)


def test_new_landmarks_and_a_moved_rule_are_no_change():
    def report(position, landmarks):
        inputs = {"override": Input(settings=(Setting(EBS, "limit", 5, "cm", "key", position),))}
        return Report(drivers=decide(inputs), inputs=inputs, landmarks=landmarks)

    old, new = read(encode_report(report(1, ("a",)))), report(2, ("a", "b"))
    assert (old == new, old != new, old.landmarks) == (True, False, ("a",))
    assert old != replace(new, forgotten="request")


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_a_stored_report_gives_the_answers_of_the_whole_report(release):
    text = json.dumps(release.frozen("report-v1.json"))
    assert decode_stored_report(text).answers == read(text).answers


@pytest.mark.parametrize(
    "change",
    [
        {"held": {EBS: -1}},
        {"held": {"no name": 1}},
        {"uncounted": {EBS: 10**9}},
        {"unheldPins": ["no name"]},
        {"presentDrivers": ["no name"]},
        {"drivers": [{"driver": "no name", "limit": 1}]},
        {"drivers": [{"driver": EBS, "limit": 10**9}]},
        {"drivers": [{"driver": EBS, "limit": 1, "capacityBytes": 2**63}]},
        {"recorded": [{"driver": "no name"}]},
        {"inputs": {"a": {"settings": [RULE_FOR_NO_DRIVER]}}},
        {"recorded": [{"driver": EBS, "slots": -1}]},
        {"ceilings": {EBS: {"volumes": 0}}},
        {"ceilings": {EBS: {"volumes": 1, "wait": -1}}},
        {"ceilings": {EBS: {"volumes": 1, "trial": 1025}}},
        {"ceilings": {EBS: {"volumes": 1, "quietSince": 2**53}}},
        {"ceilings": {EBS: {"volumes": 1, "replaced": {"volumes": 2, "replaced": {"volumes": 3}}}}},
        {"machineType": "\udc80"},
    ],
    ids=ascii,
)
def test_a_value_that_no_agent_writes_is_corruption(change):
    with pytest.raises(UnreadableReportError, match="corrupt"):
        decode_stored_report(json.dumps(frozen("report-v1.json") | change))


@pytest.mark.parametrize("text", ['{"version": 1}', '{"version": 1, "keys": ' + "[" * 100_000], ids=["bare", "deep"])
def test_a_bare_or_deeply_nested_report_is_corruption(text):
    with pytest.raises(UnreadableReportError, match="corrupt"):
        read(text)


def test_a_wait_that_release_0_2_left_out_is_an_hour():
    stored = LATEST.frozen("report-ceilings-v1.json")
    stored["ceilings"] = {EBS: {"volumes": 5, "machineType": ""}}
    assert read(json.dumps(stored)).learned_limits[EBS].wait == HOUR


def test_the_steps_of_a_released_report_get_their_kinds():
    host = Finding(EBS, 27, basis="kept by a rule of the cloud's", max_interfaces=4)
    inputs = {"host": Input((host,), (Setting(EBS, "reserveInterfaces", "max", "cm", "key", 1),))}
    learned_limits = {EBS: LearnedLimit(5)}
    report = Report(drivers=decide(inputs, learned_limits=learned_limits), inputs=inputs, learned_limits=learned_limits)
    released, removed = re.subn(r'"kind":"\w+",', "", encode_report(report))
    (decision,) = read(released).drivers
    assert (removed, read(released)) == (2, report)
    assert (decision.limit, decision.limit_without_learning, decision.limit_without_rules) == (5, 24, 27)


@pytest.mark.parametrize("text", ["999999999", "2147483647"])
def test_the_largest_answer_is_read_in_either_form_and_written_as_it_is(text):
    key = ANSWER_PREFIX + EBS
    assert annotations_for(entries_of({"metadata": {"annotations": {key: text}}}))[key] == "2147483647"
