"""Which problems a snapshot has."""

import re
import string

import pytest
from msgspec.structs import replace

from nodeagent.agent.sources import machine_limits
from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.names import AZURE, CINDER, EBS, GCE, OS_LABEL
from nodeagent.cli.findings import show_problems
from nodeagent.findings import Finding
from nodeagent.fleet.model.nodes import AKS_HOSTED, CsiNode
from nodeagent.fleet.model.storage import Claim, StorageClass
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.groups import groups_of
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem
from nodeagent.fleet.problems.remedies import rule_for_nodes_like, with_finished_rules
from nodeagent.fleet.problems.rules import RuledLimits
from nodeagent.fleet.problems.search import find_problems
from nodeagent.fleet.reports.audit import audit_of
from nodeagent.fleet.reports.parts import Selection
from nodeagent.fleet.reports.setup import ControlPlane
from nodeagent.limits.decision import Decision, decide
from nodeagent.limits.enforcement import ENFORCED, EnforcementStatus
from nodeagent.limits.inputs import Input
from nodeagent.limits.learning import LearnedLimit
from nodeagent.limits.volumes import ListedHandles
from nodeagent.rules.attach_errors import Refusals, parse_refusals, well_known_drivers
from nodeagent.rules.rule import Rule, Setting, parse_rules, settings_of
from nodeagent.rules.signature import parse_signature
from tests.lab import REPOSITORY
from tests.unit.fleets import FULL, NO_ANSWER, THROTTLED, attachment, fleet, node, pod, rules, selecting

PINNED = {"a": CsiNode({EBS: 2}, frozenset([EBS]))}
BELOW = "LimitBelowUse"
BROKEN = {"override:rules/key": "broken"}


def waiting(claims, **fields):
    return pod("waiting", claims, None, is_pending=True, **fields)


def late(running, *attachments, **fields):
    return fleet(pods=[pod("db", running), pod("late", "z", is_pending=True, **fields)], attachments=attachments)


