"""Which pods may be waiting for a volume, read from whole objects as Kubernetes writes them."""

from datetime import UTC, datetime

import pytest

from nodeagent.base.names import EBS, HOSTNAME_LABEL, ZONE_LABEL
from nodeagent.base.schema import typed
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.snapshot import ReportedEvent
from nodeagent.fleet.problems.volumes import volume_problems
from nodeagent.fleet.problems.waits.diagnosis import subjects_in
from nodeagent.fleet.problems.waits.symptom import blames_a_volume
from nodeagent.fleet.reports.explain_pod import diagnose
from nodeagent.rules.wait_errors import claim_cause_in, mount_cause_in
from tests.lab.pod_specs import requiring
from tests.lab.wait_histories import without_known_errors
from tests.lab.workloads import claim_object, pod_object, volume_object
from tests.unit.fleets import NOW, fleet_of

NFS, INLINE_CSI = {"nfs": {"server": "files", "path": "/"}}, {"csi": {"driver": "secrets.example"}}
NO_HELP = " no new claims to deallocate, preemption: 0/3 nodes are available: 3 Preemption is not helpful."
WRONG_PLACE = "2 node(s) didn't match PersistentVolume's node affinity"
SUB_PATH = 'failed to prepare subPath for volumeMount "v0" of container "main"'


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat()


def node(name="a", zone="north", drivers=(EBS,), cpu="4", **spec):
    metadata = {"name": name, "labels": {HOSTNAME_LABEL: name, ZONE_LABEL: zone}}
    status = {"allocatable": {"cpu": cpu, "pods": "110"}}
    entries = [{"name": driver, "allocatable": {"count": 24}} for driver in drivers]
    return [
        {"kind": "Node", "metadata": metadata, "spec": spec, "status": status},
        {"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": entries}},
    ]


def storage(source=NFS, **spec):
    return [volume_object("pv", source | spec), claim_object("shop", "data", "pv")]


def zonal(key=ZONE_LABEL, place="south"):
    return storage(
        {"csi": {"driver": EBS, "volumeHandle": "vol"}}, nodeAffinity={"required": requiring(key, "In", place)}
    )


def pod(volumes=("data",), age=600, phase="Pending", conditions=(), container=None, **spec):
    item = pod_object("shop", "db", volumes, **spec)
    item["metadata"] |= {"uid": "db", "creationTimestamp": ago(age)}
    containers = [{"name": "main", **container}] if container else []
    return item | {"status": {"phase": phase, "conditions": list(conditions), "containerStatuses": containers}}


def bound(volumes=("data",), since=600, sandbox=("False", 600), waiting=("ContainerCreating", ""), **options):
    conditions = [
        {"type": "PodScheduled", "status": "True", "lastTransitionTime": ago(since)},
        {"type": "PodReadyToStartContainers", "status": sandbox[0], "lastTransitionTime": ago(sandbox[1])},
    ]
    options = {"container": {"state": {"waiting": {"reason": waiting[0], "message": waiting[1]}}}} | options
    return pod(volumes, conditions=conditions, nodeName="a", **options)


def restarted(seconds_ago):
    container = {"state": {"terminated": {"exitCode": 255}}}
    return bound(since=9000, sandbox=("False", seconds_ago), age=9000, phase="Running", container=container)


def refused(reasons, **options):
    message = f"0/3 nodes are available: {reasons}.{NO_HELP}"
    return pod(conditions=[{"type": "PodScheduled", "status": "False", "message": message}], **options)


def told(reason, message="", age=30, subject="db"):
    return ReportedEvent(subject, reason, message, reason.startswith("Failed"), NOW - age, NOW - age)


def found(item, *events, others=None):
    """The pod's problem. Only the Events that a report would ask for are given."""
    fleet = fleet_of([item, *(others or [*node(), *storage()])])
    asked = {subject.key for subject in subjects_in(fleet)}
    fleet.add_events({key: [event for event in events if event.subject == key] for key in asked})
    return next((problem for problem in volume_problems(fleet) if problem.subject == "pod/shop/db"), None)


