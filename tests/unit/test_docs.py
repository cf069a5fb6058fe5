"""The manual shows what the product really prints and takes. tests/node/test_manual.py follows it on a cluster."""

import re

import click
import pytest
import yaml

from nodeagent.cli.main import main
from nodeagent.fleet.problems.kinds import Kind, glossary
from tests.lab import REPOSITORY, chart
from tests.lab.manual import DOCS, MANUAL, Command, assert_prints_what_is_shown, blocks_of, commands_of
from tests.lab.saving import KUBECTL_KINDS
from tests.unit.helpers import assert_leads_somewhere
from tools import reference

CONTRIBUTING = REPOSITORY / "CONTRIBUTING.md"
PAGES = [*MANUAL, CONTRIBUTING, REPOSITORY / "CHANGELOG.md", REPOSITORY / "tests/released/README.md"]
COMMANDS = list(dict.fromkeys(command for page in MANUAL for command in commands_of(page)))
PRODUCT_FOLDERS = ("nodeagent", "drivers", "daemonset", "tools")


def files_in(*folders):
    paths = (path for folder in folders for path in (REPOSITORY / folder).rglob("*"))
    return [path for path in paths if path.is_file() and path.suffix != ".pyc"]


def quoted_in(pages, pattern):
    """What the pages have between backticks, outside their code blocks."""
    prose = (re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL) for page in pages)
    quotes = {" ".join(quote.split()) for text in prose for quote in re.findall(r"`([^`]+)`", text)}
    found = sorted(quote for quote in quotes if re.fullmatch(pattern, quote))
    assert found
    return found


@pytest.mark.parametrize("command", [each for each in COMMANDS if each.is_offline], ids=lambda each: each.text)
def test_an_example_prints_what_is_shown(command):
    assert_prints_what_is_shown(command, REPOSITORY)


def test_output_that_needs_a_cluster_is_from_a_test():
    goldens = [path.read_text() for path in REPOSITORY.glob("tests/golden/*.txt")]
    shown = [command for command in COMMANDS if command.shown and command.needs_a_cluster]
    assert len(shown) > 5
    assert [command for command in shown if not any(map(command.shows, goldens))] == []


@pytest.mark.parametrize(
    ("shown", "is_shown"), [("a\nb\nc\n", True), ("…\nb\n…\n", True), ("a\nc\n", False), ("a\nb\n", False)]
)
def test_only_marked_lines_may_be_left_out(shown, is_shown):
    assert Command("letters", shown).shows("a\nb\nc\n") == is_shown


def test_no_command_hides_in_a_block_that_is_not_run():
    languages = {language for page in MANUAL for language, _ in blocks_of(page)}
    assert languages == {"sh", "console", "yaml", "python", "toml", "text"}
    assert [page.name for page in MANUAL if blocks_of(page, "text")] == ["commands.md"]


def test_commands_in_prose_have_those_options():
    root = click.Context(main)
    for quote in quoted_in([*MANUAL, CONTRIBUTING], r"(volume-limits|audit|status|explain|fit|prune) [a-z-].*"):
        name, *words = quote.removeprefix("volume-limits ").split()
        options = {option for param in main.get_command(root, name).params for option in param.opts}
        assert {word for word in words if re.match("--?[a-z]", word)} <= options, quote


def test_every_target_of_make_exists():
    commands = [command.text for command in COMMANDS if command.text.startswith("make ")]
    named = {text.split()[1] for text in [*commands, *quoted_in(PAGES, "make .*")]}
    assert named <= set(re.findall(r"^([a-z-]+):", (REPOSITORY / "Makefile").read_text(), re.MULTILINE))


def test_every_chart_value_that_is_named_exists():
    values = re.findall(r"^\| `(.*?)`", reference.values(), re.MULTILINE)
    groups = {value.partition(".")[0] for value in values if "." in value}
    for quote in quoted_in(MANUAL, rf"({'|'.join(groups)})\.[A-Za-z.]+(=.*)?"):
        assert any(f"{value}.".startswith(f"{quote.partition('=')[0]}.") for value in values), quote


def test_the_chart_takes_every_block_of_values():
    blocks = (yaml.safe_load(text) for page in MANUAL for _, text in blocks_of(page, "yaml"))
    values = [block for block in blocks if not block.keys() & {"apiVersion", "version"}]
    assert len(values) > 3
    assert [each for each in values if chart.render(each) == chart.render({})] == []