CASES = {
    "healthy": (fleet(pods=[pod("db", "xy")]), []),
    "no agent": (fleet(agents=False), ["NoAgent"]),
    "no report": (fleet([node(decisions={}, report_problem="none")]), ["NoReport"]),
    "unread": (fleet(gaps=(Gap(Missing.RULES, "forbidden"),)), ["NotChecked"]),
    "not enforced": (fleet([node(verdict=EnforcementStatus(False, "CountImmutable"))]), ["NotEnforced"]),
    "the count has moved": (fleet(csinodes={"a": CsiNode({EBS: 9})}), ["NotEnforced"]),
    "a key is enough up to 1.31": (fleet(csinodes={}, scheduler_reads_keys=True), []),
    "a held pin": (fleet(csinodes=PINNED, has_holder=True), []),
    "no holder": (fleet(csinodes=PINNED, has_holder=False), ["HolderMissing"]),
    "a holder that is down": (fleet([node(unheld_pins=(EBS,))], csinodes=PINNED, has_holder=True), ["HolderMissing"]),
    "unknown type": (fleet([node(decisions={EBS: Decision(EBS, 2, unknown_type=True)})]), ["UnknownType"]),
    "a failing source": (fleet([node(failing_sources=BROKEN)]), ["SourceFailing"]),
    "a broken key is named once": (fleet([node(failing_sources=BROKEN)], config_maps=[rules("3")]), ["RulesBroken"]),
    "unlabelled": (fleet(config_maps=[rules("{driver: a, limit: 1}", labelled=False)]), ["RulesUnlabelled"]),
    "an idle rule": (fleet(config_maps=[rules("{driver: a, limit: 1, nodes: b}")]), ["RuleMatchesNoNode"]),
    "misspelt": (fleet(config_maps=[rules("{driver: ebs.csi.aws.con, limit: 1}")]), ["RuleDriverMisspelt"]),
    "a driver yet to come": (fleet(config_maps=[rules("{driver: rbd.csi.ceph.com, limit: 1}")]), []),
    "refused": (late("xy", attachment("z", error=FULL)), ["PodStuck", BELOW]),
    "refused below our limit": (late("x", attachment("z", error=FULL)), ["PodStuck"]),
    "refused, with a started container": (
        late("xy", attachment("z", error=FULL), has_started=True),
        ["AttachFailing", BELOW],
    ),
    "throttled": (late("xy", attachment("z", error=THROTTLED)), ["AttachFailing", BELOW]),
    "above the limit, and attached": (late("xy", attachment("z", age=999)), [BELOW]),
    "above the limit, for under two minutes": (late("xy", attachment("z", error=NO_ANSWER, age=119)), [BELOW]),
    "above the limit, and hung": (late("xy", attachment("z", error=NO_ANSWER, age=120)), ["PodStuck", BELOW]),
    "hung within the limit": (late("x", attachment("z", error=NO_ANSWER, age=120)), ["AttachFailing"]),
    "hung behind a detach": (
        late("xy", attachment("z", error=NO_ANSWER, age=120), attachment("w", deleted_at=1)),
        ["AttachFailing", "DetachFailing", BELOW],
    ),
    "Windows": (fleet([node(decisions={}, report_problem="none", labels={OS_LABEL: "windows"})], agents=False), []),
    "virtual": (
        fleet([node(decisions={}, report_problem="none", labels={"type": "virtual-kubelet"})], agents=False),
        [],
    ),
    "GKE Autopilot": (fleet([node("gk3-a", decisions={}, report_problem="none")], agents=False), []),
    "hosted by AKS": (
        fleet([node(decisions={}, report_problem="none", labels={AKS_HOSTED: "true"})], agents=False),
        [],
    ),
    "stranded, with room": (fleet([node(decisions={EBS: Decision(EBS, 2, stranded=3)})], [pod("db", "x")]), []),
    "stranded and full": (
        fleet([node(decisions={EBS: Decision(EBS, 2, stranded=3)})], [pod("db", "xy")]),
        ["NodeFull", "SlotsStranded"],
    ),
    "learned": (fleet([node(decisions={EBS: Decision(EBS, 2, learned=2)})]), ["LimitLearned"]),
    "starting": (fleet(pods=[pod("db", "x"), pod("late", "z", is_pending=True)]), []),
    "no room": (fleet(pods=[pod("db", "xy"), waiting("z")]), ["PodFitsNowhere"]),
    "no room, but gated": (fleet(pods=[pod("db", "xy"), waiting("z", is_gated=True)]), []),
    "no room, but deleted": (fleet(pods=[pod("db", "xy"), waiting("z", is_terminating=True)]), []),
    "room by sharing": (fleet(pods=[pod("db", "xy"), waiting("x")]), []),
    "room elsewhere": (fleet([node(), node("b")], [pod("db", "xy"), waiting("z")]), []),
    "but not in its pool": (
        fleet(
            [node(labels={"pool": "db"}), node("b")], [pod("db", "xy"), waiting("z", constraints=selecting(pool="db"))]
        ),
        ["PodFitsNowhere"],
    ),
}


@pytest.mark.parametrize(("given", "kinds"), CASES.values(), ids=CASES)
def test_find_problems(given, kinds):
    assert [problem.kind for problem in find_problems(given)] == kinds


def test_a_finding_of_a_node_or_a_rule_is_in_sentences_and_has_a_remedy():
    found = (problem for given, _ in CASES.values() for problem in find_problems(given))
    own = [problem for problem in found if problem.subject.startswith(("node/", "configmap/"))]
    assert len({problem.kind for problem in own}) > 10
    for problem in own:
        remedy = problem.remedy
        sentences = [problem.cause, remedy.advice, *filter(None, (problem.detail, remedy.risk, remedy.afterwards))]
        assert [text for text in sentences if not re.fullmatch(r"([A-Z]|volume-limits).*[^.:]", text)] == []


