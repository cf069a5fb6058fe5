"""Override files, as people type them."""

import re

import pytest

from nodeagent.rules.datafile import FileError
from nodeagent.rules.rule import NodeIdentity, Rule, Setting, parse_rules, settings_for

CLEAN = """\
rules:
- driver: a.example
  nodeSelector: {ssd: "true", tier: "1", version: "1.10"}
  limit: 20
- driver: b.example
  reserve: 2
"""
NODE = NodeIdentity("ip-10-0-1-17", {"pool": "db", "zone": "a", "bare": ""}, "m5.large")


def one_rule(fields):
    return f"rules:\n- driver: a.example\n  {fields}\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("# Größe\n" + CLEAN.replace("20", "20  # was 25")).encode(),
        ("---\n" + CLEAN.replace("- driver: b", "---\n---\nrules:\n- driver: b") + "...\n").encode(),
        CLEAN.replace("20", '"20"').encode(),
        CLEAN.replace("20", "020").encode(),
        CLEAN.replace('"', "").encode(),
        CLEAN.replace("limit: ", "limit:\t").rstrip().encode(),
        CLEAN.replace("{ssd", "{matchLabels: {ssd").replace("}", "}}").encode(),
        b'{\n\t"rules": [{"driver": "a.example", "nodeSelector": {"ssd": true, "tier": 1, "version": 1.10},\n'
        b'\t"limit": 20}, {"driver":"b.example","reserve":2}]}',
    ],
)
def test_typed_forms_give_the_same_rules(text):
    assert parse_rules(text) == parse_rules(CLEAN.encode())
    assert parse_rules(text)[0].node_selector.match_labels == {"ssd": "true", "tier": "1", "version": "1.10"}


@pytest.mark.parametrize("text", ["", "\n", "# nothing yet", "rules:", "rules: []", "{}"])
def test_an_empty_key_has_no_rules(text):
    assert parse_rules(text.encode()) == []


def test_anchors_and_merges_work():
    text = "rules:\n- &base {driver: a.example, reserve: 1}\n- <<: *base\n  reserve: 3\n"
    assert [(rule.driver, rule.reserve) for rule in parse_rules(text.encode())] == [("a.example", 1), ("a.example", 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one_rule("limt: 1"), "line 3: rule 1, field 'limt': unknown field; the nearest valid one is 'limit'"),
        (one_rule("limit: 1\n  limit: 2"), "line 4: duplicate key 'limit', first on line 3"),
        ("rules:\n\t- driver: a.example", "line 2: indented with a tab"),
        (one_rule("limit: -1"), "field 'limit': must be greater than or equal to 0"),
        (one_rule("limit: true"), "field 'limit': must be a whole number, not 'true'"),
        (one_rule("limit: 2.5"), "field 'limit': must be a whole number"),
        (one_rule("limit:"), "field 'limit': is empty"),
        (one_rule("limit: 0"), "0 needs a selector"),
        (one_rule("limit: 0\n  nodeSelector: {}"), "0 needs a selector"),
        (one_rule("limit: 1\n  nodes: []"), "field 'nodes': is empty"),
        (one_rule("limit: 1\n  nodeSelector:"), "field 'nodeSelector': is empty"),
        (one_rule("limit: 1\n  nodes: [*-db]"), "must be in quotes"),
        (one_rule("nodes: [a]"), "sets nothing"),
        (one_rule("source: highest"), "field 'source': must be 'lowest', 'host' or 'csi'"),
        (one_rule("capacity: 10TB"), "'10TB' is not a quantity"),
        (one_rule("capacity: 1e999999999"), "field 'capacity'"),
        (one_rule("reserveInterfaces: all"), 'must be a whole number from 1 up, or "max"'),
        (one_rule("limit: 1\n  nodeSelector: {matchExpressions: [{key: a, operator: In}]}"), "at least one value"),
        ("rules:\n- limit: 1", "field 'driver': is required"),
        ("rules:\n- {driver: not/a/name, limit: 1}", "not a valid CSI driver name"),
        ("- driver: a.example", "expected `rules:` at the top"),
        ("rules: \x00", "not plain UTF-8 text"),
        pytest.param("#" * 600_000, "larger than 512 KiB", id="size"),
        pytest.param("rules:\n" + "- {driver: a, limit: 1}\n" * 2001, "more than 2000 rules", id="count"),
        pytest.param("[" * 40 + "]" * 40, "nested more than 30", id="depth"),
        pytest.param(
            "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)),
            "once aliases are expanded",
            id="aliases",
        ),
        pytest.param(
            one_rule(f"nodes: [&a {'x' * 20_000}]\n  capacity: [{'*a, ' * 3500}]"),
            "more than 8 MiB of text once aliases are expanded",
            id="aliases of a long string",
        ),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 40)),
            "line 30: nested more than 30",
            id="depth by aliases",
        ),
        (one_rule("capacity: [1, 2]"), "field 'capacity': must be a single quantity"),
    ],
)
def test_an_error_names_its_cause(text, message):
    with pytest.raises(FileError) as raised:
        parse_rules(text.encode())
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("nodeSelector: {pool: db}", True),
        ("nodeSelector: {pool: db, zone: b}", False),
        ("nodeSelector: {bare: }", True),
        ("nodeSelector: {matchExpressions: [{key: zone, operator: In, values: [a, b]}]}", True),
        ("nodeSelector: {matchExpressions: [{key: zone, operator: NotIn, values: [a]}]}", False),
        ("nodeSelector: {matchExpressions: [{key: gpu, operator: NotIn, values: [a]}]}", True),
        ("nodeSelector: {matchExpressions: [{key: bare, operator: Exists}]}", True),
        ("nodeSelector: {matchExpressions: [{key: pool, operator: DoesNotExist}]}", False),
        ("instanceTypes: [c5.*, m5.*]", True),
        ("instanceTypes: m5d.*", False),
        ("nodes: [ip-10-0-*]", True),
        ("nodes: [ip-10-0-*]\n  instanceTypes: [c5.*]", False),
    ],
)
def test_selectors(selector, matches):
    (rule,) = parse_rules(one_rule(f"limit: 1\n  {selector}").encode())
    assert rule.matches(NODE) is matches