def test_the_image_that_the_reader_builds_has_the_charts_tag():
    version = yaml.safe_load((chart.CHART / "Chart.yaml").read_text())["appVersion"]
    assert f"/volume-limits:{version} " in (DOCS / "get-started/install.md").read_text()


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_generated_pages_are_current(name):
    assert (reference.FOLDER / name).read_text() == reference.PAGES[name](), "Run `make docs`"


def test_every_kind_of_problem_is_explained():
    assert glossary().keys() == set(Kind)


def test_the_reference_has_every_metric_and_no_other():
    sources = (text for path in REPOSITORY.glob("nodeagent/**/*.py") if "base.serving" in (text := path.read_text()))
    name_and_help = re.compile(r'"([a-z_]+)",\s+"[A-Z1][^"]*\."')
    exported = {name.removesuffix("_total") for text in sources for name in name_and_help.findall(text)}
    first_cells = re.findall(r"^\| (`.*?) \|", (DOCS / "reference/metrics.md").read_text(), re.MULTILINE)
    assert {name.removesuffix("_total") for name in re.findall(r"`(\w+)[`{]", " ".join(first_cells))} == exported


def test_every_alert_is_listed_with_its_severity_its_delay_and_its_runbook():
    groups = yaml.safe_load((chart.CHART / "files/alerts.yaml").read_text())["groups"]
    alerts = {
        (
            rule["alert"].removeprefix("VolumeLimits"),
            (REPOSITORY / rule["annotations"]["runbook_url"]).resolve(),
            rule["labels"]["severity"],
            rule.get("for", "6m"),  # PodsBlocked has its delay in a record, which test_alerts.py times.
        )
        for group in groups
        for rule in group["rules"]
        if "alert" in rule
    }
    page = DOCS / "reference/metrics.md"
    rows = re.findall(r"^\| \[`(\w+)`\]\((.*?)\) \| ([\w ]+) \| (\d+) \|", page.read_text(), re.MULTILINE)
    listed = {
        (name, (page.parent / link).resolve(), severity, f"{minutes}m")
        for name, link, severities, minutes in rows
        for severity in severities.split(" or ")
    }
    assert listed == alerts


def test_output_fits_100_columns():
    wide = ("status-wide.txt", "quota.txt", "kubectl-not-rescued.txt")
    goldens = [path for path in REPOSITORY.glob("tests/golden/*.txt") if path.name not in wide]
    lines = (line for path in goldens for line in path.read_text().splitlines())
    assert [line for line in lines if len(line) > 100 and not line.lstrip().startswith("kubectl ")] == []


def test_the_kubectl_command_for_saving_is_the_tested_one():
    assert f"kubectl get {KUBECTL_KINDS} " in (DOCS / "tasks/share-a-report.md").read_text()


def test_every_file_that_is_named_exists():
    files = [*REPOSITORY.iterdir(), *files_in(*PRODUCT_FOLDERS, "tests")]
    pages = [CONTRIBUTING, DOCS / "concepts/architecture.md", DOCS / "concepts/performance.md"]
    named = quoted_in(pages, r"[\w/-]+\.(py|yaml|tpl|toml|txt)|(nodeagent|drivers|tests|tools)/[\w/]+")
    assert [name for name in named if not any(f"/{name.rstrip('/')}/" in f"{file}/" for file in files)] == []


def test_every_link_leads_somewhere():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\(([^)]+)", page.read_text())]
    assert len(links) > 100
    for page, target in links:
        assert_leads_somewhere(page.parent, page.name + target if target.startswith("#") else target)


def test_every_page_that_the_product_names_exists():
    texts = (path.read_text() for path in files_in(*PRODUCT_FOLDERS))
    links = {link for text in texts for link in re.findall(r"docs/[a-z/-]+\.md(?:#[a-z-]+)?", text)}
    assert len(links) > 20
    for link in links:
        assert_leads_somewhere(REPOSITORY, link)


def test_the_readme_links_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)", (REPOSITORY / "README.md").read_text()))
    assert {str(page.relative_to(REPOSITORY)) for page in DOCS.rglob("*.md")} - linked == set()
