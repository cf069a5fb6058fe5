"""The waits of a pod that gets no node: none is where its volumes are, has their CSI driver, or has the slots."""

import functools
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nodeagent.base.text import brief, plural, some_of
from nodeagent.fleet.model.pods import STATEFUL_SET, Pod
from nodeagent.fleet.model.selectors import NodeSelector, Toleration, tolerates
from nodeagent.fleet.model.storage import NO_PROVISIONER, PodVolume
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, Remedy, delete_pod, describe, kubectl, sentences, volume_limits
from nodeagent.fleet.problems.waits.symptom import blames_a_volume, drivers_of, only_driver_of
from nodeagent.fleet.problems.waits.wait import START_THE_PLUGIN
from nodeagent.fleet.scheduling.learned import LearnedLimitInTheWay, learned_limits_in_the_way, with_learned_limits
from nodeagent.fleet.scheduling.needs import CORDON
from nodeagent.fleet.scheduling.node_sets import NodeSet, first_in
from nodeagent.fleet.scheduling.placement import Placement
from nodeagent.fleet.scheduling.shortage import SLOTS, VOLUME_TOPOLOGY, Shortage, Shortages
from nodeagent.rules.rule import NAME_FIELD

_NAMES_A_NODE = ("hostname", "node", "nodename", "nodeid", NAME_FIELD)  # After the slash in a topology key.
# By CSI driver: the limit that it reports unless told otherwise, the most that it can attach, and its own setting.
_LOW_DEFAULTS = {"csi.proxmox.sinextra.dev": (24, 29, "csi.proxmox.sinextra.dev/max-volume-attachments")}