def test_nodes_with_one_cause_are_one_entry():
    nodes = [node(name, failing_sources={"ebs": f"cannot read {name}"}) for name in ("first", "second")]
    csinodes = dict.fromkeys(("first", "second"), CsiNode({EBS: 9}, frozenset([EBS]), frozenset([EBS])))
    groups, _ = groups_of(find_problems(fleet(nodes, agents=False, csinodes=csinodes, has_holder=False)))
    kinds = ["NoAgent", "SourceFailing", "HolderMissing", "PinLeftover"]
    assert [(group.first.kind, len(group.problems)) for group in groups] == [(kind, 2) for kind in kinds]


@pytest.mark.parametrize(
    ("count", "used", "kind", "has_room"),
    [
        (None, 0, "CountTooHigh", False),
        (27, 0, "CountTooHigh", False),
        (26, 21, None, True),
        (26, 22, "CountAtRisk", False),
        (26, 26, "CountAtRisk", False),
        (25, 22, "CountAtRisk", False),
        (24, 24, None, False),
        (20, 17, None, False),
        (20, 18, "SlotsStranded", False),
        (0, 0, None, False),
    ],
)
def test_a_node_with_no_report_is_judged_by_the_table(count, used, kind, has_room):
    """m5.large holds 26 volumes, and 24 with all its network interfaces."""
    bare = node(decisions={}, report_problem="none", machine_type="m5.large")
    given = fleet([bare], singles(used), csinodes={"a": CsiNode({EBS: count})}, machines=machine_limits(["m5.large"]))
    audit = audit_of(given, Selection(), ControlPlane((1, 36), (1, 36), True), None)
    assert [problem.kind for problem in audit.problems] == ([kind] if kind else [])
    assert audit.document()["nodesWithRoomForInterfaces"] == has_room


ADMINS_REFUSALS = Refusals((parse_refusals(b"{version: 1, refusals: {disks.example: [no slot left]}}"),))


@pytest.mark.parametrize(
    ("driver", "refusals", "is_missing"),
    [
        ("csi.hetzner.cloud", Refusals(), True),
        (EBS, Refusals(), True),
        ("disks.example", ADMINS_REFUSALS, True),
        ("disks.example", Refusals(), False),
        ("driver.longhorn.io", Refusals(), False),
        ("rbd.csi.ceph.com", Refusals(), False),
        ("linstor.csi.linbit.com", Refusals(), False),
        ("csi.san.synology.com", Refusals(), False),
    ],
)
def test_a_count_is_missed_only_where_the_platform_has_a_limit(driver, refusals, is_missing):
    given = fleet([node(decisions={})], csinodes={"a": CsiNode({driver: None})}, refusals=refusals)
    audit = audit_of(given, Selection(), ControlPlane((1, 36), (1, 36), True), None)
    assert [problem.kind for problem in audit.problems] == (["CountMissing"] if is_missing else [])
    assert audit.setup.offers_chart == is_missing


def test_every_platform_with_a_table_or_a_signature_is_known_to_have_a_limit():
    signatures = (REPOSITORY / "drivers/signature/platforms").glob("*.yaml")
    drivers = {parse_signature(path.read_bytes()).driver for path in signatures}
    assert len(drivers) > 5
    assert drivers | {EBS, GCE, AZURE} <= well_known_drivers()


@pytest.mark.parametrize(
    ("driver", "count", "decision", "is_missing"),
    [
        (CINDER, 256, None, True),
        (CINDER, 256, Decision(CINDER, 256), True),
        (CINDER, 256, Decision(CINDER, 25), False),
        (CINDER, 256, Decision(CINDER, 256, rules=(Setting(CINDER, "limit", 256, "rules", "key", 1),)), False),
        (CINDER, 25, None, False),
        ("disks.example", 256, None, False),
    ],
)
def test_cinders_old_default_is_no_count(driver, count, decision, is_missing):
    own = node(decisions={driver: decision} if decision else {})
    kinds = [problem.kind for problem in find_problems(fleet([own], csinodes={"a": CsiNode({driver: count})}))]
    assert kinds == (["CountMissing"] if is_missing else [])


