"""One snapshot, whether from lists or from watches."""

from msgspec.structs import replace

from nodeagent.agent.sources import machine_limits
from nodeagent.base import names
from nodeagent.base.names import EBS
from nodeagent.base.objects import key_of, name_of
from nodeagent.controller.cache import Cache, WatchedFleet
from nodeagent.fleet.model.selectors import Taint
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.storage import SELECTED_NODE
from nodeagent.fleet.model.usage import Fleet
from nodeagent.kube.api import VOLUME_ATTACHMENTS
from nodeagent.kube.snapshots import list_fleet
from nodeagent.limits.volume_attachment import AttachError
from nodeagent.rules.rule import Expression
from tests.lab.chart import NAMESPACE
from tests.lab.misfits import make_odd


def test_lists_and_watches_give_the_same_snapshot(lab):
    taint = {"key": "dedicated", "value": "db", "effect": "NoSchedule"}
    node = lab.ec2_node(labels={names.ZONE_LABEL: "a"}, taints=[taint])
    node.add_driver()
    node.run_once()
    lab.plane.kubectl("cordon", node.name)
    zone = {"matchExpressions": [{"key": names.ZONE_LABEL, "operator": "In", "values": ["a"]}]}
    source = {
        "csi": {"driver": EBS, "volumeHandle": "disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [zone]}},
    }
    lab.workloads.pod([lab.workloads.claim(source=source)], nodeName=node.name)
    lab.workloads.pod([], app="web", nodeName=node.name)
    late = lab.workloads.unprovisioned_claim(annotations={SELECTED_NODE: node.name})
    lab.workloads.pod([late], schedulerName="none")
    attachment = lab.workloads.attachment(node, "disk")
    status = {"attached": False, "attachError": {"message": "full", "errorCode": 8}}
    lab.api.patch(f"{VOLUME_ATTACHMENTS}/{name_of(attachment)}/status", {"status": status})

    cache = Cache(lab.api)
    watched = WatchedFleet(lab.api, cache, Snapshot(), machine_limits)
    for watch in cache.watches:
        watch.load()
    snapshot = watched.snapshot()
    assert snapshot == replace(list_fleet(lab.api, NAMESPACE), config_maps=(), taken_at=snapshot.taken_at)

    kept, (volume,) = snapshot.nodes[node.name], snapshot.volumes.values()
    assert (kept.zone, kept.is_cordoned, kept.taints) == ("a", True, (Taint("dedicated", "db", "NoSchedule"),))
    assert volume.topology == ((Expression(names.ZONE_LABEL, "In", ("a",)),),)
    assert snapshot.attachments[name_of(attachment)].error == AttachError("full", 8, None)
    assert (len(snapshot.other_pods), lab.workloads.namespace in snapshot.namespaces) == (1, True)
    assert Fleet(snapshot).nodes[node.name].used(EBS) == 2


def test_watches_note_a_misfit_as_lists_do(lab, monkeypatch):
    pod = lab.workloads.pod([lab.workloads.claim()], schedulerName="none")
    make_odd(monkeypatch, b'"name":"v0"', b'"name":7')
    cache = Cache(lab.api)
    watched = WatchedFleet(lab.api, cache, Snapshot(), machine_limits)
    for watch in cache.watches:
        watch.load()
    assert [gap.subject for gap in watched.snapshot().gaps] == [f"pod/{key_of(pod)}"]
    assert watched.snapshot().gaps == list_fleet(lab.api, NAMESPACE).gaps
