"""What people type, and the help that they get."""

import shlex

import pytest

from nodeagent.cli.explain import ClaimName, PodName, VolumeName, read_target
from tests.unit.helpers import cli


@pytest.mark.parametrize(
    ("typed", "target"),
    [
        ("ip-10-0-1-5.ec2.internal", "ip-10-0-1-5.ec2.internal"),
        ("node/db-1", "db-1"),
        ("Nodes/db-1", "db-1"),
        ("pod", "pod"),
        ("pod/db-0", PodName(None, "db-0")),
        ("po/shop/db-0", PodName("shop", "db-0")),
        ("pod/pvc/db-0", PodName("pvc", "db-0")),
        ("shop/db-0", PodName("shop", "db-0")),
        ("pvc/data", ClaimName(None, "data")),
        ("PersistentVolumeClaim/shop/data", ClaimName("shop", "data")),
        ("pv/disk", VolumeName("disk")),
    ],
)
def test_what_explain_is_asked_about(typed, target):
    assert read_target(typed) == target


@pytest.mark.parametrize(
    "typed",
    ["pvc/a/b/c", "pv/shop/disk", "svc/db", "statefulsets.apps/db", "a/b/c", "pod/", "node/a/b", "a?b", ""],
)
def test_explain_names_the_forms_that_work(typed):
    result = cli("explain", typed)
    assert (result.exit_code, "Give pod NAME, pvc NAME" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("explain pod", "give a name after pod"),
        ("explain shop db-0", "cannot explain 'shop db-0'"),
        ("explain pod db-0 db-1", "cannot explain 'pod db-0 db-1'"),
        ("audit --ignore CountAtRsk", "Did you mean CountAtRisk?"),
        ("status --ignore node/a", "is not a kind of finding"),
        ("status --ignore NoAgent=", "Give a glob of subjects"),
    ],
)
def test_a_wrong_call_says_what_to_type(words, complaint):
    result = cli(*words.split())
    assert (result.exit_code, complaint in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "command",
    [["quota", "projectquota/a"], ["quota", "--in=ns/a"], ["quota", "--preview=ns/a", "a"], ["status", "-n", "ns/a"]],
)
def test_a_name_with_a_slash_is_a_wrong_call(command):
    result = cli(*command)
    assert (result.exit_code, "is not a name" in result.stderr) == (2, True)


@pytest.mark.parametrize("typed", ["cx42", "VM.Standard.E4.Flex", "ecs.g7.large", "cx*"])
def test_another_platforms_type_gets_a_pointer_and_no_guess(typed):
    shown = cli("lookup", typed).stderr
    assert ("Only EC2 and GCE" in shown, "docs/reference/platforms.md" in shown, "Did you mean" in shown) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize("command", ["", "audit", "status", "explain", "fit", "lookup", "validate", "quota"])
def test_help_ends_with_examples_that_are_right_calls(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules.yaml").write_text("rules: []")
    examples = cli(*command.split(), "--help").stdout.partition("Examples:\n")[2].splitlines()
    assert len(examples) == 2
    for example in examples:
        program, *arguments = shlex.split(example.partition(" > ")[0])
        result = cli("--kubeconfig=absent", *arguments)
        assert (program, result.exit_code == 0 or "cannot use the kubeconfig" in result.stderr) == (
            "volume-limits",
            True,
        )
