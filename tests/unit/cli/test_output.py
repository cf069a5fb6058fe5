"""The formats that every report has."""

import json

import pytest
import yaml

from nodeagent.cli.main import COMMANDS, main
from nodeagent.cli.output import PRINTERS, yaml_text
from tests.lab import chart
from tests.unit.helpers import cli

LOOK_ALIKES = [
    "y",
    "N",
    "no",
    "on",
    "1e3",
    "12e345",
    "0o17",
    "0x1F",
    "08",
    "1_000",
    "1.10",
    ".5",
    "12:30",
    "~",
    "null",
    "",
]
AWKWARD = ["a: b", "- a", "#a", "*a", "!!python/name:os", "two\nlines", "\x1b[31m", "é\u2028", " a ", "a " * 90]


def test_every_report_has_every_format():
    options = {name: param for name in COMMANDS for param in main.get_command(None, name).params if "-o" in param.opts}
    having = [name for name, option in options.items() if {"text", *PRINTERS} <= set(option.type.choices)]
    assert having == ["audit", "status", "explain", "fit", "lookup", "validate", "quota"]


@pytest.mark.parametrize(
    "command", [["lookup", "m5.large"], ["lookup", "n2-*"], ["validate", "-"], ["explain", "--local", "--host-root=."]]
)
def test_yaml_holds_what_json_does(command, tmp_path, monkeypatch):
    (tmp_path / "sys/block").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    as_json, as_yaml = (cli(*command, "-o", form, input="rules: [{driver: 7}]").stdout for form in ("json", "yaml"))
    assert yaml.safe_load(as_yaml) == json.loads(as_json)
    assert not as_yaml.startswith("{")


def test_text_stays_text_to_python_and_to_helm(tmp_path):
    document = {"texts": LOOK_ALIKES + AWKWARD, "keys": dict.fromkeys(LOOK_ALIKES, 1), "others": [1, 0.5, True, None]}
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: echo, version: 1.0.0}")
    (tmp_path / "templates/echo.yaml").write_text("{{ toJson .Values }}")
    (tmp_path / "values.yaml").write_text(yaml_text(document))
    assert yaml.safe_load(yaml_text(document)) == document
    assert json.loads(chart.helm("template", tmp_path).stdout.splitlines()[-1]) == document
