"""The docs show what the product really prints and takes."""

import re

import pytest

from nodeagent.fleet.problems.kinds import Kind, Severity
from tests.lab import REPOSITORY
from tests.lab.process import VOLUME_LIMITS, run
from tests.unit.helpers import assert_leads_somewhere

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]


@pytest.mark.parametrize(
    ("page", "golden"),
    [
        ("README.md", "audit.txt"),
        ("README.md", "status.txt"),
        ("README.md", "explain-stranded.txt"),
        ("docs/stuck-pods.md", "explain-pod.txt"),
        ("docs/stuck-pods.md", "explain-dead-node.txt"),
        ("docs/stuck-pods.md", "explain-claim.txt"),
        ("docs/capacity.md", "fit-drain.txt"),
        ("docs/capacity.md", "fit-volumes.txt"),
        ("docs/capacity.md", "fit-each.txt"),
        ("docs/capacity.md", "fit-add-like.txt"),
        ("docs/capacity.md", "status-by-pool.txt"),
        ("docs/platforms.md", "explain-unclaimed.txt"),
        ("docs/quota.md", "quota.txt"),
        ("docs/quota.md", "quota-in.txt"),
        ("docs/quota.md", "quota-preview.txt"),
    ],
)
def test_shown_output_is_real(page, golden):
    assert (REPOSITORY / "tests/golden" / golden).read_text() in (REPOSITORY / page).read_text()


def test_troubleshooting_has_every_kind_in_the_table_of_its_severity():
    problems, warnings = re.findall(r"(?:^\|.*\n)+", (REPOSITORY / "docs/troubleshooting.md").read_text(), re.M)[:2]
    documented = {
        kind: severity
        for severity, table in ((Severity.PROBLEM, problems), (Severity.WARNING, warnings))
        for row in table.splitlines()[2:]
        for kind in re.findall(r"`(\w+)`", row.split("|")[1])
    }
    assert documented == {kind.value: kind.severity for kind in Kind}


def test_output_fits_80_columns():
    goldens = [
        path for path in REPOSITORY.glob("tests/golden/*.txt") if path.name not in ("status-wide.txt", "quota.txt")
    ]
    lines = (line for path in goldens for line in path.read_text().splitlines())
    assert [line for line in lines if len(line) > 80 and not line.startswith("  `kubectl")] == []


def test_the_example_of_overrides_is_valid():
    example = re.search(r"```yaml\n(.*?)```", (REPOSITORY / "docs/overrides.md").read_text(), re.DOTALL)[1]
    assert run(VOLUME_LIMITS, "validate", "-", input=example).stdout == "-: valid, 2 rules\n"


def test_every_file_that_the_architecture_names_is_there():
    named = re.findall(r"`([a-z_]+/[a-z_/]+\.(?:py|yaml))`", (REPOSITORY / "docs/architecture.md").read_text())
    assert len(named) > 20
    assert [name for name in named if not any((REPOSITORY / top / name).exists() for top in ("", "nodeagent"))] == []


def test_every_link_leads_somewhere():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\(([^)]+)", page.read_text())]
    assert len(links) > 20
    for page, target in links:
        assert_leads_somewhere(page.parent, page.name + target if target.startswith("#") else target)
