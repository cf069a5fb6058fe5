"""Why no node would take a pod, and which filter decides that."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator

from nodeagent.base import names
from nodeagent.base.names import SLOT_REQUESTS_LABEL, slot_resource
from nodeagent.base.records import Record
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.model.karpenter import largest_amount
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.waste import how_to_free
from nodeagent.fleet.scheduling.filters import Reason
from nodeagent.fleet.scheduling.needs import Demand, PodInfo
from nodeagent.fleet.scheduling.node_sets import NodeSet, first_in
from nodeagent.fleet.scheduling.placement import Placement

SLOTS, NODE_AFFINITY, VOLUME_TOPOLOGY, DRIVER, TAINTS = "slots", "nodeAffinity", "volumeTopology", "driver", "taints"
NO_OTHER_NODE, SLOT_RESOURCE, NODE_FEATURES, CLAIM = "noOtherNode", "slotResource", "nodeFeatures", "claim"


class Shortage(Record):
    driver: str  # Empty for a pod with no volumes.
    text: str
    reason: str  # The text, without the volumes that the pod needs and without any hint.
    zone: str  # Empty unless only one will do.
    decided_by: tuple[str, ...]

    def keeps_waiting(self, pod: Pod) -> bool:
        """Whether it is for want of slots that the pod has no node."""
        return SLOTS in self.decided_by or SLOT_RESOURCE in self.decided_by or pod.is_short_of_slots


class _Kept(Record):
    """The rules that lower a node's limit."""

    rules: tuple[str, ...]
    free_without: float  # The slots that would be free without them.


def _kept_by_rules(usage: NodeUsage, driver: str) -> _Kept | None:
    decision = usage.node.decisions.get(driver)
    if decision is None or decision.limit is None or decision.learned is not None:
        return None
    settings = [rule for rule in decision.rules if rule.field in ("limit", "reserve", "slots", "reserveInterfaces")]
    if not settings:
        return None
    without = math.inf if decision.limit_without_rules is None else decision.limit_without_rules
    if without <= decision.limit:
        return None
    rules = tuple(f"`{setting.field}: {setting.value}` ({setting.place})" for setting in settings)
    return _Kept(rules, without - usage.used(driver))


def waiting_for_slots(fleet: Fleet) -> Iterator[tuple[Pod, Shortage]]:
    """The pods that have no node for want of slots."""
    if pods := [pod for pod in fleet.waiting_pods if fleet.volumes_of(pod)]:
        placement = Placement(fleet)
        shortages = Shortages(placement)
        for pod in pods:
            with placement.without_pods([pod]):  # A nominated pod is not in its own way.
                shortage = shortages.of(placement.pod_info(pod))
            if shortage and shortage.keeps_waiting(pod):
                yield pod, shortage