def at_risk(*pods, **fields):
    """Two nodes on which `reserveInterfaces: max` leaves 12 slots. Only node a's count is above that."""
    nodes = [node(name, decisions={}, report_problem="none", machine_type="m5.24xlarge", **fields) for name in "ab"]
    csinodes = {"a": CsiNode({EBS: 26}), "b": CsiNode({EBS: 12})}
    return fleet(nodes, pods, csinodes=csinodes, machines=machine_limits(["m5.24xlarge"]))


def singles(count, node_name="a"):
    return [pod(f"{node_name}-{letter}", letter, node_name) for letter in string.ascii_lowercase[:count]]


def stranded(*pods):
    return fleet([node(decisions={EBS: Decision(EBS, 2, stranded=1)})], pods)


LISTING_20 = {EBS: ListedHandles(frozenset(string.ascii_lowercase[:20]))}
CUTS = {
    "at the limit": (at_risk(*singles(12)), None),
    "above it": (at_risk(*singles(20)), "on a, so 8 pods"),
    "on another node of the type": (at_risk(*singles(10), *singles(13, "b")), "on b, so 1 pod"),
    "one large pod": (at_risk(pod("db", string.ascii_lowercase[:20])), "on a, so 1 pod"),
    "pods that share a volume": (at_risk(*singles(13), pod("twin", "m")), "on a, so 2 pods"),
    "pods unread": (Fleet(replace(at_risk(listed=LISTING_20).snapshot, pods=None)), "on a, b, so 16 pods"),
    "a rise that is enough": (stranded(*singles(3)), None),
    "a rise that is not": (stranded(*singles(4)), "on a, so 1 pod"),
}


@pytest.mark.parametrize(("given", "words"), CUTS.values(), ids=CUTS)
def test_a_rule_below_present_use_comes_with_a_warning(given, words):
    (message,) = (problem.message for problem in find_problems(given, expect_agents=False) if problem.rule)
    assert message.endswith(f"{words} could not restart there") if words else "restart" not in message


def test_a_stuck_pod_has_no_slot_to_lose():
    offer = Problem(Kind.LIMIT_LEARNED, "learned", node="a", rule=rule_for_nodes_like(node(), EBS, "limit", 2))

    def offered(given):
        (problem,) = with_finished_rules(given, [offer], RuledLimits(given))
        return problem

    assert offered(late("xy", attachment("z", error=FULL))) == offer
    assert "1 pod could not restart" in offered(late("xy", attachment("z"))).message
    assert offered(fleet(pods=[pod("db", "xy")], attachments=[attachment("z")])).rule.warning.endswith("in use on a")


def ruled(**fields):
    """A node that would hold 4 volumes, but for a rule."""
    host = Finding(EBS, 4, max_interfaces=3)
    settings = settings_of("team", "rules.yaml", [(2, Rule(driver=EBS, **fields))])
    (decision,) = decide({"ebs": Input((host,)), "override": Input(settings=settings)})
    return node(decisions={EBS: replace(decision, enforcement=ENFORCED)})


@pytest.mark.parametrize(
    ("fields", "wanted", "named"),
    [
        ({"limit": 2}, "z", "limit: 2"),
        ({"reserve": 2}, "wz", "reserve: 2"),
        ({"slots": 3}, "z", "slots: 3"),
        ({"reserve_interfaces": "max"}, "z", "reserveInterfaces: max"),
        ({"limit": 2}, "vwz", None),
        ({"limit": 5}, "uvwz", None),
    ],
)
def test_a_pod_that_would_fit_without_a_rule_is_told_which(fields, wanted, named):
    problems = find_problems(fleet([ruled(**fields)], [pod("db", "xy"), waiting(wanted)]))
    (message,) = (problem.message for problem in problems if problem.kind == "PodFitsNowhere")
    words = f"1 node would have room without the override rule `{named}` (ConfigMap team, key rules.yaml, rule 2)"
    assert words in message if named else "rule" not in message


