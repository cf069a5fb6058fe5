"""Each alert and the dashboard's queries, through promtool."""

import json
import re
import shlex

import pytest
import yaml

from nodeagent.cli.main import main
from tests.lab import REPOSITORY
from tests.lab.chart import CHART, render, render_text
from tests.lab.needs import need_program
from tests.lab.process import run
from tests.unit.helpers import assert_leads_somewhere

ALERTS = CHART / "files/alerts.yaml"
RULES = [rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"] if "alert" in rule]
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
BLOCKED = 'volume_limits_fleet_pods_blocked{kind="%s", namespace="shop"}'
REFUSED, UNHELD = 'volume_limits_attaches_failing{cause="full"}', 'volume_limits_holder_missing{node="%s"}'
WATCH, LEADER = 'volume_limits_controller_watch_up{resource="%s"}', 'volume_limits_controller_leader{instance="b"}'
OTHER_AGENT = 'up{job="volume-limits", node="other"}'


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
    ("AttachFailing", {REFUSED: 1}),
    ("PodsBlocked", {BLOCKED % "UnmountStuck": 2}),
    (None, {BLOCKED % "UnmountStuck": 0}),
    ("RescueCannotHelp", {LEFT_ALONE % "NoRoom": 2}),
    (None, {REFUSED: 0, LEFT_ALONE % "DryRun": 2}),
    ("ReplacementMissing", {"volume_limits_rescue_replacements_missing{}": 1}),
    ("CeilingHoldsPods", {LEARNED: 2, WAITING % "a": 3, HELD_BACK % "a": 1}),
    (None, {LEARNED: 2, WAITING % "a": 3, UNSCHEDULABLE: 3}),
    (None, {LEARNED: 2, UNSCHEDULABLE: 1}),
    (None, {LEARNED: 2, HELD_BACK % "b": 3} | labelled({HELD_BACK % "a": 3}, node="other")),
    (None, {WAITING % "a": 3, UNSCHEDULABLE: 1, "volume_limits_rescue_replacements_missing{}": 0}),
    ("NotEnforced", {ENFORCED: 0}),
    ("NotEnforced", {ENFORCED: 0, OBSERVE_ONLY: 0} | labelled({OBSERVE_ONLY: 1}, node="other")),
    (None, {ENFORCED: 0, OBSERVE_ONLY: 1, SLOTS: 20, USED: 21, LEARNED: 20, UNSCHEDULABLE: 1}),
    ("AttachFailing", {ENFORCED: 0, OBSERVE_ONLY: 1, REFUSED: 1}),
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
    ("ControllerStale", {WATCH % "pods": 0, LEADER: 0}),
    ("ControllerStale", {WATCH % "pods": 0, LEADER: 1}),
    ("UnknownMachineType", {"volume_limits_unknown_machine_type{}": 1}),
    ("AgentAbsent", {AGENT: 0}),
    ("AgentAbsent", {AGENT: "_"}),
    ("AgentAbsent", {OTHER_AGENT: 0}),
    ("AgentAbsent", {DAEMONSET: 1}),
    (None, {SLOTS: 20, USED: 17, "volume_limits_enforced{}": 1, UP % "csi": 1, DAEMONSET: 0}),
    (None, {"volume_limits_holder_missing{}": 0}),
    (None, {"volume_limits_unknown_machine_type{}": 1, "volume_limits_set_by_rule{}": 1}),
    (None, {SLOTS: 0, USED: 0, "volume_limits_unknown_machine_type{}": 0}),
]


def run_promtool(folder, samples, **checks):
    """Each sample's last amount lasts for an hour."""
    series = [{"series": name, "values": f"{amount}x60"} for name, amount in samples.items()]
    test = {"interval": "1m", "input_series": series, **checks}
    (folder / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]}))
    assert "SUCCESS" in run(need_program("promtool"), "test", "rules", folder / "test.yaml").stdout


def assert_results(folder, samples, *checks):
    """Each check is a query, a time, and the amounts that the query then gives, by their labels."""
    queries = [
        {"expr": query, "eval_time": time, "exp_samples": [{"labels": key, "value": found[key]} for key in found]}
        for query, time, found in checks
    ]
    run_promtool(folder, samples, promql_expr_test=queries)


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


KINDS = {"a": "AttachFailing", "d": "VolumeDelayed", "m": "MountFailing", "u": "WaitUnexplained"}


def wait_of(*pods):
    """The samples of waiting pods. Each pod has a letter of KINDS for each minute, or a dot when it does not wait."""
    samples = {}
    for letter, kind in KINDS.items():
        amounts = [minute.count(letter) or "stale" for minute in zip(*pods, strict=True)]
        samples[BLOCKED % kind] = " ".join(map(str, [*amounts, "stale", "_"]))
    return samples


