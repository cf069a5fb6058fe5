"""What each release offered still works, and what it stored opens whole."""

import json
import shutil

import pytest
import yaml

from nodeagent import findings
from nodeagent.cli.main import main
from nodeagent.controller.quota import gate
from nodeagent.controller.rescue import history as rescues
from nodeagent.limits.report_format import encode_report, read_report, upgrade
from nodeagent.quota.slots import read_use
from nodeagent.rules.attach_errors import Refusals, parse_refusals
from nodeagent.rules.rule import NodeIdentity, parse_rules, settings_for
from tests.lab import REPOSITORY, chart, offers, released
from tests.lab.packages import install_drivers
from tests.lab.process import VOLUME_LIMITS, run
from tests.lab.released import E046289, LATEST, frozen
from tests.lab.workloads import pod_object

REMOVED_FLAGS = [("fit", "--slots-only")]


def scalars(document):
    return {(path, json.dumps(leaf)) for path, leaf in released.leaves(document)}


def test_every_flag_is_still_there_and_means_the_same():
    today = released.flags_of(main)
    for command, flags in LATEST.frozen("flags.json").items():
        for flag, traits in flags.items():
            if (command, flag) in REMOVED_FLAGS:
                continue
            now = today[command][flag]
            assert set(traits["choices"]) <= set(now["choices"]), (command, flag)
            assert now | {"choices": traits["choices"]} == traits, (command, flag)
        added = today[command].keys() - flags.keys()
        assert [flag for flag in added if today[command][flag]["required"]] == []


@pytest.mark.parametrize(("command", "flag"), REMOVED_FLAGS)
def test_a_removed_flag_has_an_upgrade_step(command, flag):
    sections = (REPOSITORY / "CHANGELOG.md").read_text().split("\n#")
    assert any(flag in section for section in sections if section.startswith("## Upgrade steps"))
    assert flag not in released.flags_of(main)[command]


def test_offline_reports_keep_their_json_fields(host):
    assert released.lost_by_output(offers.offline_outputs(host)) == {}


@pytest.mark.parametrize(
    ("new", "lost"),
    [
        ({"a": [{"kind": "K", "n": 2, "more": 1}, {"kind": "L"}], "b": "now set", "c": [1], "d": 1}, []),
        ({"a": [{"kind": "L", "n": 1}], "b": None, "c": []}, [".a[].kind = K"]),
        ({"a": [{"kind": "K", "n": "1"}], "c": None}, [".a[].n: int", ".b", ".c: list"]),
    ],
)
def test_a_report_may_gain_fields_and_lose_none(new, lost):
    assert released.lost_from({"a": [{"kind": "K", "n": 1}], "b": None, "c": []}, new) == lost


def test_the_chart_takes_every_released_value():
    schema = json.loads((chart.CHART / "values.schema.json").read_text())
    assert set(released.leaves(LATEST.frozen("chart-values.schema.json"))) - set(released.leaves(schema)) == set()


def render_reusing(tmp_path, old_values, values):
    """Renders as `helm upgrade --reuse-values` does, which ignores the new chart's defaults."""
    copy = shutil.copytree(chart.CHART, tmp_path / "chart")
    (copy / "values.yaml").write_text(yaml.safe_dump(old_values))
    return chart.helm("template", chart.RELEASE, copy, values=values, check=False)


def test_the_chart_renders_from_the_released_values_alone(tmp_path):
    values = {feature: {"enabled": True} for feature in ("quota", "rescue", "karpenter")}
    values["monitoring"] = dict.fromkeys(("podEvents", "dashboard", "prometheusRule", "podMonitor"), True)
    values["overrides"] = yaml.safe_load(LATEST.frozen("rules.yaml"))
    rendered = render_reusing(tmp_path, yaml.safe_load(LATEST.frozen("chart-values.yaml")), values).stdout
    assert {"DaemonSet", "Deployment", "ConfigMap"} <= {item["kind"] for item in yaml.safe_load_all(rendered) if item}


@pytest.mark.parametrize(
    "name", ["agent.learn", "agent.startupTaint", "controller.networkPolicy", "karpenter", "prune", "rescue"]
)
def test_reusing_the_values_of_an_older_release_fails_with_the_flag_to_use(tmp_path, name):
    old_values = yaml.safe_load(LATEST.frozen("chart-values.yaml"))
    parent, _, key = name.rpartition(".")
    del (old_values[parent] if parent else old_values)[key]
    error = render_reusing(tmp_path, old_values, {}).stderr
    assert f"The value {name} is missing" in error
    assert "--reset-then-reuse-values" in error


def test_every_alert_keeps_its_name():
    assert LATEST.frozen("alerts.json").keys() <= offers.alert_names()


