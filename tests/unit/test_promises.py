"""What the released commit offered still works, and what it stored opens whole."""

import json

import pytest
import yaml

from nodeagent import findings
from nodeagent.cli.main import main
from nodeagent.controller.quota import ledger
from nodeagent.controller.quota.slots import read_use
from nodeagent.limits.report_format import encode_report, read_report
from nodeagent.rules.file import parse_rules
from nodeagent.rules.rule import NodeIdentity, settings_for
from tests.lab import chart, released
from tests.lab.packages import install_drivers
from tests.lab.process import VOLUME_LIMITS, run
from tests.lab.released import frozen
from tests.lab.workloads import pod_object
from tests.unit.helpers import cli


def test_every_flag_is_still_there_and_means_the_same():
    today = released.flags_of(main)
    for command, flags in frozen("flags.json").items():
        for flag, traits in flags.items():
            now = today[command][flag]
            assert set(traits["choices"]) <= set(now["choices"]), (command, flag)
            assert now | {"choices": traits["choices"]} == traits, (command, flag)
        added = today[command].keys() - flags.keys()
        assert [flag for flag in added if today[command][flag]["required"]] == []


def offline_outputs(host):
    host.as_ec2(interfaces=2)
    host.write("proc", {"self/mounts": "/dev/nvme0n1 / xfs rw 0 0", "diskstats": "259 0 nvme0n1 1 0 8 0 1 0 8 0 0 0 0"})
    results = {
        "explain-local": cli("explain", "--local", f"--host-root={host.root}", "-ojson"),
        "lookup-ec2": cli("lookup", "m5.large", "-ojson"),
        "lookup-gce": cli("lookup", "n4-standard-4", "-ojson"),
        "validate": cli("validate", "-", "-ojson", input="rules: [{driver: a.example, limt: 1}]"),
    }
    return {name: json.loads(result.stdout) for name, result in results.items()}


def test_offline_reports_keep_their_json_fields(host):
    for name, output in offline_outputs(host).items():
        assert released.shape(frozen(f"output-{name}.json")) - released.shape(output) == set(), name


def test_the_chart_takes_every_released_value():
    schema = json.loads((chart.CHART / "values.schema.json").read_text())
    assert set(released.leaves(frozen("chart-values.schema.json"))) - set(released.leaves(schema)) == set()


def test_the_chart_renders_from_the_released_values_alone(tmp_path):
    """`helm upgrade --reuse-values` ignores the new chart's defaults."""
    copy = tmp_path / "chart"
    run("cp", "-r", chart.CHART, copy)
    (copy / "values.yaml").write_text(frozen("chart-values.yaml"))
    values = {"quota": {"enabled": True}, "overrides": yaml.safe_load(frozen("rules.yaml"))}
    rendered = chart.helm("template", chart.RELEASE, copy, values=values).stdout
    assert {"DaemonSet", "Deployment", "ConfigMap"} <= {item["kind"] for item in yaml.safe_load_all(rendered) if item}


@pytest.mark.parametrize(("name", "fields"), frozen("driver-interface.json").items())
def test_the_driver_interface_only_grows_at_its_end(name, fields):
    assert released.fields_of(getattr(findings, name))[: len(fields)] == fields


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


def test_a_stored_report_of_version_1_opens_whole():
    stored = frozen("report-v1.json")
    report = read_report({"metadata": {"annotations": {"volumelimits.io/report": json.dumps(stored)}}})
    assert json.loads(encode_report(report)) == stored


def test_a_stored_ledger_of_version_1_opens_whole_and_is_written_the_same():
    template = {"spec": {"storageClassName": "fast", "volumeAttributesClassName": "gold"}}
    volumes = ["data", {"ephemeral": {"volumeClaimTemplate": template}}, {"cinder": {"volumeID": "disk"}}]
    pod = pod_object("shop", "db", volumes, priorityClassName="high")
    pod["metadata"]["uid"] = "1234"
    whole = ledger.Ledger(1, (ledger.Reservation(read_use(pod), 1800000000.5),), 42)
    assert ledger.decode(json.dumps(frozen("ledger-v1.json"))) == whole
    assert json.loads(ledger.encode(whole)) == frozen("ledger-v1.json")