class Unplaced:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        # Each goes through many nodes, and a lost zone can leave thousands of pods with the same question.
        self._has_node_without_driver = functools.cache(self._find_node_without_driver)
        self._all_closed = functools.cache(self._why_all_closed)

    @functools.cached_property
    def _placement(self) -> Placement:
        return Placement(self._fleet)

    @functools.cached_property
    def _shortages(self) -> Shortages:
        return Shortages(self._placement)

    @functools.cached_property
    def _with_learned_limits(self) -> NodeSet:
        return with_learned_limits(self._placement)

    def wait_of(self, pod: Pod) -> Problem | None:
        with self._placement.without_pods([pod]):  # A nominated pod is not in its own way.
            shortage = self._shortages.of(self._placement.pod_info(pod))
            if shortage and (no_node := self._without_a_node_there(pod, shortage)):
                return no_node
            if shortage and shortage.driver and shortage.keeps_waiting(pod):
                return self._fits_nowhere(pod, shortage)
        return self._kept_off_for_a_driver(pod)

    def lacks_room(self, pod: Pod) -> bool:
        """Whether other pods alone keep it off the nodes where its volumes are, as by their requests of CPU.

        The scheduler then blames the volumes for all other nodes, though it is room that the pod waits for.
        """
        placement = self._placement
        with placement.without_pods([pod]):
            pod_info = placement.pod_info(pod)
            return bool(placement.eligible(pod_info)) and not placement.nodes_passing_filters(pod_info)

    def _without_a_node_there(self, pod: Pod, shortage: Shortage) -> Problem | None:
        storage, selected = self._fleet.snapshot.storage, self._placement.eligibility.selected
        places = {entry: selectors for entry in pod.volumes if (selectors := storage.topology_of(entry, False))}
        if not places:
            return None
        if lost := [entry for entry, selectors in places.items() if not selected(selectors)]:
            place = _place(places[lost[0]])
            return self._place_is_empty(
                pod, [entry for entry in lost if _place(places[entry]) == place], places[lost[0]]
            )

        every_selector = [selector for selectors in places.values() for selector in selectors]
        there, claims = selected(every_selector), _claims_in_words(places)
        if not there:
            detail = sentences(*(f"Claim {entry.claim_name} is {_place(own)}" for entry, own in places.items()))
            advice = "Restore a snapshot of one volume into a new claim where the other is, and have the pod use that"
            return self._no_node(pod, "The pod's volumes are in different places", detail, Remedy(advice))
        opening = f"The pod's volume can be used only {_place(every_selector)}"
        if closed := self._all_closed(there, tolerates(pod.constraints.tolerations, CORDON)):
            which = "which is" if _is_one_node(every_selector) else "where every node is"
            return self._no_node(pod, f"{opening}, {which} {closed[0]}", claims, closed[1])
        # A taint, a selector or an affinity is the volume's fault only if it leaves the pod some other node.
        without_volumes = self._placement.pod_info(replace(pod, volumes=()))
        lack_of_room = [reason for reason, _ in self._placement.requests.filter_results(without_volumes)]
        otherwise = self._placement.nodes_passing_filters(without_volumes, but_for=lack_of_room)
        if otherwise and not otherwise & there and blames_a_volume(pod.startup.scheduler_says):
            remedy = Remedy("Add a node there that the pod can use, or change what keeps the pod off the present ones")
            is_unselected = VOLUME_TOPOLOGY in shortage.decided_by
            why = "its nodeSelector or node affinity matches none" if is_unselected else shortage.reason
            return self._no_node(pod, f"{opening}, and no node there can take the pod: {why}", claims, remedy)
        return None

    def _place_is_empty(self, pod: Pod, entries: Sequence[PodVolume], selectors: Sequence[NodeSelector]) -> Problem:
        storage, entry, claims = self._fleet.snapshot.storage, entries[0], _claims_in_words(entries)
        volume, place = storage.volume_of(entry), _place(selectors)
        # A node gets a CSI driver's own topology labels only once that driver has registered there.
        if volume and self._has_node_without_driver(tuple(selectors), volume.driver):
            cause = f"The pod's volume can be used only {place}, where no node runs the CSI driver {volume.driver}"
            return Problem(Kind.DRIVER_MISSING, brief(cause), START_THE_PLUGIN, volume.driver, detail=claims)
        claim = storage.claim(entry.claim)
        if claim and not claim.volume_name:
            cause = f"The StorageClass {claim.storage_class} makes volumes only {place}, and no such node exists"
            remedy = Remedy("Add a node there, or recreate the claim with another class")
            return self._no_node(pod, cause, claims, remedy)
        if not _is_one_node(selectors):
            other_way = "If none can be added, restore a snapshot of the volume into a new claim where there are nodes"
            remedy = Remedy(f"Add a node there. {other_way}")
            cause = f"The pod's volume can be used only {place}, but the cluster has no node there"
            return self._no_node(pod, cause, claims, remedy)
        return self._no_node(pod, f"The pod's volume is {place}, which is gone", claims, _start_afresh(pod, entries))

    def _find_node_without_driver(self, selectors: Sequence[NodeSelector], driver: str) -> bool:
        places = {value for values in _requirements_in(selectors).values() for value in values}
        there = (usage for usage in self._fleet.nodes.values() if places & {usage.node.zone, usage.node.name})
        return driver != NO_PROVISIONER and any(usage.lacks_driver(driver) for usage in there)

    def _why_all_closed(self, there: NodeSet, tolerates_cordon: bool) -> tuple[str, Remedy] | None:
        """Their state and the remedy, where each of those nodes is cordoned or not ready."""
        nodes = [usage.node for usage in self._placement.nodes.usages_in(there)]
        ready = [node for node in nodes if not node.is_unready]
        if not ready:
            return "not ready", Remedy(
                "Unless the node is only joining, repair it or add one there", (describe("node", nodes[0].name),)
            )
        if tolerates_cordon or not all(node.is_cordoned for node in ready):
            return None
        return "cordoned" if len(ready) == len(nodes) else "cordoned or not ready", _uncordon(ready[0].name)

    def _no_node(self, pod: Pod, cause: str, detail: str, remedy: Remedy) -> Problem:
        driver = only_driver_of(self._fleet, pod)
        return Problem(Kind.VOLUME_HAS_NO_NODE, brief(cause), remedy, driver, detail=brief(detail))

    def _fits_nowhere(self, pod: Pod, shortage: Shortage) -> Problem:
        cause = f"The pod fits on no node: {shortage.text}"
        return Problem(Kind.POD_FITS_NOWHERE, cause, self._find_slots(pod, shortage), shortage.driver, due_after=0)

    def _find_slots(self, pod: Pod, shortage: Shortage) -> Remedy:
        placement, constraints = self._placement, pod.constraints
        tolerant = replace(constraints, tolerations=(*constraints.tolerations, Toleration(CORDON.key, None, "")))
        if cordoned := placement.feasible(placement.pod_info(replace(pod, constraints=tolerant))):
            return _uncordon(placement.nodes.usages[first_in(cordoned)].node.name)
        pod_info = placement.pod_info(pod)
        if learned_limits := learned_limits_in_the_way(placement, pod_info, self._with_learned_limits):
            return drop_learned_limit(learned_limits)
        if SLOTS not in shortage.decided_by:
            return Remedy("Add a node that the pod can use, or change what keeps the pod off the others")

        eligible, driver = placement.eligible(pod_info), shortage.driver
        where = f" in zone {shortage.zone}" if shortage.zone else ""
        advice = f"Add a node{where}, or move other pods away"
        if not eligible or dict(pod_info.demand)[driver] > placement.slots.largest_limit(driver, eligible):
            advice = f"Add a node{where} that holds that many volumes, or give the pod fewer"
        return Remedy(sentences(advice, self._low_default(driver, eligible)))

    def _low_default(self, driver: str, nodes: NodeSet) -> str:
        """Says how to raise the limit, if the nodes have only their CSI driver's default. Empty otherwise."""
        if driver not in _LOW_DEFAULTS:
            return ""
        default, most, label = _LOW_DEFAULTS[driver]
        if all(usage.limit(driver).volumes != default for usage in self._placement.nodes.usages_in(nodes)):
            return ""
        return (
            f"The limit of {default} is only the CSI driver's default. An override rule, or the driver's node label "
            f"{label}, can raise it to {most} at most"
        )

    def _kept_off_for_a_driver(self, pod: Pod) -> Problem | None:
        """For a CSIDriver with `preventPodSchedulingIfMissing`. Only the verdict shows that its gate is on."""
        for driver in drivers_of(self._fleet, pod):
            if f"{driver} CSI driver is not installed" in pod.startup.scheduler_says:
                cause = f"No node that the pod can use runs the CSI driver {driver}"
                return Problem(Kind.DRIVER_MISSING, cause, START_THE_PLUGIN, driver)
        return None


