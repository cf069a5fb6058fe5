"""Each alert and the dashboard's queries, through promtool."""

import json
import re

import pytest
import yaml

from tests.lab import REPOSITORY
from tests.lab.chart import CHART, render, render_text
from tests.lab.needs import need_program
from tests.lab.process import run
from tests.unit.helpers import assert_leads_somewhere

ALERTS = CHART / "files/alerts.yaml"
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
SLOTS, USED = "volume_limits_slots{}", "volume_limits_slots_used{}"
AGENT = 'up{job="volume-limits"}'
DAEMONSET = 'kube_daemonset_status_number_unavailable{daemonset="volume-limits-agent"}'
UP = 'volume_limits_source_up{source="%s"}'
UNATTACHED = 'volume_limits_unattached_slots_used{job="volume-limits-controller"}'
BROKEN = 'volume_limits_source_up{source="override%s", instance="%s"}'
CONTROLLER, EXPECTED = 'up{job="volume-limits-controller", instance="%s"}', "volume_limits:controller_expected{}"
LEFT_ALONE = 'volume_limits_rescue_pods_left_alone{reason="%s"}'
LEARNED, WAITING = 'volume_limits_learned_slots{driver="a"}', 'volume_limits_fleet_pods_waiting{driver="%s"}'
HELD_BACK = 'volume_limits_fleet_pods_held_back{driver="%s"}'
UNSCHEDULABLE = "kube_pod_status_unschedulable{}"
ENFORCED, OBSERVE_ONLY = "volume_limits_enforced{}", "volume_limits_observe_only{}"


def labelled(samples, **labels):
    added = "".join(f'{label}="{text}", ' for label, text in labels.items())
    return {name.replace("{", "{" + added): amount for name, amount in samples.items()}


def in_clusters(**samples):
    """Each cluster has an agent, unless its samples say otherwise."""
    by_cluster = (labelled({AGENT: 1} | own, cluster=name) for name, own in samples.items())
    return {name: amount for own in by_cluster for name, amount in own.items()}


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
    ("CeilingHoldsPods", {LEARNED: 2, WAITING % "a": 3, HELD_BACK % "a": 1}),
    (None, {LEARNED: 2, WAITING % "a": 3, UNSCHEDULABLE: 3}),
    (None, {LEARNED: 2, UNSCHEDULABLE: 1}),
    (None, {LEARNED: 2, HELD_BACK % "b": 3} | labelled({HELD_BACK % "a": 3}, node="other")),
    (None, {WAITING % "a": 3, UNSCHEDULABLE: 1, "volume_limits_rescue_replacements_missing{}": 0}),
    ("NotEnforced", {ENFORCED: 0}),
    ("NotEnforced", {ENFORCED: 0, OBSERVE_ONLY: 0} | labelled({OBSERVE_ONLY: 1}, node="other")),
    (None, {ENFORCED: 0, OBSERVE_ONLY: 1, SLOTS: 20, USED: 21, LEARNED: 20, UNSCHEDULABLE: 1}),
    ("AttachFailing", {ENFORCED: 0, OBSERVE_ONLY: 1, 'volume_limits_attaches_failing{cause="full"}': 1}),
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


def assert_results(folder, samples, *checks):
    """Each check is a query, a time, and the amounts that the query then gives, by their labels."""
    series = [{"series": name, "values": f"{amount}x60"} for name, amount in samples.items()]
    queries = [
        {"expr": query, "eval_time": time, "exp_samples": [{"labels": key, "value": found[key]} for key in found]}
        for query, time, found in checks
    ]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": queries}
    (folder / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]}))
    assert "SUCCESS" in run(need_program("promtool"), "test", "rules", folder / "test.yaml").stdout


def assert_fires(folder, samples, alerts):
    """`alerts` has the one alert of each cluster, or None. The cluster "" is the series without that label."""
    firing = 'count by (cluster, alertname) (ALERTS{alertstate="firing"})'
    labels = (f'{{alertname="VolumeLimits{alert}", cluster="{name}"}}' for name, alert in alerts.items() if alert)
    expected = {each.replace(', cluster=""', ""): 1 for each in labels}
    assert_results(folder, samples, (firing, "5m", {}), (firing, "45m", expected))


@pytest.mark.parametrize(("alert", "samples"), CASES)
def test_one_alert_fires_and_only_after_a_while(tmp_path, alert, samples):
    assert_fires(tmp_path, {AGENT: 1} | samples, {"": alert})


