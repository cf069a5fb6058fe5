"""All that needs a person in a fleet. Each kind is found by the module of its subject: a pod, a rule or a node."""

from collections.abc import Iterator

from nodeagent.findings import Failure
from nodeagent.fleet.node_problems import node_problems
from nodeagent.fleet.pod_problems import pod_problems
from nodeagent.fleet.problem import Problem
from nodeagent.fleet.rule_problems import rule_problems
from nodeagent.fleet.usage import Fleet
from nodeagent.limits.overrides import read_keys


def find_problems(fleet: Fleet) -> Iterator[Problem]:
    for what, cause in fleet.snapshot.unread.items():
        yield Problem("NotChecked", what, cause)
    yield from pod_problems(fleet)
    keys = list(read_keys(fleet.snapshot.config_maps))
    yield from rule_problems(fleet, keys)
    broken_keys = {reading.part for _, reading in keys if isinstance(reading, Failure)}
    for usage in fleet.nodes.values():
        yield from node_problems(fleet, usage, broken_keys)
