"""Small snapshots, for the pure logic of a fleet."""

from nodeagent.base import names
from nodeagent.base.names import EBS
from nodeagent.base.objects import key_of
from nodeagent.fleet.model.constraints import Constraints
from nodeagent.fleet.model.nodes import CsiNode, Node
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import selector_of_labels
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.storage import Claim, PodVolume
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import PersistentVolume, Volume
from nodeagent.kube.kinds import OBJECT_KINDS
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import ENFORCED
from nodeagent.limits.volume_attachment import AttachError, Attachment

NOW = 1_000_000
FULL, THROTTLED, NO_ANSWER = "AttachmentLimitExceeded", "RequestLimitExceeded", ""
STATED, NO_LUN = "data disks allowed to be attached to a VM of this size is 8.", "cannot find Lun for disk z"
NO_ENTRY = f"CSINode a does not contain driver {EBS}"


def node(name="a", limit=2, verdict=ENFORCED, **fields):
    return Node(name, **{"decisions": {EBS: Decision(EBS, limit, enforcement=verdict)}} | fields)


def pod(name, claims, node_name="a", **fields):
    """Each letter of `claims` is a claim, with a volume of that name."""
    volumes = tuple(PodVolume(f"shop/{claim}") for claim in claims)
    return Pod(f"shop/{name}", node_name, volumes, **{"created": NOW} | fields)


def selecting(**labels):
    return Constraints((selector_of_labels(labels),))


def rules(text, labelled=True):
    labels = {names.OVERRIDES_LABEL: ""} if labelled else {}
    return {"metadata": {"name": "rules", "labels": labels}, "data": {"key": f"rules: [{text}]"}}


def attachment(volume, node_name="a", error=None, age=0, **fields):
    """Attached unless it has an error. The snapshot is taken at NOW."""
    failure = AttachError(error, None, NOW) if error else None
    return Attachment(node_name, EBS, volume, error is None, failure, created=NOW - age, name=volume, **fields)


def fleet(nodes=None, pods=(), agents=True, attachments=(), **fields):
    """Unless told otherwise, each node has an agent and a count that is its limit, and started pods are attached."""
    nodes = {each.name: each for each in nodes or [node()]}
    pods = [*pods, *(pod(f"agent-{name}", "", name, is_ready_agent=True) for name in nodes if agents)]
    attached = [(entry.claim[-1], each.node) for each in pods if not each.is_pending for entry in each.volumes]
    attachments = [*(attachment(*place) for place in attached), *attachments]
    letters = {entry.claim[-1] for each in pods for entry in each.volumes} | {each.name for each in attachments}
    defaults = {
        "csinodes": {
            name: CsiNode({driver: decision.limit for driver, decision in each.decisions.items()})
            for name, each in nodes.items()
        },
        "pods": {each.key: each for each in pods},
        "claims": {f"shop/{letter}": Claim(letter, None, frozenset()) for letter in letters},
        "volumes": {letter: PersistentVolume(Volume(EBS, letter), False, None, "shop") for letter in letters},
        "attachments": {f"{each.node}/{each.name}": each for each in attachments},
    }
    return Fleet(Snapshot(nodes=nodes, taken_at=NOW, **defaults | fields))


def fleet_of(objects, **fields):
    """Reads whole objects, as from a cluster's lists."""
    for kind in OBJECT_KINDS:
        own = [item for item in objects if item["kind"] == kind.kind]
        for field, read in kind.readers.items():
            if own:
                fields[field] = {key_of(item): kept for item in own if (kept := read(item)) is not None}
    return Fleet(Snapshot(taken_at=NOW, **{"pods": {}} | fields))
