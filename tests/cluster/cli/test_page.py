"""`-o html`, in headless Chromium."""

import copy
import json
import re

import pytest

from nodeagent.base.names import EBS, ZONE_LABEL
from tests.lab.browser import DESKTOP, PHONE, chromium
from tests.lab.lab import Lab
from tests.lab.saving import live, report_from, saved
from tools.showcase import REFUSAL, fleet_like, model_dump, node_name, page_of, stuck_pod

HOSTILE = """</title></style></pre>"'><script>document.title=1</script><img src=x onerror=alert(1)>{{ 7*7 }}&amp;é"""
SEGMENTS = "Object.fromEntries([...each.children].map(part => [part.className, Number(part.style.flexGrow)]))"
_shared = {}


@pytest.fixture
def model(lab):
    if not _shared:
        with Lab(lab.plane) as own:
            _shared.update(model_dump(own))
    return copy.deepcopy(_shared)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def with_a_stuck_pod(fleet, **options):
    return fleet | {"items": fleet["items"] + stuck_pod(node_name(0), **options)}


def of_kind(fleet, kind):
    return [item for item in fleet["items"] if item["kind"] == kind]


def test_the_page_opens_on_the_problems_and_draws_the_slots_of_the_report(browser, model, tmp_path):
    browser.open(page_of(with_a_stuck_pod(fleet_like(model, 3)), tmp_path, "status", "--by=zone"))
    assert browser.each("h1") == ["1 pod waits for a volume, 2 warnings"]
    assert browser.each("h2") == ["Problems", "Nodes", "Warnings", "By zone"]
    (problem,) = browser.each("article.bad")
    assert all(words in problem for words in ("pod/shop/ledger-0", REFUSAL, "Fix"))
    assert browser.each("article.bad pre") == ["kubectl delete pod -n shop ledger-0"]
    assert browser.each("header b")[0].startswith("lab (Kubernetes 1.")
    assert browser.each("article.bad", "each.getBoundingClientRect().bottom")[0] < browser.evaluate("innerHeight")
    assert all(browser.each("nav a", "document.querySelector(each.hash) !== null"))

    rows = sorted(report_from(tmp_path / "fleet.json", "status")["limits"], key=lambda row: row["node"])
    fields = {"used": "used", "free": "free", "foreign": "foreignSlots", "stranded": "strandedSlots"}
    drawn = browser.each(".bar", SEGMENTS)
    assert drawn == [{part: row[field] for part, field in fields.items() if row[field]} for row in rows]
    assert set().union(*drawn) == fields.keys()
    assert browser.each(".node:has(.flag) span:first-child") == [f"{node_name(0)} problem"]


def test_an_audit_draws_no_slot_that_the_machine_lacks(browser, model, tmp_path):
    fleet = fleet_like(model, 3)
    for node in of_kind(fleet, "Node"):
        del node["metadata"]["annotations"]
    of_kind(fleet, "CSINode")[0]["spec"] = {"drivers": [{"name": EBS, "allocatable": {"count": 39}}, {"name": "a.b"}]}
    browser.open(page_of(fleet, tmp_path, "audit"))
    too_high, _, too_low = browser.each(".bar", SEGMENTS)
    assert (too_high, too_low["stranded"]) == ({"used": 22, "free": 4}, 14)
    text = browser.each("main")[0]
    assert "No limit is known for 1 node" in text
    assert "Only an agent can see foreign slots" in text
    assert "39\t19 to 26" in text


def test_only_a_page_that_missed_nothing_is_green(browser, model, tmp_path):
    def verdict(fleet, *flags):
        browser.open(page_of(fleet, tmp_path, "status", "-l", "pool=search", *flags))
        return browser.each("header", "each.className + ': ' + each.querySelector('h1').innerText")[0]

    fleet = fleet_like(model, 3)
    assert verdict(fleet) == "good: No problems found"
    assert browser.each("header")[0].startswith("Only the nodes with the labels pool=search.")
    fleet["volumeLimitsDump"]["counts"]["CSIDriver"] += 1
    assert verdict(fleet) == "unsure: 1 problem. Not everything was checked"
    assert verdict(fleet, "--ignore=NotChecked") == "unsure: No problems found, 1 ignored. Not everything was checked"


def test_the_page_has_the_verdict_and_the_order_of_the_text(browser, model, tmp_path):
    fleet = with_a_stuck_pod(fleet_like(model, 6))
    for name in ("queue-0", "queue-1"):
        fleet["items"] += stuck_pod(node_name(1), name, "Request limit exceeded")
    fleet["items"] = [item for item in fleet["items"] if not item["metadata"]["name"].startswith("agent-")]
    command = ("status", f"--ignore=NoAgent=node/{node_name(2)}")
    browser.open(page_of(fleet, tmp_path, *command))
    verdict, *lines = saved(tmp_path / "fleet.json", *command, "-o", "wide")[1].splitlines()
    assert verdict.lower() == f"{browser.each('header b')[0]}: {browser.each('h1')[0]}".lower()
    kinds = [found[1] for line in lines if (found := re.match(r"([A-Z][a-z]+[A-Z]\w+)( \(warning\))?:", line))]
    assert browser.each("article h3") == kinds
    assert {"PodStuck", "AttachFailing", "NoAgent"} < set(kinds)
    assert browser.each("#ignored li") == [f"NoAgent (1): node/{node_name(2)}"]
    assert node_name(2) not in "".join(browser.each("article.bad"))


