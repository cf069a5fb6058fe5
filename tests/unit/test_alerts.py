"""Each alert, through promtool."""

import pytest
import yaml

from tests.lab import REPOSITORY
from tests.lab.chart import CHART, render, render_text
from tests.lab.needs import need_program
from tests.lab.process import run
from tests.unit.helpers import assert_leads_somewhere

ALERTS = CHART / "files/alerts.yaml"
SLOTS, USED = "volume_limits_slots{}", "volume_limits_slots_used{}"
AGENT = 'up{job="volume-limits"}'
DAEMONSET = 'kube_daemonset_status_number_unavailable{daemonset="volume-limits-agent"}'
UP = 'volume_limits_source_up{source="%s"}'
UNATTACHED = 'volume_limits_unattached_slots_used{job="volume-limits-controller"}'
BROKEN = 'volume_limits_source_up{source="override%s", instance="%s"}'
CONTROLLER, EXPECTED = 'up{job="volume-limits-controller", instance="%s"}', "volume_limits:controller_expected"
LEFT_ALONE = 'volume_limits_rescue_pods_left_alone{reason="%s"}'
LEARNED, WAITING = 'volume_limits_learned_slots{driver="a"}', 'volume_limits_fleet_pods_waiting{driver="%s"}'
UNSCHEDULABLE = "kube_pod_status_unschedulable{}"


def nodes(*used):
    """Of 20 slots each, as their agents tell."""
    series = ({SLOTS: 20, USED: volumes} for volumes in used)
    return {name.replace("{}", f'{{node="n{n}"}}'): each[name] for n, each in enumerate(series) for name in each}


def pool(name, **amounts):
    return {f'volume_limits_pool_{what}{{pool="{name}", zone="a"}}': amount for what, amount in amounts.items()}


CASES = [
    (None, nodes(20, *[10] * 13)),
    ("NearlyFull", nodes(20, 17, 17)),
    (None, nodes(20, 20) | pool("db", slots=280, free_slots=130, spare_slots=110)),
    ("NearlyFull", pool("db", slots=40, free_slots=0, spare_slots=-20) | pool("web", slots=400, free_slots=400)),
    ("PoolCannotLoseNode", pool("db", slots=40, free_slots=19, spare_slots=-1)),
    (None, pool("db", slots=40, free_slots=20, spare_slots=0) | pool("none", slots=0, free_slots=0, spare_slots=0)),
    ("NearlyFull", {SLOTS: 20, USED: 18}),
    ("NearlyFull", {SLOTS: 20, USED: 20}),
    ("Overfull", {SLOTS: 20, USED: 21}),
    ("Overfull", {SLOTS: 0, USED: 1}),
    ("NearlyFull", {SLOTS: 4, USED: 0, UNATTACHED: 4}),  # mountpoint-s3-csi-driver 851
    ("Overfull", {SLOTS: 4, USED: 0, UNATTACHED: 5}),
    ("AttachFailing", {'volume_limits_attaches_failing{cause="full"}': 1}),
    ("PodsBlocked", {'volume_limits_fleet_pods_blocked{kind="UnmountStuck", namespace="shop"}': 2}),
    ("RescueCannotHelp", {LEFT_ALONE % "NoRoom": 2}),
    (None, {'volume_limits_attaches_failing{cause="full"}': 0, LEFT_ALONE % "DryRun": 2}),
    ("ReplacementMissing", {"volume_limits_rescue_replacements_missing{}": 1}),
    ("CeilingHoldsPods", {LEARNED: 2, WAITING % "a": 3}),
    ("CeilingHoldsPods", {LEARNED: 2, UNSCHEDULABLE: 1}),
    (None, {LEARNED: 2, WAITING % "a": 0, WAITING % "b": 3, UNSCHEDULABLE: 1}),
    (None, {LEARNED: 2, WAITING % "a": 3, 'volume_limits_set_by_rule{driver="a"}': 1}),
    (None, {WAITING % "a": 3, UNSCHEDULABLE: 1, "volume_limits_rescue_replacements_missing{}": 0}),
    ("NotEnforced", {"volume_limits_enforced{}": 0}),
    ("HolderMissing", {"volume_limits_holder_missing{}": 1}),
    ("SourceFailing", {UP % "api": 0}),
    ("SourceFailing", {UP % "csi": 0, UP % "csi:a.sock": 0, UP % "csi:b.sock": 1}),
    ("FileBroken", {BROKEN % (key, node): 0 for key in ("", ":rules/a.yaml", ":rules/b.yaml") for node in "abc"}),
    ("FileBroken", {UP % "signature": 0, UP % "signature:acme.yaml": 0}),
    ("ControllerDown", {CONTROLLER % "a": 0, CONTROLLER % "b": 0}),
    ("ControllerDown", {CONTROLLER % "a": "1 1 _"}),
    ("ControllerDown", {EXPECTED: 1}),
    (None, {EXPECTED: 1, CONTROLLER % "a": 0, CONTROLLER % "b": 1}),
    (None, {EXPECTED: 0, CONTROLLER % "a": "1 1 _"}),
    ("QuotaNearlyUsed", {"volume_limits_quota_hard{}": 20, "volume_limits_quota_used{}": 18}),
    ("QuotaNearlyUsed", {"volume_limits_quota_hard{}": 0, "volume_limits_quota_used{}": 26}),
    (None, {"volume_limits_quota_hard{}": 20, "volume_limits_quota_used{}": 17}),
    (
        None,
        {"volume_limits_quota_hard{}": 0, "volume_limits_quota_used{}": 0, "volume_limits_project_over_budget{}": 0},
    ),
    ("ProjectOverBudget", {'volume_limits_project_over_budget{project="a"}': 1}),
    ("ControllerStale", {'volume_limits_controller_watch_up{resource="pods"}': 0}),
    ("UnknownMachineType", {"volume_limits_unknown_machine_type{}": 1}),
    ("AgentAbsent", {AGENT: 0}),
    ("AgentAbsent", {AGENT: "_"}),
    ("AgentAbsent", {DAEMONSET: 1}),
    (None, {SLOTS: 20, USED: 17, "volume_limits_enforced{}": 1, UP % "csi": 1, DAEMONSET: 0}),
    (None, {"volume_limits_holder_missing{}": 0}),
    (None, {"volume_limits_unknown_machine_type{}": 1, "volume_limits_set_by_rule{}": 1}),
    (None, {SLOTS: 0, USED: 0, "volume_limits_unknown_machine_type{}": 0}),
]


