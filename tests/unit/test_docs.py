"""The docs show what the product really prints and takes."""

import re

import pytest
import yaml

from nodeagent.fleet.problems.kinds import Kind, glossary
from tests.lab import REPOSITORY
from tests.lab.chart import CHART
from tests.lab.process import VOLUME_LIMITS, run
from tests.lab.saving import KUBECTL_KINDS
from tests.unit.helpers import assert_leads_somewhere
from tools import reference

DOCS = REPOSITORY / "docs"
PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(DOCS.rglob("*.md"))]


def test_shown_output_is_real():
    """A line of … stands for lines that are left out."""
    goldens = [path.read_text() for path in REPOSITORY.glob("tests/golden/*.txt")]
    session = re.compile(r"^\$ (?:volume-limits|kubectl get events) .*\n((?:(?!\$ |```).*\n)+)", re.MULTILINE)
    shown = [(page.name, output) for page in PAGES for output in session.findall(page.read_text())]
    assert len(shown) > 15
    for page, output in shown:
        assert any(all(part in golden for part in output.split("…\n")) for golden in goldens), (page, output)


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_generated_pages_are_current(name):
    assert (reference.FOLDER / name).read_text() == reference.PAGES[name](), "Run `make docs`"


def test_every_kind_of_problem_is_explained_and_leads_to_a_page():
    assert glossary().keys() == set(Kind)
    for explanation in glossary().values():
        assert_leads_somewhere(DOCS, explanation.page)


def test_the_reference_has_every_metric_and_no_other():
    sources = (text for path in REPOSITORY.glob("nodeagent/**/*.py") if "base.serving" in (text := path.read_text()))
    name_and_help = re.compile(r'"([a-z_]+)",\s+"[A-Z1][^"]*\."')
    exported = {name.removesuffix("_total") for text in sources for name in name_and_help.findall(text)}
    first_cells = re.findall(r"^\| (`.*?) \|", (DOCS / "reference/metrics.md").read_text(), re.MULTILINE)
    assert {name.removesuffix("_total") for name in re.findall(r"`(\w+)`", " ".join(first_cells))} == exported


def test_every_alert_is_listed_with_its_severity_its_delay_and_its_runbook():
    rules = (
        rule for group in yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"] for rule in group["rules"]
    )
    alerts = {
        (
            rule["alert"].removeprefix("VolumeLimits"),
            rule["annotations"]["runbook_url"],
            rule["labels"]["severity"],
            rule.get("for", "6m"),  # PodsBlocked has its delay in a record, which test_alerts.py times.
        )
        for rule in rules
        if "alert" in rule
    }
    page = (DOCS / "monitoring.md").read_text()
    rows = re.findall(r"^\| \[`(\w+)`\]\((.*?)\) \| (\w+) \| (\d+) minutes", page, re.MULTILINE)
    assert {(name, f"docs/{link}", severity, f"{minutes}m") for name, link, severity, minutes in rows} == alerts


def test_output_fits_100_columns():
    wide = ("status-wide.txt", "quota.txt", "kubectl-not-rescued.txt")
    goldens = [path for path in REPOSITORY.glob("tests/golden/*.txt") if path.name not in wide]
    lines = (line for path in goldens for line in path.read_text().splitlines())
    assert [line for line in lines if len(line) > 100 and not line.lstrip().startswith("kubectl ")] == []


@pytest.mark.parametrize(("position", "rules"), [(0, "1 rule"), (2, "2 rules")])
def test_the_examples_of_overrides_are_valid(position, rules):
    example = re.findall(r"```yaml\n(.*?)```", (DOCS / "overrides.md").read_text(), re.DOTALL)[position]
    assert run(VOLUME_LIMITS, "validate", "-", input=example).stdout == f"-: valid, {rules}\n"


def test_the_kubectl_command_for_saving_is_the_tested_one():
    assert f"kubectl get {KUBECTL_KINDS} " in (DOCS / "sharing.md").read_text()


def test_every_file_that_the_architecture_names_is_there():
    named = re.findall(r"`([a-z_]+/[a-z_/]+\.(?:py|yaml))`", (DOCS / "architecture.md").read_text())
    assert len(named) > 20
    assert [name for name in named if not any((REPOSITORY / top / name).exists() for top in ("", "nodeagent"))] == []


def test_every_link_leads_somewhere():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\(([^)]+)", page.read_text())]
    assert len(links) > 20
    for page, target in links:
        assert_leads_somewhere(page.parent, page.name + target if target.startswith("#") else target)


def test_the_index_has_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)", (DOCS / "README.md").read_text()))
    assert {str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md")} - linked == {"README.md"}
