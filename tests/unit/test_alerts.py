"""Each alert, through promtool."""

import pytest
import yaml

from tests.lab.chart import CHART
from tests.lab.needs import need_program
from tests.lab.process import run

ALERTS = CHART / "files/alerts.yaml"
SLOTS, USED = "volume_limits_slots{}", "volume_limits_slots_used{}"
AGENT = 'up{job="volume-limits"}'
DAEMONSET = 'kube_daemonset_status_number_unavailable{daemonset="volume-limits-agent"}'
UP = 'volume_limits_source_up{source="%s"}'
UNATTACHED = 'volume_limits_unattached_slots_used{job="volume-limits-controller"}'
LEFT_ALONE = 'volume_limits_rescue_pods_left_alone{reason="%s"}'

CASES = [
    ("NearlyFull", {SLOTS: 20, USED: 18}),
    ("NearlyFull", {SLOTS: 20, USED: 20}),
    ("Overfull", {SLOTS: 20, USED: 21}),
    ("Overfull", {SLOTS: 0, USED: 1}),
    ("NearlyFull", {SLOTS: 4, USED: 0, UNATTACHED: 4}),  # mountpoint-s3-csi-driver 851
    ("Overfull", {SLOTS: 4, USED: 0, UNATTACHED: 5}),
    ("AttachFailing", {'volume_limits_attaches_failing{cause="full"}': 1}),
    ("RescueCannotHelp", {LEFT_ALONE % "NoRoom": 2}),
    (None, {'volume_limits_attaches_failing{cause="full"}': 0, LEFT_ALONE % "DryRun": 2}),
    ("NotEnforced", {"volume_limits_enforced{}": 0}),
    ("HolderMissing", {"volume_limits_holder_missing{}": 1}),
    ("SourceFailing", {UP % "api": 0}),
    ("SourceFailing", {UP % "csi": 0, UP % "csi:a.sock": 0, UP % "csi:b.sock": 1}),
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