CPU = {"containers": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}
CREATE, CONFIG, HAS_SANDBOX = "CreateContainerError", "CreateContainerConfigError", ("True", 500)
MANY_TAINTS = ", ".join(f"1 node(s) had untolerated taint {{team-{number}: only}}" for number in range(20))
# Each: what is said, the pod, and its Events.
CASES = {
    "a silent kubelet": ("WaitUnexplained", bound()),
    "but not for two minutes": (None, bound(since=119, age=119)),
    "a ready sandbox": (None, bound(sandbox=HAS_SANDBOX)),
    "an image that is being pulled": (None, bound(), told("FailedMount", age=90), told("Pulling")),
    "one that cannot be": (None, bound(waiting=("ImagePullBackOff", ""))),
    "the pod's network": (None, bound(), told("FailedCreatePodSandBox")),
    "the node's network": (None, bound(), told("NetworkNotReady")),
    "which has long been back": ("WaitUnexplained", bound(), told("NetworkNotReady", age=500)),
    "and hides no cause": ("DriverMissing", bound([INLINE_CSI]), told("NetworkNotReady")),
    "a token's refresh during a pull": (
        None,
        bound(),
        told("Pulling", age=90),
        told("FailedMount", 'object "shop"/"kube-root-ca.crt" not registered'),
    ),
    "a retry hides no cause": (
        "MountFailing stillInUse",
        bound(),
        told("FailedMount", "rbd image x is still being used", age=60),
        told("FailedMount", "an operation with the given Volume ID x already exists"),
    ),
    "a full node in its zone": (None, bound(since=5), told("FailedScheduling", f"1 Too many pods, {WRONG_PLACE}")),
    "an init container": (None, bound(sandbox=HAS_SANDBOX, container={"state": {"running": {}}})),
    "a gate": (None, pod(schedulingGates=[{"name": "queue"}])),
    "a subPath": ("MountFailing subPath", bound(sandbox=HAS_SANDBOX, waiting=(CONFIG, SUB_PATH))),
    "a Secret for a variable": (None, bound(sandbox=HAS_SANDBOX, waiting=(CONFIG, 'secret "key" not found'))),
    "a slow relabelling": (
        "WaitUnexplained",
        bound(sandbox=HAS_SANDBOX, waiting=(CREATE, "context deadline exceeded")),
    ),
    "a Secret for a volume": ("MountFailing sourceMissing", bound(), told("FailedMount", 'secret "tls" not found')),
    "an old kubelet's timeout hides no cause": (
        "MountFailing fileSystem",
        bound(),
        told("FailedMount", "can't read superblock", age=60),
        told("FailedMount", "Unable to attach or mount volumes: unmounted=[v0]: timed out waiting for the condition"),
    ),
    "a slow change of owners": (
        "MountFailing ownershipChange",
        bound(),
        told("VolumePermissionChangeInProgress", "Setting volume ownership for x, processed 9 files."),
    ),
    "an inline NFS volume": ("MountFailing unreachable", bound([NFS]), told("FailedMount", "Connection timed out")),
    "an inline CSI volume": ("DriverMissing", bound([INLINE_CSI])),
    "only a ConfigMap": (None, bound([{"configMap": {"name": "x"}}]), told("FailedMount", 'configmap "x" not found')),
    "its node has restarted": ("MountFailing other", restarted(300), told("Started", age=8000), told("FailedMount")),
    "and says nothing": ("WaitUnexplained", restarted(300), told("Started", age=8000)),
    "just now": (None, restarted(119), told("Started", age=8000)),
    "no scheduler": ("WaitUnexplained", pod()),
    "CPU": (None, refused("3 Insufficient cpu")),
    "words of a later release": ("WaitUnexplained", refused("3 node(s) cannot serve this volume's tier")),
    "behind many taints": ("WaitUnexplained", refused(f"{MANY_TAINTS}, 1 node(s) had no available disk")),
    "a node after a long wait for CPU": (None, bound(since=5), told("FailedScheduling", "3 Insufficient cpu")),
    "for CPU in its zone": (None, bound(since=5), told("FailedScheduling", f"1 Insufficient cpu, {WRONG_PLACE}")),
    "after one for a volume": ("VolumeDelayed", bound(since=5), told("FailedScheduling", WRONG_PLACE)),
    "after slow provisioning": ("VolumeDelayed", bound(since=5), told("Provisioning", age=130, subject="shop/data")),
    "after quick provisioning": (None, bound(since=5), told("Provisioning", age=9, subject="shop/data")),
    "after an earlier pod's": (None, bound(since=5), told("Provisioning", age=900, subject="shop/data")),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_what_is_said(case):
    problem = found(*case[1:])
    assert (problem and f"{problem.kind} {problem.cause_name or ''}".strip()) == case[0]
    assert not (problem and problem.is_warning)


@pytest.mark.parametrize("case", [case for case in CASES.values() if case[0]], ids=lambda case: case[0])
def test_no_wait_is_lost_without_the_known_errors(case, tmp_path):
    with without_known_errors(tmp_path):
        assert found(*case[1:]).cause_name in (None, "other")


@pytest.mark.parametrize(
    ("others", "item", "kind", "words"),
    [
        (
            [*node(), *zonal()],
            refused(WRONG_PLACE),
            "VolumeHasNoNode",
            "in zone south, but the cluster has no node there",
        ),
        ([*node(), *zonal()], refused("1 Insufficient cpu"), "VolumeHasNoNode", "in zone south"),
        (
            [*node(), *zonal("topology.topolvm.io/node", "b")],
            refused(WRONG_PLACE),
            "VolumeHasNoNode",
            "b, which is gone",
        ),
        ([*node(), *zonal("rack", "7")], refused(WRONG_PLACE), "VolumeHasNoNode", "on nodes with rack=7"),
        (
            [*node(zone="south", unschedulable=True), *zonal()],
            refused("1 node(s) were unschedulable"),
            "VolumeHasNoNode",
            "`kubectl uncordon a`",
        ),
        (
            [*node(zone="south", drivers=()), *zonal("topology.ebs.csi.aws.com/zone")],
            refused(WRONG_PLACE),
            "DriverMissing",
            f"no node runs the CSI driver {EBS}",
        ),
        (
            [*node(), *node("b", "south"), *zonal()],
            refused(WRONG_PLACE, nodeSelector={ZONE_LABEL: "north"}),
            "VolumeHasNoNode",
            "its nodeSelector or node affinity matches none",
        ),
        (
            [*node(), *node("b", "south", cpu="1"), *zonal()],
            refused(f"1 Insufficient cpu, {WRONG_PLACE}", **CPU),
            None,
            "",
        ),
        ([*node(cpu="1"), *node("b", "south", cpu="1"), *zonal()], refused("2 Insufficient cpu", **CPU), None, ""),
        (
            [*node(zone="south", drivers=()), *zonal()],
            refused(f"1 {EBS} CSI driver is not installed on the node"),
            "DriverMissing",
            "No node that the pod can use",
        ),
    ],
)
def test_a_pod_that_gets_no_node(others, item, kind, words):
    problem = found(item, others=others)
    assert (problem and problem.kind) == kind
    assert problem is None or words in problem.message, problem.message


def test_one_containers_error_does_not_hide_anothers():
    item = bound(sandbox=HAS_SANDBOX, waiting=(CONFIG, 'secret "key" not found'))
    item["status"]["containerStatuses"].append(
        {"name": "b", "state": {"waiting": {"reason": CONFIG, "message": SUB_PATH}}}
    )
    assert found(item).cause_name == "subPath"


def test_anti_affinity_in_the_volumes_zone_is_no_lack_of_room():
    apart = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": ZONE_LABEL}
    item = refused(
        WRONG_PLACE, affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    )
    sibling = pod_object("shop", "other", app="db", nodeName="b") | {"status": {"phase": "Running"}}
    problem = found(item, others=[*node(), *node("b", "south"), *zonal(), sibling])
    assert (problem.kind, "anti-affinity" in problem.message) == ("VolumeHasNoNode", True)


def test_every_claim_on_a_lost_node_is_named_and_a_mere_label_is_no_node():
    def local(claim, key):
        source = NFS | {"nodeAffinity": {"required": requiring(key, "In", "gone")}}
        return [volume_object(claim, source), claim_object("shop", claim, claim)]

    item = refused(WRONG_PLACE, volumes=["data-db", "logs-db"])
    item["metadata"]["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": "StatefulSet", "controller": True}]
    problem = found(item, others=[*node(), *local("data-db", HOSTNAME_LABEL), *local("logs-db", HOSTNAME_LABEL)])
    assert problem.remedy.commands[0] == "kubectl delete pvc -n shop data-db logs-db --wait=false"
    problem = found(item, others=[*node(), *local("data-db", "a.example/storage-node"), *local("logs-db", "rack")])
    assert (problem.remedy.commands, "on nodes with a.example/storage-node=gone" in problem.cause) == ((), True)