def test_a_learned_limits_rule_selects_the_nodes_pool():
    learned_limit = LearnedLimit(15, disk_type="hyperdisk-balanced", most_of_type=16)
    decisions = {EBS: Decision(EBS, 15, learned=15, enforcement=ENFORCED)}
    db = node(labels={"pool": "db"}, machine_type="big", decisions=decisions, learned_limits={EBS: learned_limit})
    web = node("b", 30, labels={"pool": "web"}, machine_type="big")
    (problem,) = find_problems(fleet([db, web], singles(20, "b")))
    (rule,) = parse_rules(f"rules: [{problem.rule}]".encode())
    assert (rule.matches(db.identity), rule.matches(web.identity), problem.rule.warning) == (True, False, "")


@pytest.mark.parametrize(
    ("disk_type", "answer", "offers"),
    [
        ("hyperdisk-balanced", 15, []),
        ("hyperdisk-balanced", 10, [("5 more volumes", "limit: 15")]),
        ("pd-balanced", 15, [("112 more volumes", "source: host")]),
    ],
)
def test_the_slots_that_an_agent_finds_stranded_end_where_the_disk_type_does(disk_type, answer, offers):
    decision = Decision(GCE, answer, stranded=127 - answer)
    given = fleet(
        [node(decisions={GCE: decision}, machine_type="c3-standard-4")],
        [pod("db", string.ascii_lowercase[:answer], is_pending=True)],
        claims={f"shop/{letter}": Claim("", "own", frozenset()) for letter in string.ascii_lowercase},
        classes={"own": StorageClass(GCE, False, "", disk_type=disk_type)},
        machines=machine_limits(["c3-standard-4"]),
    )
    problems = [problem for problem in find_problems(given) if problem.kind == "SlotsStranded"]
    for problem, (slots, setting) in zip(problems, offers, strict=True):
        assert (
            f"room for {slots}. The low limit may be deliberate" in problem.message,
            setting in str(problem.rule),
        ) == (True, True)


def test_a_full_node_names_what_takes_its_slots():
    decision = Decision(EBS, 2, stranded=3, foreign_slots={"disk": 2, "interface": 1})
    full = node(decisions={EBS: decision}, root_disks=frozenset([EBS]))
    given = fleet([full], [pod("db", "x")], attachments=[attachment("w")])
    (message,) = (problem.message for problem in find_problems(given) if problem.kind == "NodeFull")
    assert "1 leftover attachment and 3 stranded slots and 1 foreign disk" in message


@pytest.mark.parametrize("selector", ["nodes: n{0}", "nodeSelector: {{id: n{0}}}"])
def test_with_a_rule_for_each_node_the_work_is_linear(monkeypatch, selector):
    tried, matches = [], Rule.selects
    monkeypatch.setattr(Rule, "selects", lambda rule, identity: tried.append(rule) or matches(rule, identity))
    text = ", ".join(f"{{driver: {EBS}, limit: 1, {selector.format(number)}}}" for number in range(200))
    nodes = [node(f"n{number}", labels={"id": f"n{number}"}) for number in range(200)]
    assert list(find_problems(fleet(nodes, config_maps=[rules(text)]))) == []
    assert len(tried) == 200


def test_a_flood_of_one_kind_hides_no_other(capsys):
    flood = [Problem(Kind.ATTACH_FAILING, f"volume {number}", subject=f"pod/shop/{number}") for number in range(25)]
    show_problems([*flood, Problem(Kind.NO_AGENT, "none", subject="node/a")])
    shown = capsys.readouterr().out
    assert (shown.count("pod/shop/"), "AttachFailing: 5 more" in shown, "node/a" in shown) == (20, True, True)