def test_for_each_field_the_last_matching_rule_wins():
    text = b"rules: [{driver: a, reserve: 1, source: csi}, {driver: a, reserve: 2}, {driver: a, reserve: 3, nodes: x}]"
    found = settings_for(NODE, "cm", "key", parse_rules(text))
    assert [(item.field, item.value, item.position) for item in found] == [("reserve", 2, 2), ("source", "csi", 1)]


def test_one_pool_is_lowered_by_its_selector():
    """cloud-provider-openstack 572"""
    rules = parse_rules(b"rules: [{driver: cinder.csi.openstack.org, nodeSelector: {pool: db}, limit: 25}]")
    assert [setting.value for setting in settings_for(NODE, "cm", "key", rules)] == [25]
    assert settings_for(NodeIdentity("other", {"pool": "web"}, ""), "cm", "key", rules) == ()


@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        ("{pool: ' db'}", "' db' is not a valid label value"),
        ("{pool: db*}", "'db*' is not a valid label value"),
        ("{pool=db}", "'pool=db' is not a valid label name"),
        (
            "{matchExpressions: [{key: pool, operator: NotIn, values: 'db, web'}]}",
            "'db, web' is not a valid label value",
        ),
        ("\n    pool:\N{NO-BREAK SPACE}db\n    ssd: true", "no-break space"),
    ],
)
def test_a_label_that_could_never_match_is_an_error(selector, cause):
    with pytest.raises(FileError, match=re.escape(cause)):
        parse_rules(f"rules:\n- driver: a.example\n  limit: 1\n  nodeSelector: {selector}".encode())


def test_every_error_of_a_file_is_listed_with_its_line_and_rule():
    text = "rules:\n- {driver: a, limit: x, slots: 1}\n---\nrules:\n- reserve: 1\n- text\n"
    with pytest.raises(FileError) as raised:
        parse_rules(text.encode())
    assert list(map(str, raised.value.errors)) == [
        "line 2: rule 1, field 'limit': must be a whole number, not 'x'",
        "line 2: rule 1, field 'slots': must be greater than or equal to 2, not '1'",
        "line 5: rule 2, field 'driver': is required",
        "line 6: rule 3: must be a mapping of fields, not 'text'",
    ]


@pytest.mark.parametrize("typed", ["+20", "' 20 '", "2_0", "20.0"])
def test_a_whole_number_has_several_spellings(typed):
    assert parse_rules(one_rule(f"limit: {typed}").encode())[0].limit == 20


def test_a_setting_stays_equal_when_its_rule_only_moves():
    first, moved = (Setting("a", "limit", 5, "cm", "key", position) for position in (1, 2))
    assert (first == moved, first != moved, len({first, moved})) == (True, False, 1)
    assert first != Setting("a", "limit", 6, "cm", "key", 1)


@pytest.mark.parametrize(
    ("field", "value"),
    [("limit", -1), ("limit", 10**9), ("limit", "max"), ("source", 1), ("capacity", 2**63), ("colour", 1)],
)
def test_a_setting_must_suit_its_field(field, value):
    with pytest.raises(ValueError, match="cannot be"):
        Setting("a", field, value, "cm", "key", 1)


def test_a_rule_that_a_driver_makes_is_checked_at_once():
    with pytest.raises(ValueError, match="limit cannot be -1"):
        Rule(driver="a", limit=-1)
