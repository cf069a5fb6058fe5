"""Beside a real kubelet, a refused volume lowers the count, and its pods run elsewhere."""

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
