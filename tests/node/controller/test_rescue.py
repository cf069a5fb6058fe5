"""Beside a real kubelet, a refused volume lowers the count, and its pods run elsewhere."""

import pytest

from tests.lab.attaching import Cloud, full_kubelet_node, start_rescue
from tests.lab.waiting import wait_for


def test_the_kubelets_stuck_pods_are_rescued(attaching_lab):
    start_rescue(attaching_lab)
    attaching_lab.wait_for_holder(True)
    cloud = Cloud(attaching_lab)
    full, other = full_kubelet_node(cloud, holds=5), cloud.node()
    full.start_agent()
    cloud.workload("StatefulSet", "db", full)
    cloud.workload("ReplicaSet", "web", full)
    wait_for(lambda: cloud.places("db") + cloud.places("web"), [(other.name, "Running")] * 2)
    wait_for(full.taints, [])
    assert (len(cloud.evictions()), full.count(cloud.driver)) == (2, 5)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_without_rescue_the_first_replacement_of_a_pod_that_the_kubelet_fails_runs_elsewhere(attaching_lab):
    attaching_lab.add_policy_holder()  # With that, the lab's release has the chart's default values.
    cloud = Cloud(attaching_lab)
    full, other = full_kubelet_node(cloud, holds=3, status_seconds=10), cloud.node()
    full.start_agent()
    cloud.workload("StatefulSet", "db", full)
    places = {}

    def runs():
        places.update({pod["metadata"]["uid"]: pod["spec"].get("nodeName") for pod in cloud.pods_of("db")})
        return cloud.places("db") == [(other.name, "Running")]

    wait_for(runs, timeout=400)
    assert list(places.values()) == [full.name, other.name]
    assert len(cloud.events("VolumeAttachmentLimitExceeded")) == 1
    wait_for(lambda: full.count(cloud.driver), 4, timeout=120)  # The trial still opens.