def test_the_driver_interface_only_grows_at_its_end():
    for name, fields in LATEST.frozen("driver-interface.json").items():
        assert released.fields_of(getattr(findings, name))[: len(fields)] == fields, name


def test_the_public_names_stay_and_a_driver_needs_no_new_method():
    stored = LATEST.frozen("driver-names.json")
    assert set(stored["names"]) <= set(findings.__all__)
    assert stored["entryPointGroup"] == findings.ENTRY_POINT_GROUP
    assert {name: released.methods_of(getattr(findings, name)) for name in stored["protocols"]} == stored["protocols"]


def test_the_released_example_driver_works(host):
    host.write("sys/class/dmi/id", sys_vendor="Acme")
    host.write("sys/block/vda", serial="boot")
    env = install_drivers(host.root, acme=frozen("acme_limits.py") + "Driver = AcmeDriver\n")
    shown = run(VOLUME_LIMITS, "explain", "--local", f"--host-root={host.root}", "-ojson", env=env).stdout
    assert [(found["driver"], found["limit"]) for found in json.loads(shown)["drivers"]] == [("disks.acme.example", 15)]


def test_released_rules_mean_the_same():
    node = NodeIdentity("ip-10-0-1-17", {"pool": "db"}, "m5.large")
    settings = settings_for(node, "cm", "key", parse_rules(frozen("rules.yaml").encode()))
    assert {setting.field: setting.value for setting in settings} == {
        "limit": 20,
        "reserve": 2,
        "source": "host",
        "reserveInterfaces": "max",
        "capacity": 10 * 2**40,
    }


@pytest.mark.parametrize("release", [E046289, LATEST], ids=str)
def test_released_rules_with_slots_and_a_rollout_reach_the_same_nodes(release):
    assert offers.settings_by_node(release.frozen("rules.yaml")) == E046289.frozen("rules-by-node.json")


def test_a_released_signature_counts_the_same_disks(host):
    def counted(output):
        (driver,) = output["drivers"]
        return driver["limit"], [(device["id"], device["owner"]) for device in driver["devices"]]

    stored, output = E046289.frozen("output-explain-signature.json"), offers.signature_output(host, E046289)
    assert (counted(output), released.lost_from(stored, output)) == (counted(stored), [])


@pytest.mark.parametrize(
    ("driver", "message", "is_full"),
    [
        ("disks.acme.example", "Internal: OUT OF BAYS", True),
        ("disks.acme.example", "the shelf of vm-1 has no room", True),
        ("disks.acme.example", "the shelf of vm-1 is offline", False),
        ("ebs.csi.aws.com", "every device name is taken", True),
        ("ebs.csi.aws.com", "AttachmentLimitExceeded", True),
    ],
)
def test_a_released_file_of_refusals_means_the_same(driver, message, is_full):
    refusals = Refusals((parse_refusals(E046289.frozen("refusals.yaml").encode()),))
    assert bool(refusals.read(driver, message, None)) == is_full


@pytest.mark.parametrize(
    ("release", "name"),
    [(E046289, "report-v1.json"), (LATEST, "report-v1.json"), (LATEST, "report-ceilings-v1.json")],
    ids=str,
)
def test_a_stored_report_loses_nothing(release, name):
    stored = release.frozen(name)
    report = read_report({"metadata": {"annotations": {"volumelimits.io/report": json.dumps(stored)}}})
    if release is E046289:  # Some of its content now has other keys, as test_report.py shows.
        stored = {key: part for key, part in upgrade(stored).items() if part != {}}
    assert scalars(stored) - scalars(json.loads(encode_report(report))) == set()


@pytest.mark.parametrize("release", [E046289, LATEST], ids=str)
def test_a_stored_history_of_rescues_loses_nothing(release):
    stored = release.frozen("rescues-v1.json")
    history = rescues.decode(json.dumps(stored))
    assert scalars(stored) <= scalars(json.loads(rescues.encode(history)))


def test_a_stored_report_of_version_1_opens_whole():
    stored = frozen("report-v1.json")
    report = read_report({"metadata": {"annotations": {"volumelimits.io/report": json.dumps(stored)}}})
    assert json.loads(encode_report(report)) == stored


def test_a_stored_ledger_of_version_1_opens_whole_and_is_written_the_same():
    template = {"spec": {"storageClassName": "fast", "volumeAttributesClassName": "gold"}}
    volumes = ["data", {"ephemeral": {"volumeClaimTemplate": template}}, {"cinder": {"volumeID": "disk"}}]
    pod = pod_object("shop", "db", volumes, priorityClassName="high")
    pod["metadata"]["uid"] = "1234"
    whole = gate.Ledger(1, (gate.Reservation(read_use(pod), 1800000000.5),), 42)
    assert gate.decode(json.dumps(frozen("ledger-v1.json"))) == whole
    assert json.loads(gate.encode(whole)) == frozen("ledger-v1.json")