@pytest.mark.parametrize(("alert", "samples"), CASES)
def test_one_alert_fires_and_only_after_a_while(tmp_path, alert, samples):
    series = [{"series": name, "values": f"{amount}x60"} for name, amount in ({AGENT: 1} | samples).items()]
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    expected = [{"labels": f'{{alertname="VolumeLimits{alert}"}}', "value": 1}] if alert else []
    checks = [
        {"expr": firing, "eval_time": "5m", "exp_samples": []},
        {"expr": firing, "eval_time": "45m", "exp_samples": expected},
    ]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]}))
    assert "SUCCESS" in run(need_program("promtool"), "test", "rules", tmp_path / "test.yaml").stdout


def test_every_alert_has_a_case_and_says_what_to_do():
    rules = [rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"] if "alert" in rule]
    assert {rule["alert"] for rule in rules} == {f"VolumeLimits{alert}" for alert, _ in CASES if alert}
    assert all(rule["annotations"]["description"] for rule in rules)
    for rule in rules:
        assert_leads_somewhere(REPOSITORY, rule["annotations"]["runbook_url"])


@pytest.mark.parametrize(("has_controller", "record"), [(False, "vector(0)"), (True, "vector(1)")])
def test_the_chart_says_whether_a_controller_is_expected_and_where_the_docs_are(has_controller, record):
    monitoring = {"prometheusRule": True, "podMonitor": True, "docsUrl": "https://docs.example/vl/"}
    items = render({"monitoring": monitoring, "controller": {"enabled": has_controller}})
    (group,) = next(item for item in items if item["kind"] == "PrometheusRule")["spec"]["groups"]
    assert group["rules"][-1] == {"record": EXPECTED, "expr": record}
    assert group["rules"][1]["annotations"]["runbook_url"] == "https://docs.example/vl/capacity.md"
    unscraped = render_text({"monitoring": {"prometheusRule": True}, "controller": {"enabled": True}})
    assert "vector(" not in unscraped