def test_a_command_in_a_clouds_error_is_not_shown_as_code(browser, model, tmp_path):
    message = f"{REFUSAL}. Run `acme-cloud detach --all` to go on"
    browser.open(page_of(with_a_stuck_pod(fleet_like(model, 3), message=message), tmp_path, "status"))
    assert "`acme-cloud detach --all`" in browser.each("article.bad")[0]
    assert "acme-cloud" not in "".join(browser.each("code, pre"))


@pytest.mark.parametrize("nodes", [3, 70])
@pytest.mark.parametrize("command", [["status", "--by=zone"], ["audit"]], ids=" ".join)
def test_hostile_names_and_messages_stay_text(browser, model, tmp_path, command, nodes):
    message = f"{REFUSAL} ` {HOSTILE} \u202egnp.exe\x1b[31m {'x' * 300}"
    text = json.dumps(with_a_stuck_pod(fleet_like(model, nodes), message=message))
    for name in (node_name(0), "databases", "us-east-1a", "r5.4xlarge", "ledger-0"):
        text = text.replace(f'"{name}"', json.dumps(name + HOSTILE))
    fleet = json.loads(text)
    of_kind(fleet, "CSINode")[1]["spec"] = {"drivers": [{"name": HOSTILE, "allocatable": {"count": 1}}]}
    page = page_of(fleet, tmp_path, *command)
    assert page.read_text().isascii()

    browser.open(page, PHONE)
    assert browser.each("script, img, [onerror], [src], link, iframe, a:not([href^='#'])") == []
    assert browser.evaluate("performance.getEntriesByType('resource')") == []
    assert browser.evaluate("document.title").endswith(f"volume-limits {command[0]}")
    assert f"pod/shop/ledger-0{HOSTILE}" in browser.each(".subjects")
    assert f"{HOSTILE} \\u202egnp.exe\\x1b[31m" in browser.each("article")[0]
    assert HOSTILE in browser.each("h3")
    assert f"us-east-1a{HOSTILE}" in browser.each("h5")
    assert any(heading.startswith(f"databases{HOSTILE}") for heading in browser.each("h4"))
    assert any(
        node_name(0) + HOSTILE in each for each in browser.each(".node, .troubled", "each.title || each.innerText")
    )
    assert browser.evaluate("document.documentElement.scrollWidth") <= PHONE


def luminance(colour):
    red, green, blue = (int(part) / 255 for part in colour.removeprefix("rgb(").removesuffix(")").split(","))
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in (red, green, blue)]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def contrast(one, other):
    """As WCAG defines it."""
    darker, lighter = sorted(map(luminance, (one, other)))
    return (lighter + 0.05) / (darker + 0.05)


@pytest.mark.parametrize(
    ("scheme", "media", "is_dark"), [("light", "screen", False), ("dark", "screen", True), ("dark", "print", False)]
)
def test_the_page_reads_in_light_dark_and_print_without_colour(browser, model, tmp_path, scheme, media, is_dark):
    def style(selector, name):
        return browser.each(selector, f"getComputedStyle(each).{name}")

    browser.open(page_of(with_a_stuck_pod(fleet_like(model, 3)), tmp_path, "status"), DESKTOP, scheme, media)
    (paper,) = style("body", "backgroundColor")
    assert (luminance(paper) < 0.1) == is_dark
    assert min(contrast(ink, paper) for ink in set(style("body *", "color"))) >= 4.5
    assert contrast(*style(".legend .used, .legend .free", "backgroundColor")) >= 3
    foreign, stranded = style(".legend .foreign, .legend .stranded", "backgroundImage")
    assert ("(0deg" in foreign, "(135deg" in stranded) == (True, True)
    assert set(style(".bar i", "printColorAdjust")) == {"exact"}
    assert len(set(browser.each("article .sign", "getComputedStyle(each, '::before').content"))) == 2


@pytest.mark.parametrize("nodes", [200, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_large_fleets_page_is_small_and_quick(browser, model, tmp_path, nodes):
    page = page_of(with_a_stuck_pod(fleet_like(model, nodes)), tmp_path, "status")
    seconds = browser.open(page)
    print(f"{nodes} nodes: {page.stat().st_size} bytes, opened in {seconds:.2f} s")
    assert page.stat().st_size < 1000 * nodes
    assert seconds < 2 or nodes < 5000  # Beside other tests, a time would prove nothing.
    assert sum(browser.each(".columns > div", "Number(each.style.flexGrow)")) == nodes
    assert browser.evaluate("document.querySelectorAll('details tbody tr').length") == nodes
    assert browser.each(".troubled", "each.title") == [f"{node_name(0)}: 23 used, 0 free, 5 foreign"]


@pytest.mark.slow
def test_the_page_stays_small_with_many_drivers_and_pools(browser, tmp_path):
    def objects_of(number):
        name = f"ip-10-100-{number}-100.ap-southeast-2.compute.internal"
        labels = {"pool": f"a-team-with-a-long-name-{number % 499}", ZONE_LABEL: f"ap-southeast-2{number % 3}"}
        drivers = [{"name": f"disks{each}.example", "allocatable": {"count": 1 + number % 97}} for each in range(6)]
        yield {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}
        yield {"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}}

    page = page_of([item for number in range(5000) for item in objects_of(number)], tmp_path, "status")
    assert page.stat().st_size < 5_000_000
    assert browser.open(page) < 2
    assert "There is no room to draw" in browser.each("#fleet")[0]


def test_a_live_cluster_with_no_node_has_a_page(lab):
    for command in ("status", "audit"):
        status, page = live(lab, command, "-o", "html")
        assert (status, page.startswith("<!doctype html>")) == (0, True)
        assert "No node has a volume limit." in page
