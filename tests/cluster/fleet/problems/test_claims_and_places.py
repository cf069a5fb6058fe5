"""A claim that gets no volume, and a volume with no node, beside the real scheduler and PersistentVolume controller.

Each test does what the remedy says, with any command as it is printed, and sees the pod run.
"""

import pytest

from nodeagent.base.names import HOSTNAME_LABEL, ZONE_LABEL
from nodeagent.base.objects import dig, name_of
from nodeagent.fleet.model.storage import SELECTED_NODE
from tests.lab.pod_specs import requiring
from tests.lab.provisioning import AT_ONCE, CLOUD_LABEL, EXHAUSTED, ProvisioningCloud
from tests.lab.waiting import wait_for
from tests.lab.workloads import CLAIM_SPEC

NOT_READY = "error getting handle for DataSource Type VolumeSnapshot by Name nightly: snapshot nightly is not Ready"
QUOTA = "rpc error: code = Internal desc = api error VolumeLimitExceeded: You have exceeded your maximum gp3 storage"


@pytest.fixture
def cloud(binding_lab):
    return ProvisioningCloud(binding_lab)


def waiting(cloud, name, kind, cause=None, words=""):
    """The finding about the workload's pod, once it has that cause and those words."""

    def pending():
        return next((pod for pod in cloud.pods_of(name) if pod["status"]["phase"] == "Pending"), None)

    def what_is_said():
        found.clear()
        found.update(cloud.finding(wait_for(pending), kind))
        return found["isProblem"], found.get("cause"), words if words in found["message"] else found["message"]

    found = {}
    wait_for(what_is_said, (True, cause, words))
    return found


def started(cloud, name, storage_class, node):
    cloud.stateful_set(name, storage_class)
    wait_for(lambda: cloud.places(name), [(node.name, "Running")])
    return cloud.pods_of(name)[0]


def drain_and_remove(cloud, pod, node):
    cloud.move(pod)
    wait_for(cloud.attachments, [])
    cloud.remove_node(node)


def test_a_zone_with_no_node(cloud):
    """kubernetes 71265"""
    first = cloud.node_in("a")
    pod = started(cloud, "db", cloud.storage_class(), first)
    cloud.node_in("b")
    drain_and_remove(cloud, pod, first)
    found = waiting(
        cloud, "db", "VolumeHasNoNode", words=f"only in zone {cloud.zone('a')}, but the cluster has no node there"
    )
    assert ("data-db-0" in found["message"], found["commands"], cloud.findings(later=0)) == (True, [], {})

    late = cloud.node_in("a", has_driver=False)
    waiting(cloud, "db", "DriverMissing")
    late.set_entry(cloud.driver, 25)
    cloud.recovers("db", late)


def test_a_local_volume_whose_node_is_cordoned_and_then_gone(cloud):
    first = cloud.node_in("a")
    pod = started(cloud, "db", cloud.local_class(), first)
    second = cloud.node_in("a")
    cloud.move(pod)
    found = waiting(cloud, "db", "VolumeHasNoNode", words=f"on node {first.name}, which is cordoned")
    cloud.run_remedy(found["subject"])
    cloud.recovers("db", first)

    drain_and_remove(cloud, pod, first)
    found = waiting(cloud, "db", "VolumeHasNoNode", words=f"on node {first.name}, which is gone")
    assert found["message"].index("To keep the data") < found["message"].index("kubectl delete pvc")
    cloud.run_remedy(found["subject"])
    cloud.recovers("db", second)


@pytest.mark.slow
def test_volumes_in_two_zones(cloud):
    node, _, static = cloud.node_in("a"), cloud.node_in("b"), cloud.static_class()

    def claim_in(name, letter):
        affinity = {"required": requiring(ZONE_LABEL, "In", cloud.zone(letter))}
        cloud.static_volume(name, static, nodeAffinity=affinity)
        cloud.new_claim(name, static)
        cloud.kubectl("patch", "pvc", name, "-p", f'{{"spec":{{"volumeName":"{cloud.volume_of(name)}"}}}}')
        return name

    workload = cloud.replica_set("web", claim_in("data", "a"), claim_in("logs", "b"))
    waiting(cloud, "web", "VolumeHasNoNode", words=f"Claim logs is in zone {cloud.zone('b')}")
    cloud.lab.delete(workload)
    cloud.kubectl("delete", "pods", "--all")
    cloud.replica_set("web", "data", claim_in("restored", "a"))
    cloud.recovers("web", node)