def storage_class(name):
    return {"kind": "StorageClass", "metadata": {"name": name}, "provisioner": EBS}


@pytest.mark.parametrize(
    ("claims_class", "others", "cause", "verb"),
    [
        (None, [storage_class("gp3")], "noDefaultClass", "patch"),
        (None, [storage_class("gp3"), storage_class("efs")], "noDefaultClass", "edit"),
        ("manual", [], "classMissing", None),
        ("manual", [volume_object("small", NFS | {"storageClassName": "manual"})], "noVolumeLeft", "get"),
    ],
)
def test_a_claim_with_no_class(claims_class, others, cause, verb):
    claim = claim_object("shop", "data", storageClassName=claims_class)
    problem = found(refused("pod has unbound immediate PersistentVolumeClaims"), others=[*node(), claim, *others])
    assert (problem.cause_name, next((each.split()[1] for each in problem.remedy.commands), None)) == (cause, verb)


def test_proxmoxs_default_is_named():
    driver = "csi.proxmox.sinextra.dev"
    others, names = node(drivers=[driver]), [f"disk{number}" for number in range(25)]
    for name in names:
        others += [
            volume_object(name, {"csi": {"driver": driver, "volumeHandle": name}}),
            claim_object("shop", name, name),
        ]
    others.append(pod_object("shop", "filler", names[1:], nodeName="a") | {"status": {"phase": "Running"}})
    problem = found(refused("1 node(s) exceed max volume count", volumes=names[:1]), others=others)
    assert (problem.kind, "24 is only the CSI driver's default" in problem.message) == ("PodFitsNowhere", True)


