"""Runs in the sandbox. Prints, as JSON, the seconds from a first refusal until a replacement pod is bound."""

import json
import random
import time

from tests.lab.attaching import Cloud, attaching_plane, full_kubelet_node, seconds_until_replaced, start_rescue
from tests.lab.control_plane import MUTABLE
from tests.lab.kubelet import containerd
from tests.lab.lab import Lab
from tests.lab.waiting import wait_for
from tools.bench import NORMAL_RESCAN

ROUNDS, FAR_ROUNDS = 9, 5
KINDS = ("StatefulSet", "ReplicaSet")
DEFAULT_STATUS_SECONDS = 10


def one_round(plane, kind, rescue, round_trip=0, attach_seconds=0):
    with Lab(plane) as lab:
        cloud = Cloud(lab)
        full = full_kubelet_node(cloud, holds=5, status_seconds=DEFAULT_STATUS_SECONDS)
        cloud.node()
        cloud.attacher.attach_seconds = cloud.attacher.detach_seconds = cloud.attacher.refusal_seconds = attach_seconds
        if rescue:
            start_rescue(lab, round_trip=round_trip)
            lab.wait_for_holder(True)
            kubeconfig = plane.write_kubeconfig(lab.folder / "agent", full.new_token(), lab.api_port(round_trip))
            full.start_agent(NORMAL_RESCAN, kubeconfig=kubeconfig)
        time.sleep(random.uniform(0, DEFAULT_STATUS_SECONDS))  # Pods come at any phase of the kubelet's updates.
        cloud.workload(kind, "db", full)
        (pod,) = wait_for(lambda: cloud.pods_of("db"))
        return seconds_until_replaced(cloud, "db", pod)


with containerd(), attaching_plane(MUTABLE) as plane:
    near = {kind: [one_round(plane, kind, True) for _ in range(ROUNDS)] for kind in KINDS}
    far = {kind: [one_round(plane, kind, True, 0.05, 5) for _ in range(FAR_ROUNDS)] for kind in KINDS}
    print(json.dumps({"near": near, "far": far, "kubelet": one_round(plane, "StatefulSet", False)}))