@pytest.mark.slow
def test_a_zone_whose_nodes_cannot_take_the_pod(cloud):
    first = cloud.node_in("a")
    pod = started(cloud, "db", cloud.storage_class(), first)
    cloud.node_in("b")
    cloud.kubectl("taint", "node", first.name, "storage=only:NoSchedule")
    cloud.kubectl("delete", "pod", name_of(pod))
    waiting(cloud, "db", "VolumeHasNoNode", words="no node there can take the pod")
    cloud.recovers("db", cloud.node_in("a"))


def test_no_default_class(cloud):
    """terraform-aws-n8n 22"""
    node, only_class = cloud.node_in("a"), cloud.storage_class()
    cloud.stateful_set("db", None)
    found = waiting(cloud, "db", "ClaimUnbound", "noDefaultClass", only_class)
    cloud.run_remedy(found["subject"])
    cloud.recovers("db", node)


def test_a_missing_class_and_then_no_capacity(cloud):
    """piraeus-operator 528"""
    node = cloud.node_in("a")
    cloud.publish_capacity(cloud.class_name("zonal"), "512Mi")
    cloud.stateful_set("db", cloud.class_name("zonal"))
    waiting(cloud, "db", "ClaimUnbound", "classMissing", cloud.class_name("zonal"))
    storage_class = cloud.storage_class()
    found = waiting(cloud, "db", "ClaimUnbound", "noCapacity", "did not have enough free storage")
    assert "would fit" not in cloud.cli("explain", found["subject"])
    (command,) = cloud.remedy(found["subject"])
    assert [storage_class, "512Mi"] in [line.split()[:2] for line in cloud.lab.paste(command).splitlines()]
    cloud.publish_capacity(storage_class, "10Gi")
    cloud.recovers("db", node)


@pytest.mark.slow
def test_no_volume_left(cloud):
    node, static = cloud.node_in("a"), cloud.static_class()
    cloud.stateful_set("db", static)
    cloud.run_remedy(waiting(cloud, "db", "ClaimUnbound", "noVolumeLeft")["subject"])
    cloud.static_volume("data-db-0", static, nodeAffinity={"required": requiring(HOSTNAME_LABEL, "In", node.name)})
    cloud.recovers("db", node)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "cause", "words"),
    [
        (NOT_READY, "snapshotNotReady", "kubectl describe volumesnapshots"),
        (QUOTA, "accountQuota", "Another node will not help"),
        (EXHAUSTED + "no enough space left on VG: free=1, requested=2", "noCapacity", "free space"),
        ("rpc error: code = Internal desc = the KMS key is disabled", "other", "the KMS key is disabled"),
    ],
)
@pytest.mark.parametrize("mode", ["WaitForFirstConsumer", AT_ONCE])
def test_the_provisioner_fails(cloud, error, cause, words, mode):
    node = cloud.node_in("a")
    cloud.errors["data-db-0"] = error
    cloud.stateful_set("db", cloud.storage_class(mode=mode))
    waiting(cloud, "db", "ClaimUnbound", cause, words)
    cloud.errors.clear()
    cloud.recovers("db", node)


@pytest.mark.slow
def test_the_chosen_node_is_gone(cloud):
    first = cloud.node_in("a")
    cloud.errors["data-db-0"] = "rpc error: code = Unavailable desc = try again"
    cloud.stateful_set("db", cloud.storage_class())
    wait_for(
        lambda: dig(cloud.lab.api.find(f"{cloud.claims_path}/data-db-0"), "metadata", "annotations", SELECTED_NODE)
    )
    second = cloud.node_in("a")
    cloud.remove_node(first)
    cloud.errors.clear()
    cloud.run_remedy(waiting(cloud, "db", "ClaimUnbound", "nodeGone", first.name)["subject"])
    cloud.recovers("db", second)


