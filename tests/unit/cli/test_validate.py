"""`validate` on files, and the other commands that need no cluster."""

import json
import os
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from nodeagent.cli.main import main
from tests.lab.process import VOLUME_LIMITS, run

GOOD = "rules:\n- driver: a.example\n  limit: 3\n"
BAD = "rules:\n- driver: a.example\n  limt: 3\n- driver: a.example\n  reserve: many\n"
LABELS = "  labels: {volumelimits.io/overrides: ''}\n"


def manifest(rules, labels=LABELS):
    return f"kind: ConfigMap\nmetadata:\n  name: mine\n{labels}data:\n  a.yaml: |\n{textwrap.indent(rules, '    ')}"


def validate(text, *flags):
    return CliRunner().invoke(main, ["validate", "-", *flags], input=text)


@pytest.mark.parametrize(
    "text",
    [
        GOOD,
        manifest(GOOD),
        "\ufeff" + manifest(GOOD).replace("\n", "\r\n"),
        f"kind: ClusterRole\nrules: []\n---\n{manifest('port: 1', labels='')}\n---\n{manifest(GOOD)}",
        "kind: List\nitems:\n-\n" + textwrap.indent(manifest(GOOD), "  "),
    ],
)
def test_good_files(text):
    done = validate(text)
    assert (done.exit_code, done.output) == (0, "-: valid, 1 rule\n")


def test_every_error_names_file_line_and_field(tmp_path):
    (tmp_path / "bare.yaml").write_text(BAD)
    (tmp_path / "map.yaml").write_text(manifest(BAD))
    done = run(VOLUME_LIMITS, "validate", "bare.yaml", "map.yaml", cwd=tmp_path, check=False)
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        "bare.yaml:3: rule 1, field 'limt': unknown field; the nearest valid one is 'limit'",
        "bare.yaml:5: rule 2, field 'reserve': must be a whole number, not 'many'",
        "map.yaml:9: ConfigMap mine, key a.yaml: rule 1, field 'limt': unknown field; the nearest valid one is 'limit'",
        "map.yaml:11: ConfigMap mine, key a.yaml: rule 2, field 'reserve': must be a whole number, not 'many'",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (manifest(GOOD, labels=""), "lacks the label volumelimits.io/overrides"),
        (manifest(GOOD).replace(": |", ":"), "must be text; put | after the colon"),
        (manifest("x").replace("\ndata", "\nbinaryData"), "is not base64"),
        ("kind: Secret\n", "no ConfigMap here has the label"),
        (f"{manifest(GOOD)}---\n{GOOD}", "rules cannot be mixed with manifests"),
    ],
)
def test_a_manifest_that_would_not_work(text, cause):
    done = validate(text, "-o", "json")
    assert done.exit_code == 1
    (error,) = json.loads(done.output)["errors"]
    assert cause in error["message"]


def test_a_missing_file_is_a_clear_error():
    done = CliRunner().invoke(main, ["validate", "absent.yaml"])
    assert done.exit_code == 2
    assert "File 'absent.yaml' does not exist" in done.output


def test_bash_completes_a_command():
    script = "source <(volume-limits completion bash); COMP_WORDS=(volume-limits sta); COMP_CWORD=1; "
    script += "_volume_limits_completion volume-limits; echo $COMPREPLY"
    path = f"{Path(VOLUME_LIMITS).parent}:{os.environ['PATH']}"
    assert run("bash", "-c", script, env={"PATH": path}).stdout == "status\n"


def test_a_file_that_never_ends_is_refused():
    done = run(VOLUME_LIMITS, "validate", "/dev/zero", check=False)
    assert (done.returncode, done.stderr) == (1, "/dev/zero:1: larger than 8 MiB\n")


def test_a_long_value_that_many_rules_share_gives_short_errors():
    text = f"rules:\n- {{driver: a, capacity: &long {'x' * 20_000}}}\n" + "- {driver: a, capacity: *long}\n" * 300
    errors = json.loads(validate(text, "-o", "json").output)["errors"]
    assert len(errors) == 301
    assert max(len(error["message"]) for error in errors) < 200


@pytest.mark.parametrize(
    ("rule", "warning"),
    [
        ("{driver: ebs.csi.aws.com, reserve: 200}", "reserves 200 slots on every node"),
        ("{driver: ebs.csi.aws.co, reserve: 1}", "Did you mean ebs.csi.aws.com?"),
        ("{driver: ebs.csi.aws.com, reserve: 200, nodes: [big-*]}", None),
        ("{driver: efs.csi.aws.com, reserve: 1}", None),
        ("{driver: file.csi.azure.com, reserve: 1}", None),
    ],
)
def test_check_fails_on_a_warning(rule, warning):
    plain, checked = (validate(f"rules: [{rule}]", "-ojson", *flags) for flags in ([], ["--check"]))
    assert (plain.exit_code, checked.exit_code) == (0, 1 if warning else 0)
    assert [warning in shown for shown in json.loads(checked.output)["warnings"]] == ([True] if warning else [])


@pytest.mark.parametrize("share", ["25", "0.5", "101%", "-1%", "%", "", "[1%]", "nan%"])
def test_a_rollout_must_be_a_percentage(share):
    done = validate(f"rules:\n- driver: a\n  limit: 1\n  rollout: '{share}'")
    assert (done.exit_code, "field 'rollout': must be a percentage" in done.stderr) == (1, True)


@pytest.mark.parametrize("text", ["overrides: {rules: []}", "refusals: {}\nagent: {learn: true}"])
def test_the_charts_values_are_sent_through_helm(text):
    refused = validate(text)
    assert (refused.exit_code, "Pipe `helm template`" in refused.stderr) == (1, True)


def test_a_manifest_with_a_field_of_such_a_name_is_passed_over():
    assert validate("kind: ImageStreamTag\nimage: {}\n---\nkind: Service\n").exit_code == 0
