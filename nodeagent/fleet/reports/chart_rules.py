"""The `overrides.rules` of the values that `audit` prints. They must be safe to install unread."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import yaml

from nodeagent.base import names
from nodeagent.base.objects import Json, labels_of, name_of
from nodeagent.base.text import plural, some_of
from nodeagent.findings import Failure
from nodeagent.fleet.model.load import load_of
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.kinds import Kind, Problem
from nodeagent.fleet.problems.rules import RuledLimits
from nodeagent.limits.overrides import read_keys

# The rules of other problems raise a limit, or give up slots, which is for an admin to choose.
TAKEN_UNASKED = (Kind.LIMIT_DEPENDS_ON_DISK_TYPE,)
CHART_LABELS = {"app.kubernetes.io/name": names.PRODUCT, "app.kubernetes.io/component": "overrides"}
CHART_KEY = "rules.yaml"


class Offer(NamedTuple):
    kind: Kind
    rule: str
    warning: str


@dataclass(frozen=True)
class ChartRules:
    active: Sequence[Json] = ()
    optional: Sequence[Offer] = ()  # They are printed as comments.
    notes: Sequence[str] = ()


def is_installed(fleet: Fleet) -> bool:
    """Whether agents run. A report that an agent has left behind counts only where the pods could not be read."""
    if fleet.startup_taints:  # Each agent's pod has one, whether it is ready or not.
        return True
    return any(usage.node.has_report and usage.has_agent is None for usage in fleet.nodes.values())


def chart_rules(fleet: Fleet, problems: Sequence[Problem], rules_namespace: str | None) -> ChartRules:
    """The rules to install, and those to leave to the admin.

    Helm replaces a list whole, so the chart's present rules are repeated. They come last, where they win.
    """
    offers = sorted({Offer(each.kind, each.rule, each.rule_warning or "") for each in problems if each.rule})
    present = _present_rules(fleet, rules_namespace)
    if present is None:
        note = (
            "The chart's present rules could not be read, so overrides.rules is left out, and they stay as they are. "
            "Check that -n names the namespace of volume-limits, and that `status` finds no fault in its rules."
        )
        return ChartRules(optional=offers, notes=[note])

    taken = [each for each in offers if each.kind in TAKEN_UNASKED and not each.warning]
    ruled = RuledLimits(fleet)
    keeping = list(_rules_that_keep_use(fleet, ruled))
    notes = []
    if keeping:
        nodes = some_of([name for rule in keeping for name in rule["nodes"]])
        notes.append(
            f"More volumes are attached on {nodes} than the agent would allow, so a rule keeps that many. "
            "Remove the rule when its nodes are gone."
        )
    if present:
        notes.append(f"overrides.rules ends with the {plural(len(present), 'rule')} that the chart has now.")
    if present and (too_low := sorted(_nodes_ruled_below_use(fleet, ruled))):
        notes.append(
            f"Warning: a present rule gives fewer slots than are in use on {some_of(too_low)}. "
            "Narrow it to the pools that need it."
        )
    new = [*(yaml.safe_load(each.rule) for each in taken), *keeping]
    active = [*(rule for rule in new if rule not in present), *present]
    return ChartRules(active, [each for each in offers if each not in taken], notes)


def _present_rules(fleet: Fleet, rules_namespace: str | None) -> list[Json] | None:
    """The rules in the chart's own ConfigMap. None where it may have rules that could not be read."""
    config_maps = fleet.snapshot.config_maps
    if is_installed(fleet):
        namespaces = {pod.namespace for pod in (fleet.snapshot.pods or {}).values() if pod.startup_taint}
        decisions = (each for node in fleet.snapshot.nodes.values() for each in node.decisions.values())
        in_force = {setting.config_map for decision in decisions for setting in decision.rules}
        if rules_namespace is None or namespaces - {rules_namespace} or in_force - set(map(name_of, config_maps)):
            return None
    own = [each for each in config_maps if CHART_LABELS.items() <= labels_of(each).items()]
    if any(isinstance(reading, Failure) for _, reading in read_keys(own)):
        return None
    texts = (each.get("data", {}).get(CHART_KEY, "") for each in own)
    documents = (document for text in texts for document in yaml.safe_load_all(text) if document)
    return [rule for document in documents for rule in document.get("rules") or ()]


def _nodes_ruled_below_use(fleet: Fleet, ruled: RuledLimits) -> Iterator[str]:
    for name, usage in fleet.nodes.items():
        limits = {driver: ruled.of(usage.node, driver) for driver in usage.csinode.counts}
        if any(limit is not None and usage.used(driver) > limit for driver, limit in limits.items()):
            yield name


def _rules_that_keep_use(fleet: Fleet, ruled: RuledLimits) -> Iterator[Json]:
    """A rule for the nodes that hold more volumes than the agent's own figure, as a full Xen instance does."""
    nodes = defaultdict(list)
    for name, usage in sorted(fleet.nodes.items()):
        for driver in usage.csinode.counts if usage.node.expects_agent else ():
            figure = _agents_figure(usage, driver)
            if figure is None or usage.used(driver) <= figure or ruled.of(usage.node, driver) is not None:
                continue
            if (attached := load_of(fleet, usage, driver).attached) > figure:
                nodes[driver, attached].append(name)
    for (driver, attached), selected in sorted(nodes.items()):
        yield {"driver": driver, "nodes": selected, "limit": attached}


def _agents_figure(usage: NodeUsage, driver: str) -> int | None:
    """What the agent makes of the machine, where that is below the count and comes from no rule and no refusal."""
    if decision := usage.node.decisions.get(driver):
        figure = decision.limit if not decision.rules and decision.learned is None else None
    else:
        machine = usage.machine_for(driver)
        figure = machine.limit if machine else None
    count = usage.csinode.counts[driver]
    return figure if figure is not None and (count is None or figure < count) else None
