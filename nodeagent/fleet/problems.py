"""What in a fleet needs a person."""

import difflib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from nodeagent.base import names
from nodeagent.base.objects import labels_of, name_of
from nodeagent.base.text import plural
from nodeagent.base.values import value
from nodeagent.findings import Failure, RuleSet
from nodeagent.fleet.snapshot import Fleet, FleetNode, WaitingPod
from nodeagent.fleet.storage import Volume
from nodeagent.limits.enforcement import HOLDER_MISSING
from nodeagent.limits.inputs import source_name
from nodeagent.limits.overrides import read_key
from nodeagent.rules.file import files_in, looks_like_rules
from nodeagent.rules.rule import NodeIdentity

LACKS_LABEL = f"holds rules but lacks the label {names.OVERRIDES_LABEL}, so they are ignored"


@value
class Problem:
    kind: str
    subject: str  # As kubectl names it: node/NAME, pod/NAMESPACE/NAME or configmap/NAME.
    message: str
    node: str | None = None
    driver: str | None = None


def find_problems(fleet: Fleet) -> Iterator[Problem]:
    for what, refusal in fleet.refusals.items():
        yield Problem("NotChecked", what, refusal)
    yield from _stuck_pods(fleet)
    yield from _pods_that_fit_nowhere(fleet)
    keys = list(_labelled_keys(fleet))
    yield from _rule_problems(fleet, keys)
    # A broken key is named once, and not for every node.
    named = {source_name("override", found.part) for _, found in keys if isinstance(found, Failure)}
    for node in fleet.nodes.values():
        name = node.identity.name
        for kind, driver, message in _node_problems(fleet, node, named):
            yield Problem(kind, f"node/{name}", message, name, driver)


def idle_rules(found: RuleSet, nodes: Sequence[NodeIdentity]) -> Iterator[tuple[int, str]]:
    """The position and driver of each rule that matches no node."""
    for position, rule in enumerate(found.rules, start=1):
        if not any(map(rule.matches, nodes)):
            yield position, rule.driver


def _node_problems(fleet: Fleet, node: FleetNode, named: set[str]) -> Iterator[tuple[str, str | None, str]]:
    if node.has_agent is False:
        yield "NoAgent", None, "no agent pod is running and ready"
    if node.report_problem:
        yield "NoReport", None, node.report_problem
    for source, message in node.failing_sources.items():
        if source not in named:
            yield "SourceFailing", None, f"{source}: {message}"
    # A webhook that is installed may still be down, which only the agent's dry runs show.
    for driver in sorted(node.pins):
        if fleet.has_holder is False or driver in node.unheld_pins:
            yield "HolderMissing", driver, f"{driver}: {HOLDER_MISSING}"
    for driver, decision in node.decisions.items():
        if (verdict := fleet.verdict(node, driver)) and not verdict.enforced:
            yield "NotEnforced", driver, f"{driver}: {verdict.reason}: {verdict.message}"
        if decision.unknown_type and not decision.is_set_by_rule:
            machine_type = node.identity.instance_type or "(not given)"
            remedy = "Upgrade, set agent.cloudApi, or set a limit by rule"
            yield "UnknownType", driver, f"{driver}: the machine type {machine_type} is unknown. {remedy}"


def _labelled_keys(fleet: Fleet) -> Iterator[tuple[str, RuleSet | Failure]]:
    for config_map in fleet.config_maps:
        if names.OVERRIDES_LABEL in labels_of(config_map):
            name = name_of(config_map)
            yield from ((f"configmap/{name}", read_key(name, *file)) for file in files_in(config_map).items())


