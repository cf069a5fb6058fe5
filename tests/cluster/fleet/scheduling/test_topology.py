"""The nodes that a volume may go to, beside the real scheduler's word on each."""

from nodeagent.base.names import EBS
from nodeagent.base.objects import key_of, name_of
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import BETA_REGION, BETA_ZONE, CSI_ZONE_LABELS, REGION, ZONE
from nodeagent.fleet.scheduling.placement import Placement
from nodeagent.kube.snapshots import list_fleet
from tests.lab.chart import NAMESPACE
from tests.lab.waiting import wait_for
from tests.lab.workloads import claim_object, is_judged, volume_object

# Every kubelet writes this on its CSINode.
PLUGINS = ",".join(f"kubernetes.io/{name}" for name in ("aws-ebs", "azure-disk", "cinder", "gce-pd", "vsphere-volume"))
MIGRATED = {"storage.alpha.kubernetes.io/migrated-plugins": PLUGINS}

NODES = {
    "a": {ZONE: "a", REGION: "r"} | dict.fromkeys(CSI_ZONE_LABELS.values(), "a"),
    "b": {ZONE: "b", REGION: "r"} | dict.fromkeys(CSI_ZONE_LABELS.values(), "b"),
    "beta": {BETA_ZONE: "a", BETA_REGION: "r", ZONE: "b"},
    "bare": {},
}
SOURCES = {
    "csi": lambda disk: {"csi": {"driver": EBS, "volumeHandle": disk}},
    "ebs": lambda disk: {"awsElasticBlockStore": {"volumeID": f"vol-{disk}"}},
    "gce": lambda disk: {"gcePersistentDisk": {"pdName": disk}},
    "cinder": lambda disk: {"cinder": {"volumeID": disk}},
    "azure": lambda disk: {"azureDisk": {"kind": "Managed", "diskName": disk, "diskURI": f"/subscriptions/{disk}"}},
    "vsphere": lambda disk: {"vsphereVolume": {"volumePath": f"[store] {disk}.vmdk"}},
}
# A volume's source, labels and node affinity, and the nodes that may have it.
CASES = [
    ("csi", {ZONE: "a"}, {}, {"a", "bare"}),
    ("csi", {BETA_ZONE: "a"}, {}, {"a", "beta", "bare"}),
    ("csi", {BETA_ZONE: "b__c", BETA_REGION: "r"}, {}, {"b", "bare"}),
    ("csi", {REGION: "r"}, {}, {"a", "b", "bare"}),
    ("csi", {ZONE: "a____b"}, {}, set(NODES)),
    ("csi", {}, {BETA_ZONE: "a"}, {"beta"}),
    ("ebs", {}, {}, set(NODES)),
    ("ebs", {ZONE: "a"}, {}, {"a"}),
    ("ebs", {}, {BETA_ZONE: "a", BETA_REGION: "r"}, {"a"}),
    ("ebs", {}, {ZONE: "b"}, {"b"}),
    ("ebs", {}, {BETA_REGION: "r"}, {"beta"}),
    ("ebs", {BETA_ZONE: "b"}, {BETA_REGION: "r"}, {"b"}),
    ("cinder", {BETA_ZONE: "a__b"}, {}, {"a", "b"}),
    ("gce", {}, {BETA_ZONE: "b"}, {"b"}),
    ("cinder", {}, {BETA_ZONE: "a"}, {"a"}),
    ("azure", {}, {BETA_ZONE: "a"}, {"beta"}),
    ("vsphere", {}, {BETA_ZONE: "a"}, {"beta"}),
]


def claim_of(lab, kind, labels, affinity):
    name = lab.unique("disk")
    volume = volume_object(name, SOURCES[kind](name))
    volume["metadata"]["labels"] = labels
    if affinity:
        expressions = [{"key": key, "operator": "In", "values": [place]} for key, place in affinity.items()]
        volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": expressions}]}}
    lab.apply(volume)
    return name_of(lab.apply(claim_object(lab.workloads.namespace, name, name)))


def test_a_volume_goes_where_the_scheduler_lets_it(lab):
    workloads, nodes = lab.workloads, [lab.node(labels, name=name) for name, labels in NODES.items()]
    for node in nodes:
        lab.api.patch(node.csinode_path, {"metadata": {"annotations": MIGRATED}})
    claims = [claim_of(lab, *case[:3]) for case in CASES]
    expected = [case[3] for case in CASES]

    unscheduled = [key_of(workloads.pod([claim], schedulerName="none")) for claim in claims]
    fleet = Fleet(list_fleet(lab.api, NAMESPACE))
    placement = Placement(fleet)
    eligible = (placement.pod_info(fleet.snapshot.pods[key]).eligible for key in unscheduled)
    ours = [{usage.node.name for usage in placement.nodes.usages_in(each)} for each in eligible]

    probes = [[name_of(workloads.pod([claim], node)) for node in nodes] for claim in claims]
    wait_for(lambda: sum(map(is_judged, workloads.pods())), len(claims) * len(nodes))
    places = {name_of(pod): pod["spec"].get("nodeName") for pod in workloads.pods()}
    assert [{places[name] for name in names} - {None} for names in probes] == expected
    assert ours == expected