@pytest.mark.parametrize(
    ("pods", "alert"),
    [
        pytest.param(["aaaaaaaaaa......"], "......aaaaaaa...", id="one kind"),
        pytest.param(["aaaaaa.........."], "................", id="a short wait"),
        pytest.param(["aaa.....aaaa...."], "................", id="two short waits"),
        pytest.param(["aaddmmmmmm......"], "......mmmmmmm...", id="the kind is the one of the sixth minute"),
        pytest.param(["amuamuamuamuamua"], "......aaaaaaaaaa", id="a new kind every minute"),
        pytest.param(["aaaaaaaddmmmmmmm"], "......aaaaaaaaaa", id="a later kind does not page again"),
        pytest.param(["aaa..aaaaa..mmmm"], "......aaaaaaaaaa", id="the leader changes twice"),
        pytest.param(["aaaaaaa.....mmmmmmmm"], "......aaaa........mm", id="a new wait has its own clock and kind"),
        pytest.param(["dddddddd"], "......dd", id="only young steps"),
        pytest.param(["dddddddd", "dddddddd", "uuuuuuuu"], "......uu", id="any other kind says more"),
        pytest.param(["aaaaaaaaa", "mmmmmmmaa", "mmmmmmmaa"], "......mmm", id="the kind of most pods"),
    ],
)
def test_a_wait_pages_once_whatever_kinds_it_passes_through(tmp_path, pods, alert):
    firing = 'count by (kind, namespace) (ALERTS{alertname="VolumeLimitsPodsBlocked", alertstate="firing"})'
    checks = [
        (firing, f"{minute}m", {} if letter == "." else {f'{{kind="{KINDS[letter]}", namespace="shop"}}': 1})
        for minute, letter in enumerate(alert)
    ]
    assert_results(tmp_path, wait_of(*pods), *checks)


def test_each_namespace_of_each_cluster_has_its_own_clock_and_its_own_text(tmp_path):
    early, late = wait_of("a" * 12, "m" * 12, "a" * 12), wait_of("...." + "u" * 8)
    in_tools = {name.replace("shop", "tools"): amounts for name, amounts in late.items()}
    two_leaders = labelled(early, instance="old") | labelled(early, instance="new")
    samples = in_clusters(a=two_leaders | in_tools, b=late)

    def alert(cluster, namespace, kind, pods_are):
        return {
            "exp_labels": {"cluster": cluster, "namespace": namespace, "kind": kind, "severity": "warning"},
            "exp_annotations": {
                "runbook_url": "docs/tasks/find-why-a-pod-waits.md",
                "summary": f"{pods_are} waiting for a volume in the namespace {namespace} ({kind}).",
                "description": f"Run `volume-limits status -n {namespace}` to see each pod's present cause and the "
                "command that fixes it. Never force a volume off a machine that may still be running.",
            },
        }

    first = [alert("a", "shop", "AttachFailing", "3 pods are")]
    later = [alert("a", "tools", "WaitUnexplained", "1 pod is"), alert("b", "shop", "WaitUnexplained", "1 pod is")]
    checks = [
        {"alertname": "VolumeLimitsPodsBlocked", "eval_time": time, "exp_alerts": alerts}
        for time, alerts in {"9m": first, "10m": first + later}.items()
    ]
    run_promtool(tmp_path, samples, alert_rule_test=checks)


FULL_NODE = {SLOTS: 20, USED: 21, ENFORCED: 0, REFUSED: 1}
UNHELD_NODES = {UNHELD % "a": 1, UNHELD % "b": 1, ENFORCED: 0}
CAN_WAIT = {UP % "csi": 0, BROKEN % (":rules/a.yaml", "a"): 0, "volume_limits_project_over_budget{}": 1}


