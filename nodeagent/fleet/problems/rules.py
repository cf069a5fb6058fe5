"""What is wrong with the override rules of a fleet."""

import difflib
import functools
from collections.abc import Collection, Container, Iterator, Sequence

from nodeagent.base import names
from nodeagent.base.gaps import Missing
from nodeagent.base.objects import Json, dig, labels_of, name_of
from nodeagent.findings import Failure, RuleSet
from nodeagent.fleet.karpenter.overlays import is_switched_on
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.selectors import NodeIndex
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, Remedy, kubectl
from nodeagent.limits.decision import Decision
from nodeagent.limits.inputs import read_keys
from nodeagent.rules.rule import files_in, looks_like_rules

LACKS_LABEL = f"has override rules but lacks the label {names.OVERRIDES_LABEL}, so the agents ignore the rules"
_CHART_LABELS = {"app.kubernetes.io/name": names.PRODUCT, "app.kubernetes.io/component": "overrides"}
_LOOK_ALIKES = {names.EBS, "efs.csi.aws.com", "fsx.csi.aws.com", "s3.csi.aws.com"}  # Real, and a letter or two apart.


class RuledLimits:
    """The limits that the rules in the ConfigMaps set or cap, also on nodes where no agent has applied them yet."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def of(self, node: Node, driver: str) -> int | None:
        limits, caps = self._limits_and_caps
        return limits.get((node.name, driver), caps.get((node.name, driver)))

    def is_final(self, node: Node, driver: str) -> bool:
        """Whether a rule's `limit` sets it, which nothing else changes."""
        return (node.name, driver) in self._limits_and_caps[0]

    @functools.cached_property
    def _limits_and_caps(self) -> tuple[dict[tuple[str, str], int], dict[tuple[str, str], int]]:
        """By node and CSI driver. A rule counts for every node that it selects, however far its rollout has come."""
        limits, caps = {}, {}
        readings = (reading for _, reading in read_keys(self._fleet.snapshot.config_maps))
        rule_sets = (reading for reading in readings if isinstance(reading, RuleSet))
        for rule_set in sorted(rule_sets, key=lambda each: (each.config_map, each.key)):
            for rule in rule_set.rules:
                for node in self._fleet.index.matching(rule):
                    if rule.limit is not None:
                        limits[node.name, rule.driver] = rule.limit
                    if rule.slots is not None:
                        caps[node.name, rule.driver] = rule.slots - 1  # The root disk takes one.
        return limits, caps


def rule_problems(fleet: Fleet, keys: Sequence[tuple[str, RuleSet | Failure]]) -> Iterator[Problem]:
    """The problems of the fleet's override rules.

    `keys` are the keys of the labelled ConfigMaps, each with its ConfigMap's name.
    """
    for config_map in fleet.snapshot.config_maps:
        holds_rules = any(map(looks_like_rules, files_in(config_map).values()))
        if holds_rules and names.OVERRIDES_LABEL not in labels_of(config_map):
            yield _unlabelled(config_map)
    registered = {driver for usage in fleet.nodes.values() for driver in usage.csinode.counts}
    for name, reading in keys:
        subject = f"configmap/{name}"
        if isinstance(reading, Failure):
            cause = "Override rules have an error, so the agents keep the last good rules"
            remedy, detail = change_rules(fleet, "Correct the error", [name]), f"The error is in {reading.message}"
            yield Problem(Kind.RULES_BROKEN, cause, remedy, subject=subject, detail=detail)
            continue
        if fleet.snapshot.lacks(Missing.NODES, Missing.CSI_NODES, Missing.SOME_OBJECTS):
            continue  # The rule may be for a node or a CSI driver that was not saved.
        for position, driver in idle_rules(reading, fleet.index):
            is_for_overlays = bool(reading.rules[position - 1].instance_types) and is_switched_on(fleet.snapshot)
            yield Problem(
                Kind.RULE_MATCHES_NO_NODE,
                "An override rule matches no node",
                change_rules(fleet, "Correct the rule's selectors, or remove the rule", [name]),
                driver,
                subject,
                detail=f"It is rule {position} in {reading.key}",
                only_warns=is_for_overlays,
            )
        for written, meant in misspellings(reading, registered):
            cause = f"An override rule in {reading.key} names the CSI driver {written}, which no node runs"
            remedy = change_rules(fleet, f"If you meant {meant}, correct the name", [name])
            yield Problem(Kind.RULE_DRIVER_MISSPELT, cause, remedy, subject=subject)


def _unlabelled(config_map: Json) -> Problem:
    command = kubectl("label", *_as_arguments(config_map), f"{names.OVERRIDES_LABEL}=")
    risk = "With the label, the rules change the limits of nodes at once"
    remedy = Remedy("If the rules should apply, add the label", (command,), risk)
    subject = f"configmap/{name_of(config_map)}"
    return Problem(Kind.RULES_UNLABELLED, f"The ConfigMap {LACKS_LABEL}", remedy, subject=subject)


def change_rules(fleet: Fleet, advice: str, config_map_names: Container[str]) -> Remedy:
    """The advice, with where to follow it. Helm would undo an edit of the chart's own ConfigMap."""
    config_maps = [each for each in fleet.snapshot.config_maps if name_of(each) in config_map_names]
    commands = tuple(kubectl("edit", *_as_arguments(each)) for each in config_maps if not is_of_the_chart(each))
    if any(map(is_of_the_chart, config_maps)):
        advice += ". The chart's rules are in its value overrides.rules"
    return Remedy(advice, commands)


def is_of_the_chart(config_map: Json) -> bool:
    return _CHART_LABELS.items() <= labels_of(config_map).items()


def _as_arguments(config_map: Json) -> tuple[str, ...]:
    return "configmap", "-n", dig(config_map, "metadata", "namespace") or names.PRODUCT, name_of(config_map)


def misspellings(rule_set: RuleSet, drivers: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each CSI driver's name that looks misspelt in the rules, with the name that may be meant.

    A rule may name a driver that is yet to come, so only a near miss counts.
    """
    for driver in sorted({rule.driver for rule in rule_set.rules if rule.driver not in drivers} - _LOOK_ALIKES):
        for near in difflib.get_close_matches(driver.lower(), drivers, n=1, cutoff=0.92):
            yield driver, near


def limit_warnings(decision: Decision, used: int) -> Iterator[tuple[Kind, str]]:
    """Each doubt about a limit, as its kind and a clause, for `status` and for `validate`."""
    limit, discovered, fields = decision.limit, decision.discovered, {rule.field for rule in decision.rules}
    is_by_rule = fields & {"limit", "slots", "reserveInterfaces"} or ("reserve" in fields and discovered)
    if limit == 0 and is_by_rule:
        settings = (
            f"`{rule.field}: {rule.value}` in {rule.key}" for rule in decision.rules if rule.field != "capacity"
        )
        yield Kind.RULE_LEAVES_NO_SLOTS, f"no slots are left by {' and '.join(settings)}"
    if decision.is_set_by_rule and limit is not None and discovered is not None and limit > discovered:
        yield Kind.RULE_ABOVE_DISCOVERED, f"a rule sets the limit to {limit}, above the discovered {discovered}"
    if limit is not None and used > limit:
        yield Kind.LIMIT_BELOW_USE, "the limit is below what pods use, so a recreated pod may not get its slot back"


def idle_rules(rule_set: RuleSet, nodes: NodeIndex) -> Iterator[tuple[int, str]]:
    """The position and driver of each rule that matches no node."""
    for position, rule in enumerate(rule_set.rules, start=1):
        if not any(nodes.matching(rule)):
            yield position, rule.driver
