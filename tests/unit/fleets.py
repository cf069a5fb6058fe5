"""Small snapshots, for the pure logic of a fleet."""

from nodeagent.base import names
from nodeagent.base.names import EBS
from nodeagent.fleet.nodes import CsiNode, Node
from nodeagent.fleet.pods import Pod
from nodeagent.fleet.snapshot import Snapshot
from nodeagent.fleet.storage import Claim, PersistentVolume, PodVolume, Volume
from nodeagent.fleet.usage import Fleet
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import ENFORCED


def node(name="a", limit=2, verdict=ENFORCED, **fields):
    return Node(name, **{"decisions": {EBS: Decision(EBS, limit, enforcement=verdict)}} | fields)


def pod(name, claims, node_name="a", **fields):
    """Each letter of `claims` is a claim, with a volume of that name."""
    return Pod(f"shop/{name}", node_name, tuple(PodVolume(f"shop/{claim}") for claim in claims), **fields)


def rules(text, labelled=True):
    labels = {names.OVERRIDES_LABEL: ""} if labelled else {}
    return {"metadata": {"name": "rules", "labels": labels}, "data": {"key": f"rules: [{text}]"}}


def fleet(nodes=None, pods=(), agents=True, **fields):
    """Unless told otherwise, each node has an agent and a count that is its limit."""
    nodes = {each.name: each for each in nodes or [node()]}
    pods = [*pods, *(pod(f"agent-{name}", "", name, is_ready_agent=True) for name in nodes if agents)]
    letters = {entry.claim[-1] for each in pods for entry in each.volumes}
    defaults = {
        "csinodes": {
            name: CsiNode({driver: decision.limit for driver, decision in each.decisions.items()})
            for name, each in nodes.items()
        },
        "pods": {each.key: each for each in pods},
        "claims": {f"shop/{letter}": Claim(letter, None, frozenset()) for letter in letters},
        "volumes": {letter: PersistentVolume(Volume(EBS, letter), False, None, "shop") for letter in letters},
    }
    return Fleet(Snapshot(nodes=nodes, **defaults | fields))
