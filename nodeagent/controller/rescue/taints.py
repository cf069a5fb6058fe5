"""Keeps replacements off a node while its stuck pods are evicted.

A node's taint is *new* for a second, which the scheduler needs to see it. Then it is *open*, and pods may be evicted
behind it. Then it is *closing*: too little time is left for another replacement. It goes when the replacements are
bound, and at the latest just before the node's agent would lift it.
"""

import time
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from nodeagent.base import names
from nodeagent.fleet.nodes import Node
from nodeagent.fleet.pods import Owner, Pod
from nodeagent.fleet.usage import Fleet
from nodeagent.kube.api import Api, ApiError
from nodeagent.kube.node import set_taint

OPENS_AFTER, CLOSES_AFTER, LIFTED_AFTER = 1.0, 10.0, 25.0


@dataclass
class _Tainted:
    since: float
    is_ours: bool  # Of another leader's, we know neither the age nor the replacements.
    evicted: Counter[Owner] = field(default_factory=Counter)
    earlier_pods: set[str] = field(default_factory=set)  # The uids of those owners' pods before the evictions.


class RescueTaints:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._nodes: dict[str, _Tainted] = {}

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def put_on(self, node: Node) -> None:
        if node.name not in self._nodes and not node.has_taint(names.RESCUE_TAINT):
            set_taint(self._api, node.name, names.RESCUE_TAINT, present=True)
            self._nodes[node.name] = _Tainted(time.monotonic(), is_ours=True)

    def lift_those_done(self, fleet: Fleet, wanted: Container[str]) -> None:
        """`wanted` are the nodes on which a rescue is waiting for the taint."""
        for name, node in fleet.snapshot.nodes.items():
            if node.has_taint(names.RESCUE_TAINT) and name not in self._nodes:
                self._nodes[name] = _Tainted(time.monotonic(), is_ours=False)
        for name, tainted in list(self._nodes.items()):
            age = time.monotonic() - tainted.since
            is_needed = name in wanted and age < CLOSES_AFTER
            is_done = tainted.is_ours and not is_needed and _are_replaced(fleet, tainted)
            is_gone = name not in fleet.nodes or not fleet.nodes[name].node.has_taint(names.RESCUE_TAINT)
            if is_done or age >= LIFTED_AFTER or (is_gone and age >= OPENS_AFTER):
                self._lift(name)

    def is_open(self, node: Node) -> bool:
        tainted = self._nodes.get(node.name)
        if tainted is None or not tainted.is_ours or not node.has_taint(names.RESCUE_TAINT):
            return False
        return OPENS_AFTER <= time.monotonic() - tainted.since < CLOSES_AFTER

    def await_replacement(self, fleet: Fleet, pod: Pod) -> None:
        if pod.owner and pod.node in self._nodes:
            tainted = self._nodes[pod.node]
            tainted.evicted[pod.owner] += 1
            tainted.earlier_pods |= {other.uid for other in _pods(fleet) if other.owner == pod.owner}

    def _lift(self, name: str) -> None:
        try:
            set_taint(self._api, name, names.RESCUE_TAINT, present=False)
        except ApiError as error:
            if error.status != 404:
                raise
        del self._nodes[name]


def _pods(fleet: Fleet) -> Iterable[Pod]:
    return (fleet.snapshot.pods or {}).values()


def _are_replaced(fleet: Fleet, tainted: _Tainted) -> bool:
    bound = Counter(pod.owner for pod in _pods(fleet) if pod.node and pod.uid not in tainted.earlier_pods)
    return all(bound[owner] >= count for owner, count in tainted.evicted.items())
