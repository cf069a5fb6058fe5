"""Does to a random fleet what kubectl and the controllers would, and sees what the real scheduler makes of it."""

import copy
import itertools
import json

from nodeagent.base.objects import key_of, name_of
from nodeagent.kube.api import NAMESPACES, NODES
from tests.lab import chart
from tests.lab.control_plane import BY_PREFERENCE
from tests.lab.pod_specs import container, only_on, preferring
from tests.lab.random_fleet import CORDON, NOT_READY, TAINT, RandomFleet
from tests.lab.waiting import wait_for
from tests.lab.workloads import claims_of, is_judged, pod_object


def fit(lab, *flags, **options):
    done = lab.cli("fit", *flags, "-o", "json", check=False, **options)
    assert done.stdout, done.stderr
    answer = json.loads(done.stdout)
    assert done.returncode == (0 if answer.get("verdict", "fits") == "fits" else 1)
    return answer


def judged(lab, pod):
    """The pod, once the scheduler has placed or refused it."""

    def read():
        current = lab.api.get(f"{chart.path_of(pod)}/{name_of(pod)}")
        return is_judged(current) and current

    return wait_for(read, interval=0.01)


def node_given(lab, pod, preferred):
    """Creates the pod, and returns its node. That is the preferred one if the filters pass it."""
    pod = copy.deepcopy(pod)
    pod["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {}).update(preferring(preferred))
    pod["spec"]["schedulerName"] = BY_PREFERENCE
    return judged(lab, lab.apply(pod))["spec"].get("nodeName")


class LiveFleet(RandomFleet):
    def __init__(self, lab, seed):
        super().__init__(seed, lab.unique("f"))
        self.lab = lab
        self.moved = {key_of(pod): pod for pod in self.pods if pod["spec"]["nodeName"] in self.drained}
        self._marker_ports = itertools.count(20000)
        for namespace in self.namespaces:
            lab.cleanup.callback(self._finalize, namespace)
        for item in self.objects:
            lab.apply(item)

    def cordon(self):
        for name in self.drained:
            taints = [taint for taint in self.nodes[name]["spec"]["taints"] if taint != CORDON] + [CORDON]
            self.lab.api.patch(f"{NODES}/{name}", {"spec": {"unschedulable": True, "taints": taints}})
            wait_for(lambda name=name: "were unschedulable" in str(self._probe(name)["status"]))

    def add_node(self, like, zone, slots=None):
        """Returns its objects, once the scheduler has seen it."""
        objects = [self.lab.apply(item) for item in self.new_node(like, zone, slots)]
        wait_for(lambda: "nodeName" in self._probe(name_of(objects[0]))["spec"])
        return objects

    def remove_node(self, objects):
        for item in reversed(objects):
            self.lab.delete(item)
        wait_for(lambda: "nodeName" not in self._probe(name_of(objects[0]))["spec"])

    def move_all(self):
        """Replaces the drained nodes' pods at once. Returns the keys of those that the scheduler leaves waiting."""
        waiting = list(self.moved)
        while True:  # A pod that was refused may be due for another try, so all such get one.
            self._delete(waiting)
            created = [self.lab.apply(self._replacement(key)) for key in waiting]
            still_waiting = [key_of(pod) for pod in created if "nodeName" not in judged(self.lab, pod)["spec"]]
            if still_waiting == waiting:
                return waiting
            waiting = still_waiting

    def hanging(self):
        """The keys of the moved pods that have a node, but whose claim an earlier pod has on another."""
        holders, hanging = {}, []
        for key, pod in self.moved.items():
            node = self.lab.api.get(f"{chart.path_of(pod)}/{name_of(pod)}")["spec"].get("nodeName")
            if node and any(holders.get(claim, node) != node for claim in claims_of(pod)):
                hanging.append(key)
            elif node:
                holders |= dict.fromkeys(claims_of(pod), node)
        return hanging

    def move_to(self, places):
        """Replaces the pods one by one, each preferring its node. Returns where the scheduler puts them."""
        self._delete(self.moved)
        found = {}
        for key, node in places.items():
            found[key] = node_given(self.lab, self._replacement(key), node)
        return found

    def offer(self, pods, volumes):
        """Returns how many of that many new pods the scheduler places."""
        workloads = self.lab.workloads
        every_claims = [[workloads.claim() for _ in range(volumes)] for _ in range(pods)]
        return sum("nodeName" in judged(self.lab, pod)["spec"] for pod in list(map(workloads.pod, every_claims)))

    def _finalize(self, namespace):
        """Past 500 namespaces, every report on this control plane would wait three seconds for its cache."""
        self.lab.api.replace(f"{NAMESPACES}/{namespace}/finalize", {"metadata": {"name": namespace}, "spec": {}})

    def _replacement(self, key):
        pod = copy.deepcopy(self.moved[key])
        del pod["spec"]["nodeName"]
        return pod

    def _delete(self, keys):
        for key in keys:
            self.lab.delete(self.moved[key])
        self._wait_for_cache()

    def _wait_for_cache(self):
        """The scheduler may take up a new pod while its cache still holds one that was deleted earlier.

        The cache hears of bound pods in order, so it has caught up once it knows of a marker that is bound now.
        """
        node = self.drained[0]
        # No probe may fit: the scheduler keeps a set of ports, so one that came and went would free the marker's.
        too_large = container(port=next(self._marker_ports), cpu="1000")
        spec = {"containers": [too_large], "tolerations": [{"operator": "Exists"}]}
        marker = self.lab.apply(pod_object(self.namespaces[0], self.lab.unique("marker"), nodeName=node, **spec))
        wait_for(lambda: "free ports" in str(self._probe(node, **spec)["status"]))
        self.lab.delete(marker)

    def _probe(self, node, **spec):
        spec = {"tolerations": [TAINT, NOT_READY]} | spec
        pod = pod_object(self.namespaces[0], self.lab.unique("probe"), affinity=only_on(node), **spec)
        probe = judged(self.lab, self.lab.apply(pod))
        self.lab.delete(pod)
        return probe
