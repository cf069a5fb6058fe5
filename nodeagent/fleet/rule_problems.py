"""What is wrong with the override rules of a fleet."""

import difflib
from collections.abc import Iterator, Sequence

from nodeagent.base import names
from nodeagent.base.objects import labels_of, name_of
from nodeagent.findings import Failure, RuleSet
from nodeagent.fleet.node_index import NodeIndex
from nodeagent.fleet.problem import Problem
from nodeagent.fleet.usage import Fleet
from nodeagent.rules.file import files_in, looks_like_rules

LACKS_LABEL = f"holds rules but lacks the label {names.OVERRIDES_LABEL}, so they are ignored"


def rule_problems(fleet: Fleet, keys: Sequence[tuple[str, RuleSet | Failure]]) -> Iterator[Problem]:
    """`keys` are those of the labelled ConfigMaps, each with its ConfigMap's name."""
    for config_map in fleet.snapshot.config_maps:
        holds_rules = any(map(looks_like_rules, files_in(config_map).values()))
        if holds_rules and names.OVERRIDES_LABEL not in labels_of(config_map):
            yield Problem("RulesUnlabelled", f"configmap/{name_of(config_map)}", LACKS_LABEL)
    registered = {driver for usage in fleet.nodes.values() for driver in usage.csinode.counts}
    for name, reading in keys:
        subject = f"configmap/{name}"
        if isinstance(reading, Failure):
            yield Problem("RulesBroken", subject, reading.message)
            continue
        for position, driver in idle_rules(reading, fleet.index):
            message = f"key {reading.key}, rule {position} matches no node"
            yield Problem("RuleMatchesNoNode", subject, message, driver=driver)
        # A rule may name a driver that is yet to come, so only a near miss counts.
        for driver in sorted({rule.driver for rule in reading.rules} - registered):
            for near in difflib.get_close_matches(driver, registered, n=1, cutoff=0.92):
                message = f"key {reading.key} names {driver}, which no node has. Did you mean {near}?"
                yield Problem("RuleDriverMisspelt", subject, message)


def idle_rules(rule_set: RuleSet, nodes: NodeIndex) -> Iterator[tuple[int, str]]:
    """The position and driver of each rule that matches no node."""
    for position, rule in enumerate(rule_set.rules, start=1):
        if not any(nodes.matching(rule)):
            yield position, rule.driver