class Shortages:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._zones = placement.nodes.domains(names.ZONE_LABEL).nodes
        self._by_rules = functools.cache(
            lambda driver: placement.nodes.grouped(lambda usage: _kept_by_rules(usage, driver))
        )

    def of(self, pod_info: PodInfo) -> Shortage | None:
        """Why no node would take the pod, or None where one would."""
        return None if self._placement.feasible(pod_info) else self.of_refused(pod_info)

    def of_refused(self, pod_info: PodInfo) -> Shortage:
        placement = self._placement
        selected = placement.eligibility.selected(pod_info.needs.selectors)
        zones = sorted(zone for zone, nodes in self._zones.items() if nodes & selected)
        where = f" in {', '.join(zones)}" if 0 < len(zones) < len(self._zones) else ""
        eligible = placement.eligible(pod_info)
        driver, count = pod_info.demand[0] if pod_info.demand else ("", 0)

        decided_by: tuple[str, ...]
        if not eligible:
            why, decided_by = self._why_no_node(pod_info, where)
            if too_large := self._too_large_for_karpenter(pod_info):
                (driver, count, why), decided_by = too_large, (SLOTS, *decided_by)
        elif with_slots := placement.slots.passing(pod_info, eligible):
            why, decided_by = self._why_refused(pod_info, with_slots, where)
        else:
            (driver, count, why), decided_by = self._lack_of_slots(eligible, pod_info.demand, where), (SLOTS,)
        text = f"it needs {plural(count, 'volume')} of {driver}, and {why}" if driver else why
        if SLOTS in decided_by:
            hints = self._lost_slots_in_the_way(pod_info, driver), self._rules_in_the_way(pod_info)
            text = ". ".join([text, *filter(None, hints)])
        return Shortage(driver, text, why, zones[0] if len(zones) == 1 else "", decided_by)

    def _lost_slots_in_the_way(self, pod_info: PodInfo, scarce_driver: str) -> str | None:
        """Names a node that would take the pod if it got its lost slots back, and what takes them."""
        placement = self._placement
        nodes = placement.slots.having_if_freed(scarce_driver, dict(pod_info.demand)[scarce_driver])
        for driver, count in pod_info.demand:
            if driver != scarce_driver:
                nodes &= placement.slots.capacity(driver).having(count)
        if not nodes or not (nodes := nodes & placement.nodes_passing_filters(pod_info)):
            return None
        usage = placement.nodes.usages[first_in(nodes)]
        return f"Node {usage.node.name} would have room {how_to_free(usage, scarce_driver)}"

    def _rules_in_the_way(self, pod_info: PodInfo) -> str | None:
        """Names the override rules without which a node would have room for the pod."""
        rules: set[str] = set()
        nodes: NodeSet = 0
        for driver, count in pod_info.demand:
            kept = {
                limiting: alike
                for limiting, alike in self._by_rules(driver).items()
                if limiting and limiting.free_without >= count
            }
            if not kept:
                continue
            too_full = self._placement.nodes_passing_filters(pod_info) & ~self._placement.slots.capacity(driver).having(
                count
            )
            for limiting, alike in kept.items():
                if alike & too_full:
                    rules.update(limiting.rules)
                    nodes |= alike & too_full
        if not rules:
            return None
        named = some_of(sorted(rules))
        return f"{plural(nodes.bit_count(), 'node')} would have room without the override rule {named}"

    def _why_no_node(self, pod_info: PodInfo, where: str) -> tuple[str, tuple[str]]:
        eligibility, needs = self._placement.eligibility, pod_info.needs
        if needs.foreign_claim:
            return f"the claim {needs.foreign_claim} of its ephemeral volume exists, and is not its own", (CLAIM,)
        left = self._placement.nodes.every & ~self._placement.closed
        steps = {
            NO_OTHER_NODE: left,
            NODE_AFFINITY: eligibility.selected(pod_info.pod.constraints.selectors),
            VOLUME_TOPOLOGY: eligibility.selected(needs.selectors),
            DRIVER: eligibility.running(needs.drivers),
        }
        opt_out = f"recreate the pod with the label {SLOT_REQUESTS_LABEL}=false"
        for name, passing in steps.items():
            left &= passing
            if not left:
                if name == VOLUME_TOPOLOGY:
                    return f"no node{where} is left that both it and its volumes can use", (name,)
                of_driver = " and that runs the CSI driver" if name == DRIVER else ""
                hint = f". If its node will run no agent, as on Windows, {opt_out}" if needs.slot_resources else ""
                return f"no node{where} is left that it selects{of_driver}{hint}", (name,)
        left &= eligibility.supporting(needs.node_features)
        if not left:
            return f"no node{where} that it can use declares {' and '.join(needs.node_features)}", (NODE_FEATURES,)
        left &= eligibility.advertising(needs.slot_resources)
        if not left:
            lacking = f"no node{where} that it can use has {' and '.join(needs.slot_resources)}, which it requests"
            return f"{lacking}. Bring back the agents with karpenter.enabled, or {opt_out}", (SLOT_RESOURCE,)
        by_obstacle = eligibility.obstacles(needs.tolerations, needs.is_windows)
        obstacles = sorted(obstacle or "" for obstacle, nodes in by_obstacle.items() if nodes & left)
        return f"every node{where} that it selects is {' or '.join(obstacles)}", (TAINTS,)

    def _too_large_for_karpenter(self, pod_info: PodInfo) -> tuple[str, int, str] | None:
        """The CSI driver, how many of its slots are wanted, and why no new node may have them.

        For a pod with a slot request Karpenter launches no node that is too small, so no such node shows the lack.
        """
        placement, snapshot = self._placement, self._placement.fleet.snapshot
        overlays, pools = (snapshot.overlays or {}).values(), (snapshot.node_pools or {}).values()
        for driver, count in pod_info.demand:
            if slot_resource(driver) not in pod_info.needs.slot_resources:
                continue
            planned = largest_amount(slot_resource(driver), overlays, pools)
            if planned is not None and count > planned:
                return driver, count, f"no machine type that Karpenter may launch holds more than {planned}"
            running = placement.eligibility.running([driver])
            if running and count > (largest := placement.slots.largest_limit(driver, running)):
                return driver, count, f"no node holds more than {largest}. Karpenter needs a type that holds enough"
        return None

    def _why_refused(self, pod_info: PodInfo, with_slots: NodeSet, where: str) -> tuple[str, tuple[str, ...]]:
        """Names each filter that refuses all the nodes with slots. If none does, it names enough to do so together."""
        refusing: defaultdict[Reason, NodeSet] = defaultdict(int)
        for reason, passing in self._placement.filter_results(pod_info):
            refusing[reason] |= with_slots & ~passing
        reasons, left = [], with_slots
        for reason, nodes in sorted(refusing.items(), key=lambda each: -each[1].bit_count()):
            if nodes == with_slots or nodes & left:
                reasons.append(reason)
                left &= ~nodes

        words = (" and " if refusing[reasons[0]] == with_slots else " or ").join(reason.words for reason in reasons)
        decided_by = tuple(dict.fromkeys(reason.name for reason in reasons))
        if not pod_info.volumes:
            return f"every node{where} that it can use {words}", decided_by
        why = f"every node{where} that has the slots {words}"
        if self._placement.nodes_passing_filters(pod_info):
            return f"{why}. The nodes that would take it have too few free slots", (SLOTS, *decided_by)
        return why, decided_by

    def _lack_of_slots(self, eligible: NodeSet, demand: Demand, where: str) -> tuple[str, int, str]:
        """The scarcest CSI driver, how many of its slots are wanted, and why there are none."""
        slots = self._placement.slots
        most_free = {driver: slots.most_free(driver, eligible, count) for driver, count in demand}
        driver, count = min(demand, key=lambda wanted: most_free[wanted[0]] - wanted[1])
        largest = slots.largest_limit(driver, eligible)
        if count > largest:
            why = f"no node{where} holds more than {largest}"
        elif most_free[driver] >= count:
            why = f"no node{where} has room for its other drivers' volumes as well"
        elif most_free[driver]:
            why = f"no node{where} has more than {most_free[driver]} free"
        else:
            why = f"every node{where} that it can use is full"
        return driver, count, why