@pytest.mark.slow
def test_a_claim_that_is_being_deleted(cloud):
    """kubernetes PR 93457"""
    node, storage_class = cloud.node_in("a"), cloud.storage_class()
    path = f"{cloud.claims_path}/{cloud.new_claim('data', storage_class)}"
    cloud.lab.api.patch(path, {"metadata": {"finalizers": ["backup.example/hold"]}})
    cloud.lab.api.delete(path)
    assert "is being deleted\n  The finalizer backup.example/hold" in cloud.cli(
        "explain", f"pvc/{cloud.namespace}/data"
    )
    cloud.replica_set("web", "data")
    waiting(cloud, "web", "ClaimUnbound", "deleting", "backup.example/hold")
    cloud.lab.api.patch(path, {"metadata": {"finalizers": None}})
    cloud.new_claim("data", storage_class)
    cloud.recovers("web", node)


@pytest.mark.slow
def test_a_claim_that_names_a_volume_of_another_class(cloud):
    node, static = cloud.node_in("a"), cloud.static_class()
    volume = name_of(cloud.static_volume("data", "other"))
    cloud.new_claim("data", static)
    cloud.kubectl("patch", "pvc", "data", "-p", f'{{"spec":{{"volumeName":"{volume}"}}}}')
    cloud.replica_set("web", "data")
    cloud.run_remedy(waiting(cloud, "web", "ClaimUnbound", "other", "storageClassName does not match")["subject"])
    cloud.kubectl("patch", "pv", volume, "-p", f'{{"spec":{{"storageClassName":"{static}"}}}}')
    cloud.recovers("web", node)


@pytest.mark.slow
def test_a_quota_refuses_the_claim_of_an_ephemeral_volume(cloud):
    node, template = cloud.node_in("a"), {"spec": CLAIM_SPEC | {"storageClassName": cloud.storage_class()}}
    metadata = {"name": "claims", "namespace": cloud.namespace}
    quota = cloud.lab.create("v1", "ResourceQuota", metadata, spec={"hard": {"persistentvolumeclaims": "0"}})
    wait_for(lambda: "used" in cloud.kubectl("get", "quota", "claims", "-o", "yaml").stdout)
    cloud.replica_set("web", {"ephemeral": {"volumeClaimTemplate": template}})
    cloud.run_remedy(waiting(cloud, "web", "ClaimUnbound", "other", "exceeded quota")["subject"])
    cloud.lab.delete(quota)
    cloud.recovers("web", node)


def test_a_wait_with_no_known_cause(cloud):
    node, storage_class = cloud.node_in("a"), cloud.storage_class()
    cloud.statuses.hung_mounts.add(cloud.volume_of("data-db-0"))
    cloud.stateful_set("db", storage_class, securityContext={"fsGroup": 1000})
    found = waiting(cloud, "db", "WaitUnexplained", words="Ruled out: an unbound claim")
    assert ("fsGroup" in found["message"], cloud.findings(later=0)) == (True, {})
    cloud.run_remedy(found["subject"])
    cloud.statuses.hung_mounts.clear()
    cloud.recovers("db", node)


@pytest.mark.slow
def test_two_volumes_fit_nowhere_beside_a_cordoned_node(cloud):
    cloud.node_in("a", count=1)
    roomy, storage_class = cloud.node_in("a"), cloud.storage_class(mode=AT_ONCE)
    cloud.kubectl("cordon", roomy.name)
    cloud.replica_set("web", cloud.new_claim("data", storage_class), cloud.new_claim("logs", storage_class))
    cloud.run_remedy(waiting(cloud, "web", "PodFitsNowhere", words=f"kubectl uncordon {roomy.name}")["subject"])
    cloud.recovers("web", roomy)


@pytest.mark.slow
def test_a_class_that_allows_only_an_empty_zone(cloud):
    cloud.node_in("a")
    allowed = [{"matchLabelExpressions": [{"key": ZONE_LABEL, "values": [cloud.zone("b")]}]}]
    cloud.stateful_set(
        "db", cloud.storage_class(allowedTopologies=allowed), nodeSelector={CLOUD_LABEL: cloud.namespace}
    )
    waiting(cloud, "db", "VolumeHasNoNode", words=f"makes volumes only in zone {cloud.zone('b')}")
    cloud.recovers("db", cloud.node_in("b"))