def _rule_problems(fleet: Fleet, keys: Sequence[tuple[str, RuleSet | Failure]]) -> Iterator[Problem]:
    for config_map in fleet.config_maps:
        holds_rules = any(map(looks_like_rules, files_in(config_map).values()))
        if holds_rules and names.OVERRIDES_LABEL not in labels_of(config_map):
            yield Problem("RulesUnlabelled", f"configmap/{name_of(config_map)}", LACKS_LABEL)
    nodes = [node.identity for node in fleet.nodes.values()]
    registered = {driver for node in fleet.nodes.values() for driver in node.counts}
    for subject, found in keys:
        if isinstance(found, Failure):
            yield Problem("RulesBroken", subject, found.message)
            continue
        for position, driver in idle_rules(found, nodes):
            yield Problem(
                "RuleMatchesNoNode", subject, f"key {found.key}, rule {position} matches no node", None, driver
            )
        # A rule may name a driver that is yet to come, so only a near miss counts.
        for driver in sorted({rule.driver for rule in found.rules} - registered):
            for near in difflib.get_close_matches(driver, registered, n=1, cutoff=0.92):
                message = f"key {found.key} names {driver}, which no node has. Did you mean {near}?"
                yield Problem("RuleDriverMisspelt", subject, message)


def _stuck_pods(fleet: Fleet) -> Iterator[Problem]:
    for pod in fleet.waiting:
        if node := fleet.nodes.get(pod.node or ""):
            for driver in sorted({volume.driver for volume in pod.volumes}):
                if (limit := node.limit(driver)) is not None and node.used(driver) > limit:
                    load = f"{plural(node.used(driver), 'volume')} of {driver} and a limit of {limit}"
                    message = f"waits on {pod.node}, which has {load}. Delete the pod, so that it is placed anew"
                    yield Problem("PodStuck", f"pod/{pod.name}", message, pod.node, driver)


def _pods_that_fit_nowhere(fleet: Fleet) -> Iterator[Problem]:
    unplaced = [pod for pod in fleet.waiting if not pod.node]
    holders = _holders(fleet, {volume for pod in unplaced for volume in pod.volumes})

    @functools.cache  # Pending pods come in crowds that are all alike.
    def most(driver: str, selector: frozenset[tuple[str, str]]) -> tuple[int, int] | None:
        return _most_room(driver, (n for n in fleet.nodes.values() if selector <= n.identity.labels.items()))

    for pod in unplaced:
        for driver, needed in sorted(Counter(volume.driver for volume in pod.volumes).items()):
            room = most(driver, frozenset(pod.node_selector.items()))
            if room is None or needed <= room[1] or _fits_by_sharing(pod, driver, holders):
                continue
            largest, free = room
            why = f"no node has more than {free} free" if free else "every node is full"
            why = f"no node holds more than {largest}" if needed > largest else why
            message = f"fits nowhere: it needs {plural(needed, 'volume')} of {driver}, and {why}"
            yield Problem("PodFitsNowhere", f"pod/{pod.name}", message, None, driver)


def _most_room(driver: str, nodes: Iterable[FleetNode]) -> tuple[int, int] | None:
    """The highest limit and the most free slots. None where slots are no obstacle."""
    limits, free = [], [0]
    for node in nodes:
        if (limit := node.limit(driver)) is not None:
            limits.append(limit)
            free.append(limit - node.used(driver))
        elif driver in node.counts:
            return None
    return (max(limits), max(free)) if limits else None


def _holders(fleet: Fleet, wanted: set[Volume]) -> defaultdict[Volume, list[FleetNode]]:
    holders = defaultdict(list)
    for node in fleet.nodes.values():
        for driver, handles in node.handles.items():
            for volume in wanted.intersection(Volume(driver, handle) for handle in handles):
                holders[volume].append(node)
    return holders


def _fits_by_sharing(pod: WaitingPod, driver: str, holders: defaultdict[Volume, list[FleetNode]]) -> bool:
    """A volume that a node already holds takes no second slot there."""
    handles = {volume.handle for volume in pod.volumes if volume.driver == driver}
    return any(
        handles <= node.handles[driver] or len(handles | node.handles[driver]) <= (node.limit(driver) or 0)
        for handle in handles
        for node in holders[Volume(driver, handle)]
    )