def drop_learned_limit(learned_limits: Sequence[LearnedLimitInTheWay]) -> Remedy:
    places = [f"{limit.node} ({plural(limit.volumes, 'volume')} of {limit.driver})" for limit in learned_limits]
    advice = (
        f"A limit that was learned from the cloud's refusals keeps the pod off {some_of(places, 5)}. Unless the cloud "
        "stated that number, it is a guess, which the agent tests by itself. To drop it now, run"
    )
    forget = volume_limits("forget", learned_limits[0].node)
    return Remedy(advice, (forget,), afterwards="If the limit is right, add a node")


def _uncordon(node_name: str) -> Remedy:
    risk = f"Someone may be draining or repairing {node_name}. Ask first"
    return Remedy(
        f"The pod could use {node_name}, but that node is cordoned. Uncordon it",
        (kubectl("uncordon", node_name),),
        risk,
    )


def _start_afresh(pod: Pod, entries: Sequence[PodVolume]) -> Remedy:
    """For local volumes whose node is gone. Only the claims that Kubernetes creates again get a command."""
    keep = "To keep the data, bring the node back under its name. Only if the data is lost or has a replica"
    claims, risk = [entry.claim_name for entry in entries], "Deleting a claim gives up its data"
    is_of_a_set = pod.owner is not None and pod.owner.kind == STATEFUL_SET
    if not is_of_a_set or not all(claim.endswith(f"-{pod.name}") for claim in claims):
        return Remedy(f"{keep}, delete the claim and create it again", risk=risk)
    commands = kubectl("delete", "pvc", "-n", pod.namespace, *claims, "--wait=false"), delete_pod(pod)
    return Remedy(f"{keep}, start with an empty volume", commands, risk)


def _claims_in_words(entries: Iterable[PodVolume]) -> str:
    claims = [entry.claim_name for entry in entries]
    return f"The claim is {claims[0]}" if len(claims) == 1 else f"The claims are {some_of(claims)}"


def _requirements_in(selectors: Iterable[NodeSelector]) -> dict[str, list[str]]:
    """By label, the values that the selectors list."""
    values: dict[str, list[str]] = {}
    for expression in (expression for selector in selectors for term in selector for expression in term):
        if expression.operator == "In":
            values[expression.key] = sorted({*values.get(expression.key, ()), *expression.values})
    return values


def _node_names_in(selectors: Iterable[NodeSelector]) -> list[str]:
    requirements = _requirements_in(selectors).items()
    return sorted({name for key, values in requirements if key.rpartition("/")[2] in _NAMES_A_NODE for name in values})


def _is_one_node(selectors: Iterable[NodeSelector]) -> bool:
    return len(_node_names_in(selectors)) == 1


def _place(selectors: Sequence[NodeSelector]) -> str:
    """Where the selectors point, as in "in zone eu-1a" or "on node db-1"."""
    if nodes := _node_names_in(selectors):
        return f"on node {' or '.join(nodes)}"
    requirements = _requirements_in(selectors).items()
    zones = sorted({zone for key, values in requirements if key.endswith("zone") for zone in values})
    implied = ("zone", "region") if zones else ()
    labels = [f"{key}={' or '.join(values)}" for key, values in requirements if not key.endswith(implied)]
    words = [f"in zone {' or '.join(zones)}"] if zones else []
    if labels:
        words.append(f"on nodes with {' and '.join(labels)}")
    return " ".join(words) or "on the nodes that its node affinity selects"