@pytest.mark.parametrize(
    ("samples", "pages"),
    [
        pytest.param(FULL_NODE, ["AttachFailing"], id="a stuck pod, with no controller"),
        pytest.param(FULL_NODE | {BLOCKED % "PodStuck": 1, LEFT_ALONE % "NoRoom": 1}, ["PodsBlocked"], id="with one"),
        pytest.param(FULL_NODE | {BLOCKED % "ClaimUnbound": 1}, ["AttachFailing", "PodsBlocked"], id="two incidents"),
        pytest.param({LEARNED: 2, HELD_BACK % "a": 1, BLOCKED % "PodFitsNowhere": 1}, ["PodsBlocked"], id="no room"),
        pytest.param({"volume_limits_rescue_replacements_missing{}": 2}, ["ReplacementMissing"], id="no replacement"),
        pytest.param(UNHELD_NODES, ["HolderMissing"], id="the policy is deleted"),
        pytest.param(UNHELD_NODES | {EXPECTED: 1}, ["ControllerDown"], id="the webhook is down"),
        pytest.param(UNHELD_NODES | {CONTROLLER % "a": "0 0 0 0 1 " * 12 + "1"}, ["HolderMissing"], id="it crashes"),
        pytest.param({WATCH % "pods": 0, WATCH % "nodes": 0, LEADER: 0}, ["ControllerStale"], id="no replica works"),
        pytest.param({WATCH % "pods": 0, LEADER: 1}, [], id="another replica works"),
        pytest.param({AGENT: 0, OTHER_AGENT: 0, DAEMONSET: 2}, ["AgentAbsent"], id="every agent is down"),
        pytest.param({OTHER_AGENT: 0, DAEMONSET: 1}, [], id="one agent is down"),
        pytest.param(nodes(20, 20) | CAN_WAIT, [], id="no pod waits"),
    ],
)
def test_an_incident_pages_once_and_only_if_it_needs_a_person_now(tmp_path, samples, pages):
    ever_paged = 'count by (alertname) (count_over_time(ALERTS{alertstate="firing", severity!="info"}[1h]))'
    expected = {f'{{alertname="VolumeLimits{alert}"}}': 1 for alert in pages}
    assert_results(tmp_path, {AGENT: 1} | samples, (ever_paged, "45m", expected))


def test_every_label_that_a_text_prints_is_on_its_alert(tmp_path):
    printed = [(rule, re.findall(r"\{\{ \$labels\.(\w+) }}", str(rule["annotations"]))) for rule in RULES]
    samples = {}
    for name, amount in in_clusters(**{f"c{number}": own for number, (_, own) in enumerate(CASES)}).items():
        lacking = {label: "a" for label in ("node", "driver", "namespace", "quota") if f"{label}=" not in name}
        samples |= labelled({name: amount}, **lacking)
    checks = []
    for rule, labels in printed:
        alerts = f'ALERTS{{alertname="{rule["alert"]}", severity="{rule["labels"]["severity"]}"'
        checks.append((f"group({alerts}}})", "45m", {"{}": 1}))
        checks += [(f'{alerts}, {label}=""}}', "45m", {}) for label in labels]
    assert_results(tmp_path, samples, *checks)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_every_description_has_a_command_that_runs_as_printed(rule):
    description = re.sub(r"\{\{ (\$labels\.\w+|\.) }}", "a", rule["annotations"]["description"])
    commands = [shlex.split(re.sub(r"\{\{.*?}}", "", text)) for text in re.findall(r"`(.*?)`", description)]
    assert {program for program, *_ in commands} in ({"volume-limits"}, {"kubectl"}, {"volume-limits", "kubectl"})
    for program, name, *arguments in commands:
        assert [word for word in arguments if re.search(r"\b[A-Z]{2,}\b", word)] == []
        if program == "volume-limits":
            main.get_command(None, name).make_context(name, arguments)  # Raises on a wrong option or argument.


def test_the_commands_name_the_namespace_of_the_release():
    items = render({"monitoring": {"prometheusRule": True}}, "--namespace=storage")
    (group,) = next(item for item in items if item["kind"] == "PrometheusRule")["spec"]["groups"]
    descriptions = " ".join(rule["annotations"]["description"] for rule in group["rules"] if "alert" in rule)
    assert set(re.findall(r" -n ([\w-]+)", descriptions)) == {"storage"}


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


def test_every_alert_has_a_case_and_a_runbook():
    assert {rule["alert"] for rule in RULES} == {f"VolumeLimits{alert}" for alert, _ in CASES if alert}
    for rule in RULES:
        assert_leads_somewhere(REPOSITORY, rule["annotations"]["runbook_url"])


@pytest.mark.parametrize(("has_controller", "record"), [(False, "vector(0)"), (True, "vector(1)")])
def test_the_chart_says_whether_a_controller_is_expected_and_where_the_docs_are(has_controller, record):
    monitoring = {"prometheusRule": True, "podMonitor": True, "docsUrl": "https://docs.example/vl/"}
    items = render({"monitoring": monitoring, "controller": {"enabled": has_controller}})
    (group,) = next(item for item in items if item["kind"] == "PrometheusRule")["spec"]["groups"]
    assert group["rules"][-1] == {"record": EXPECTED.removesuffix("{}"), "expr": record}
    assert (
        group["rules"][1]["annotations"]["runbook_url"]
        == "https://docs.example/vl/tasks/plan-a-drain.md#a-pool-runs-low"
    )
    unscraped = render_text({"monitoring": {"prometheusRule": True}, "controller": {"enabled": True}})
    assert "vector(" not in unscraped
