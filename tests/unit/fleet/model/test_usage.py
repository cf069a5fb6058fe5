"""What takes a node's slots, and what ties a pod to a node."""

import pytest
from msgspec.structs import replace

from nodeagent.base.names import EBS, HOSTNAME_LABEL, VSPHERE
from nodeagent.fleet.model.constraints import Constraints
from nodeagent.fleet.model.nodes import CsiNode
from nodeagent.fleet.model.storage import Claim, StorageClass, read_selected_node
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Volume, read_volume
from nodeagent.fleet.problems.search import find_problems
from nodeagent.fleet.reports.explain_node import volume_state
from nodeagent.fleet.reports.fit import plan_drain
from nodeagent.fleet.reports.room import room_for
from nodeagent.fleet.reports.status import rows_of, use_by_namespace
from nodeagent.fleet.scheduling.needs import is_tied_to
from nodeagent.fleet.scheduling.placement import Move
from nodeagent.limits.volumes import ListedHandles
from nodeagent.quota.slots import SlotCounter, SlotQuota, read_use
from nodeagent.rules.rule import NAME_FIELD, Expression
from tests.lab.workloads import claim_object, pod_object, volume_object
from tests.unit.fleets import fleet, node, pod, selecting

PATH = "[store] kubevols/x.vmdk"
IN_TREE = {"vsphereVolume": {"volumePath": PATH}}


def provisioning(running, claims="p", selected="a", **fields):
    """Node a holds two volumes. The claim p has no volume yet."""
    snapshot = fleet(pods=[pod("db", running), pod("late", claims, None, is_pending=True, **fields)]).snapshot
    unbound = {**snapshot.claims, "shop/p": Claim("", "fast", frozenset())}
    classes = {"fast": StorageClass(EBS, False, "")}
    return Fleet(replace(snapshot, claims=unbound, classes=classes, selected_nodes={"shop/p": selected}))


PROVISIONING = {
    "it takes a slot": (provisioning("x"), 2, []),
    "so does its bound claim": (provisioning("", "pq"), 2, []),
    "it was refused before there was room": (provisioning("x", is_short_of_slots=True), 2, []),
    "it is refused now": (provisioning("xy", is_short_of_slots=True), 2, ["PodFitsNowhere"]),
    "its node is gone": (provisioning("x", selected="gone"), 1, []),
    "it is deleted": (provisioning("x", is_terminating=True), 1, []),
}


@pytest.mark.parametrize(("given", "used", "kinds"), PROVISIONING.values(), ids=PROVISIONING)
def test_a_pod_that_waits_for_provisioning(given, used, kinds):
    assert given.nodes["a"].used(EBS) == used
    assert [problem.kind for problem in find_problems(given)] == kinds


def test_it_counts_as_waiting_only_if_its_node_is_drained():
    given = provisioning("x")
    assert (room_for(given, ["a"], EBS, 1).waiting, plan_drain(given, Move(["a"])).waiting) == (0, 1)


@pytest.mark.parametrize(("volume", "selected"), [(None, "a"), ("made", None)])
def test_a_selected_node_counts_only_until_the_claim_has_a_volume(volume, selected):
    claim = claim_object("shop", "data", volume)
    claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": "a"}
    assert read_selected_node(claim) == selected


def on_vsphere():
    """One pod has the migrated volume x and the CSI volume y."""
    sources = {"x": IN_TREE, "y": {"csi": {"driver": VSPHERE, "volumeHandle": "uuid"}}}
    volumes = {name: read_volume(volume_object(name, source)) for name, source in sources.items()}
    listed = node(decisions={}, listed={VSPHERE: ListedHandles(frozenset([PATH, "uuid"]))})
    return fleet([listed], [pod("db", "xy")], volumes=volumes, csinodes={"a": CsiNode({VSPHERE: 59})})


def test_a_migrated_vsphere_volume_has_its_pod_and_is_not_counted():
    given = on_vsphere()
    usage = given.nodes["a"]
    assert [user.name for user in usage.users[VSPHERE][PATH]] == ["db"]
    assert volume_state(given, usage, Volume(VSPHERE, PATH)) == "attached"
    assert usage.used(VSPHERE) == 1
    assert [use.used for use in use_by_namespace(given, list(rows_of(given, usage)))] == [1]
    assert Fleet(replace(given.snapshot, pods=None)).nodes["a"].used(VSPHERE) == 1


def test_quota_does_not_charge_for_a_migrated_vsphere_volume():
    quota = SlotQuota("slots", f"volumelimits.io/attachable-volumes-csi-{VSPHERE}", 9, ())
    pod_info = pod_object("shop", "db", ["x", "y", IN_TREE])
    pod_info["metadata"]["uid"] = "1"
    charges = SlotCounter([quota], on_vsphere().snapshot.storage, None).charges([read_use(pod_info)])
    assert charges == {quota: {Volume(VSPHERE, "uuid")}}


def named(*node_names):
    return Constraints((((Expression(NAME_FIELD, "In", node_names),),),))


@pytest.mark.parametrize(
    ("fields", "is_tied"),
    [
        ({}, False),
        ({"constraints": selecting(pool="a")}, False),
        ({"constraints": selecting(pool="host")}, False),
        ({"constraints": selecting(**{HOSTNAME_LABEL: "host"})}, True),
        ({"constraints": named("a")}, True),
        ({"constraints": named("a", "host")}, False),
        ({"names_its_node": True}, True),
    ],
)
def test_what_ties_a_pod_to_its_node(fields, is_tied):
    own, stuck = node(labels={HOSTNAME_LABEL: "host"}), pod("db", "x", **fields)
    assert is_tied_to(fleet([own], [stuck]), stuck, own) == is_tied
