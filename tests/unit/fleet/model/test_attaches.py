"""What is said of a volume that does not attach, and of a ceiling."""

import pytest
from msgspec.structs import replace

from nodeagent.base.names import AZURE, EBS
from nodeagent.findings import MachineLimit
from nodeagent.fleet.model.nodes import CsiNode, Node
from nodeagent.fleet.model.pods import STATEFUL_SET, Owner
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.problems.search import find_problems
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import ENFORCED
from nodeagent.limits.learning import HOUR, LearnedLimit
from tests.unit.fleets import FULL, NO_ANSWER, NO_ENTRY, NO_LUN, NOW, STATED, attachment, fleet, node, pod

LUNS_TAKEN = "could not find disk(z) in current disk list(len: {}) nor in diskMap(map[])"


def waiting(errors, attached="xy", on=None, kind=STATEFUL_SET, age=0, beside=(), **fields):
    """`errors` are by volume, each of which has a pod."""
    pods = [pod(volume, volume, is_pending=True, owner=Owner(kind, "db", "uid")) for volume in errors]
    failed = [attachment(volume, error=error, age=age) for volume, error in errors.items()]
    given = fleet([on or node(limit=9)], [pod("old", attached), *pods], attachments=[*failed, *beside], **fields)
    older = {name: replace(each, created=0) for name, each in given.snapshot.attachments.items() if each.is_attached}
    return Fleet(replace(given.snapshot, attachments={**given.snapshot.attachments, **older}))


def on_azure(given, answer):
    snapshot = given.snapshot
    volumes = {name: replace(each, volume=Volume(AZURE, name)) for name, each in snapshot.volumes.items()}
    attachments = {name: replace(each, driver=AZURE) for name, each in snapshot.attachments.items()}
    csinodes = {"a": CsiNode({AZURE: answer})}
    return Fleet(replace(snapshot, volumes=volumes, attachments=attachments, csinodes=csinodes))


def full_at(volumes, **fields):
    return node(limit=volumes, learned_limits={EBS: LearnedLimit(volumes)}, **fields)


NO_AGENT = Node("a", machine_type="g4dn", report_problem="none")
SMALL_TYPE = {"machines": {"g4dn": MachineLimit(driver=EBS, limit=2)}, "csinodes": {"a": CsiNode({EBS: 3})}}
STUCK, FAILING = "PodStuck", "AttachFailing"
CASES = {
    "attached and refused": (
        waiting({"z": FULL}, "wxy"),
        STUCK,
        f"3 volumes of {EBS} attached and 1 refused, with a limit of 9",
    ),
    "a slot has come free below the ceiling": (
        waiting({"z": FULL}, on=full_at(3, attached_changed_at=NOW - 5)),
        FAILING,
        "A slot has come free since",
    ),
    "and is refused long after": (waiting({"z": FULL}, on=full_at(3, attached_changed_at=NOW - 120)), STUCK, "is full"),
    "with no agent, the list has changed since": (
        waiting({"z": FULL}, on=node(attached_changed_at=NOW + 1)),
        FAILING,
        "the next retry, within five minutes, should work",
    ),
    "or before": (waiting({"z": FULL}, on=node(attached_changed_at=NOW - 1)), STUCK, "is full"),
    "the attacher overwrote the refusal": (
        waiting({"z": NO_ENTRY}, on=full_at(2)),
        STUCK,
        "as the attacher found that",
    ),
    "on a node with room": (waiting({"z": NO_ENTRY}), FAILING, "The CSINode has the CSI driver again"),
    "a hang above the table": (
        waiting({"z": NO_ANSWER}, on=NO_AGENT, age=120, **SMALL_TYPE),
        STUCK,
        "a CSINode count of 3, though a g4dn holds 2 at most",
    ),
    "a hang beside a leftover that stays": (
        waiting({"z": NO_ANSWER}, on=node(limit=2), age=86400, beside=[attachment("w")]),
        STUCK,
        "loses slots to 1 leftover attachment",
    ),
    "a leftover that the scheduler does not count": (
        waiting({"z": FULL}, "x", node(limit=2), beside=[attachment("w")], scheduler_reads_keys=True),
        STUCK,
        "kubectl cordon a",
    ),
    "an owner that makes no replacement": (
        waiting({"z": FULL}, kind="Workflow.argoproj.io"),
        STUCK,
        "First free a slot",
    ),
    "an unknown one": (waiting({"z": FULL}, kind="Db.example.com"), STUCK, "the Db.example.com db. If you delete"),
    "a batch above its stated maximum": (
        on_azure(waiting({"z": NO_LUN, "w": STATED}, "abcdefg"), 16),
        STUCK,
        "is full",
    ),
    "a batch that states none": (on_azure(waiting({"z": NO_LUN, "w": NO_LUN}), 16), FAILING, "controller plugin"),
    "Azure's disks have reached the answer": (on_azure(waiting({"z": LUNS_TAKEN.format(8)}), 8), STUCK, "is full"),
    "or have not": (on_azure(waiting({"z": LUNS_TAKEN.format(3)}), 8), FAILING, "controller plugin"),
}


@pytest.mark.parametrize(("given", "kind", "words"), CASES.values(), ids=CASES)
def test_what_is_said_of_the_pod(given, kind, words):
    (problem,) = (problem for problem in find_problems(given) if problem.subject == "pod/shop/z")
    assert (problem.kind, words in problem.message) == (kind, True), problem.message


@pytest.mark.parametrize(
    ("learned_limit", "kind", "limit"),
    [
        (LearnedLimit(20), "LimitLearned", None),
        (LearnedLimit(20, wait=HOUR, machine_type=""), "LimitLearned", 20),
        (LearnedLimit(20, maximum=20), "LimitLearned", 20),
        (LearnedLimit(20, disk_type="hyperdisk-balanced", most_of_type=16), "LimitDependsOnDiskType", 15),
    ],
)
def test_the_rule_that_a_ceiling_offers(learned_limit, kind, limit):
    decisions = {EBS: Decision(EBS, 20, learned=20, enforcement=ENFORCED)}
    (problem,) = find_problems(fleet([node(decisions=decisions, learned_limits={EBS: learned_limit})]))
    assert (problem.kind, problem.rule and str(problem.rule)) == (
        kind,
        limit and f'{{driver: {EBS}, nodes: ["a"], limit: {limit}}}',
    )
    assert learned_limit.disk_type in problem.message