def test_with_every_case_as_a_cluster_of_one_prometheus_each_cluster_has_its_own_alert(tmp_path):
    """The clusters' nodes, pools and targets have the same names."""
    cases = {f"c{number}": case for number, case in enumerate(CASES)}
    cases["c-gone"] = ("AgentAbsent", {AGENT: "1 1 _"})
    del cases[f"c{CASES.index(('AgentAbsent', {AGENT: '_'}))}"]  # A cluster with no series at all is unknown.
    samples = in_clusters(**{name: own for name, (_, own) in cases.items()})
    assert_fires(tmp_path, samples, {name: alert for name, (alert, _) in cases.items()})


RUNNING, LOST = {CONTROLLER % "a": 1}, {CONTROLLER % "a": "1 1 _"}


@pytest.mark.parametrize(
    ("samples", "alerts"),
    [
        pytest.param({EXPECTED: 1} | in_clusters(a={}), {"a": "ControllerDown"}, id="of the only cluster"),
        pytest.param({EXPECTED: 1} | in_clusters(a=RUNNING), {}, id="which has its controller"),
        pytest.param({EXPECTED: 0} | in_clusters(a=LOST), {}, id="or no longer needs one"),
        pytest.param({EXPECTED: 1, AGENT: 1} | in_clusters(a=RUNNING, b={}), {"": "ControllerDown"}, id="of no name"),
        pytest.param({EXPECTED: 1} | in_clusters(a=RUNNING, b={}), {}, id="it expects none of several"),
        pytest.param({EXPECTED: 0} | in_clusters(a=RUNNING, b=LOST), {"b": "ControllerDown"}, id="and excuses none"),
    ],
)
def test_whose_the_charts_record_is_where_it_names_no_cluster(tmp_path, samples, alerts):
    assert_fires(tmp_path, samples, alerts)


@pytest.mark.parametrize("sign", [RUNNING, {EXPECTED: 0}])
def test_a_cluster_whose_agents_never_started_is_known_by_its_controller_or_its_record(tmp_path, sign):
    assert_fires(tmp_path, in_clusters(a={}, b=sign | {AGENT: "_"}), {"b": "AgentAbsent"})


def dashboard_queries():
    return {panel["title"]: [target["expr"] for target in panel["targets"]] for panel in DASHBOARD["panels"]}


def test_every_query_of_the_dashboard_chooses_by_cluster_and_keeps_clusters_apart():
    (variable,) = (each for each in DASHBOARD["templating"]["list"] if each["name"] == "cluster")
    assert (variable["allValue"], variable["current"]["value"]) == (".*", "$__all")  # That matches no label too.
    queries = "\n".join(query for own in dashboard_queries().values() for query in own)
    assert re.findall(r'volume_limits_\w+\b(?!\{cluster=~"\$cluster")', queries) == []
    assert re.findall(r"\b(?:by|on) \((?!cluster\b).*", queries) == []


def corrected(node, by, free, enforced=1, driver="a"):
    samples = {"volume_limits_overpromised_slots{}": by, ENFORCED: enforced, SLOTS: 20, USED: 20 - free}
    return labelled(samples, node=node, driver=driver)


@pytest.mark.parametrize(
    ("cluster", "amounts"), [(".*", (4, 28, 2)), ("a", (2, 6, 1)), ("b", (1, 7, 0)), ("c", (0,) * 3)]
)
def test_the_dashboard_counts_what_is_corrected_and_enforced(tmp_path, cluster, amounts):
    first = corrected("full", 2, free=0) | corrected("full", 1, free=0, driver="b")
    first |= corrected("roomy", 3, free=1) | corrected("roomy", 0, free=0, driver="b")
    first |= corrected("right", 0, free=0) | corrected("observed", 9, free=0, enforced=0)
    samples = in_clusters(a=first, b=corrected("observed", 7, free=5)) | corrected("full", 15, free=-1)
    checks = []
    for title, amount in zip(
        ("Nodes corrected", "Slots corrected", "Corrected nodes that are full"), amounts, strict=True
    ):
        (query,) = dashboard_queries()[title]
        checks.append((re.sub(r"\$\w+", ".*", query.replace("$cluster", cluster)), "1m", {"{}": amount}))
    assert_results(tmp_path, samples, *checks)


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
    assert group["rules"][-1] == {"record": EXPECTED.removesuffix("{}"), "expr": record}
    assert group["rules"][1]["annotations"]["runbook_url"] == "https://docs.example/vl/capacity.md"
    unscraped = render_text({"monitoring": {"prometheusRule": True}, "controller": {"enabled": True}})
    assert "vector(" not in unscraped