def test_a_manifest_was_never_scheduled():
    item = pod_object("shop", "db", ["data"])
    fleet = fleet_of([item, *node(), *storage()])
    diagnosis = diagnose(fleet, typed(item, PodObject))
    assert (diagnosis.state, "never scheduled" in diagnosis.cause) == ("waiting", True)


@pytest.mark.parametrize(
    ("reasons", "blames"),
    [
        ("pod has unbound immediate PersistentVolumeClaims", True),
        ('persistentvolumeclaim "x" not found', True),
        ("PVC shop/x was not created for pod shop/db (pod is not owner)", True),
        ("1 node(s) had volume node affinity conflict", True),
        ("1 node(s) did not have enough free storage", True),
        ("1 node(s) had no available disk", True),
        ("1 node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode", True),
        ("1 Insufficient ephemeral-storage, 1 Insufficient example.com/disk", False),
        ("1 node(s) had untolerated taint {node.kubernetes.io/disk-pressure: }", False),
        ("1 node(s) had untolerated taint {ebs.csi.aws.com/agent-not-ready: true}", False),
        ("1 node(s) had untolerated taint {volumelimits.io/not-ready: }", False),
        ("1 node(s) didn't match Pod's node affinity/selector", False),
        ('resourceclaim "disk" is being deleted', False),
        ("storage-bench/db is waiting for its gang", False),
    ],
)
def test_whether_the_scheduler_blames_a_volume(reasons, blames):
    assert blames_a_volume(f"0/1 nodes are available: {reasons}. preemption: 1 exceed max volume count.") == blames


@pytest.mark.parametrize(
    ("cause_in", "message", "cause"),
    [
        (mount_cause_in, "rbd image replicapool/csi-vol-1 is still being used", "stillInUse"),
        (mount_cause_in, "'fsck' found errors on device /dev/sdb but could not correct them", "fileSystem"),
        (mount_cause_in, "references non-existent secret key: tls.crt", "sourceMissing"),
        (mount_cause_in, "mount.nfs: Connection refused", "unreachable"),
        (mount_cause_in, "dial unix /var/lib/kubelet/plugins/x/csi.sock: connect: connection refused", "other"),
        (mount_cause_in, "driver name x not found in the list of registered CSI drivers", "other"),
        (mount_cause_in, 'could not format "/dev/sdb" and mount it: exit status 32', "other"),
        (
            claim_cause_in,
            "no persistent volumes available for this claim and no storage class is set",
            "noDefaultClass",
        ),
        (claim_cause_in, 'storageclass.storage.k8s.io "fast" not found', "classMissing"),
        (claim_cause_in, 'volumeattributesclasses.storage.k8s.io "fast" not found', "other"),
        (claim_cause_in, "for DataSource Type VolumeSnapshot by Name s: snapshot s is not Ready", "snapshotNotReady"),
        (claim_cause_in, "code = ResourceExhausted desc = RATE_LIMIT_EXCEEDED", "other"),
        (claim_cause_in, "code = ResourceExhausted desc = CreateVolume failed due to exceeded quota", "accountQuota"),
    ],
)
def test_the_cause_in_an_error(cause_in, message, cause):
    assert cause_in(message) == cause
