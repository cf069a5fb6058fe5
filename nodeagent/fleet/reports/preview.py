"""What proposed rules would do to the nodes of a cluster."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nodeagent.base import names
from nodeagent.base.objects import Json, labels_of, name_of
from nodeagent.base.text import plural, some_of
from nodeagent.findings import CsiRecord, Finding, RuleSet
from nodeagent.fleet.model.node_index import NodeIndex
from nodeagent.fleet.model.nodes import read_node
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.rules import idle_rules, limit_warnings, misspellings
from nodeagent.fleet.reports.parts import Item
from nodeagent.fleet.reports.proposal import UNNAMED, Proposal
from nodeagent.limits.answers import recorded_answer
from nodeagent.limits.decision import Decision, decide
from nodeagent.limits.inputs import KUBELET, Input, part_of
from nodeagent.limits.report import Report
from nodeagent.limits.report_format import readable_report
from nodeagent.rules.file import files_in
from nodeagent.rules.refusals import well_known_drivers
from nodeagent.rules.rule import settings_of

USUAL_SLOTS = 15  # Of common machines on GCE, Azure and most smaller clouds.


class Change(Item):
    node: str
    driver: str
    before: int | None
    after: int | None
    warnings: tuple[str, ...]
    used: int = 0


@dataclass(frozen=True)
class Preview:
    changes: list[Change]
    notes: list[str]  # How they were found.
    warnings: list[str]  # Of the files. A change has its own.
    unchecked: list[str]  # The nodes whose limits may change too, for all that is known.


def offline_warnings(proposals: Iterable[Proposal]) -> Iterator[str]:
    """What is doubtful on any cluster."""
    for rule_set in (rule_set for proposal in proposals for rule_set in proposal.rule_sets):
        yield from misspellings(rule_set, well_known_drivers())
        for position, rule in enumerate(rule_set.rules, start=1):
            if (rule.reserve or 0) >= USUAL_SLOTS and rule.limit is None and not rule.has_selector:
                yield f"{rule_set.key}, rule {position} reserves {rule.reserve} on every node, and many have no more"


def preview(proposals: Sequence[Proposal], namespace: str, fleet: Fleet, nodes: Iterable[Json]) -> Preview:
    """The limits that would change. `nodes` are needed whole, for the inputs in their reports."""
    replaced = {name: given for proposal in proposals for name, given in proposal.config_maps.items()}
    notes = [f"Not read: {what}: {cause}" for what, cause in fleet.snapshot.unread.items()]
    warnings = [
        f"ConfigMap {name} is in the namespace {given}, and the agents read only {namespace}."
        for name, given in replaced.items()
        if given not in (None, namespace)
    ]
    live = (each for each in fleet.snapshot.config_maps if names.OVERRIDES_LABEL in labels_of(each))
    homes = {key: name_of(config_map) for config_map in live for key in files_in(config_map)}
    rule_sets = []
    for rule_set in (rule_set for proposal in proposals for rule_set in proposal.rule_sets):
        if rule_set.config_map == UNNAMED:
            rule_set = replace(rule_set, config_map=homes.get(rule_set.key, UNNAMED))
            if rule_set.key in homes:
                notes.append(f"{rule_set.key} is taken to replace that key of ConfigMap {homes[rule_set.key]}.")
            else:
                notes.append(f"{rule_set.key} is taken to add to the present rules, and to come last.")
        rule_sets.append(rule_set)

    proposed, parts = _inputs_by_node(rule_sets, fleet.index), {rule_set.part for rule_set in rule_sets}
    changes: list[Change] = []
    unchecked = []
    for node in nodes:
        usage, report = fleet.nodes.get(name_of(node)), readable_report(node)
        if usage and report:
            changes += _changes(usage, report, _inputs_kept(report, parts, replaced) | proposed[usage.node.name])
        elif read_node(node).expects_agent:
            unchecked.append(name_of(node))

    for rule_set in rule_sets:
        warnings += misspellings(rule_set, fleet.drivers)
        idle = idle_rules(rule_set, fleet.index)
        warnings += (f"{rule_set.key}, rule {position} matches no node." for position, _ in idle)
    if unchecked:
        warnings += (warning for warning in offline_warnings(proposals) if warning not in warnings)
        warnings.append(
            f"{plural(len(unchecked), 'node')} could not be checked, for want of an agent's readable report: "
            f"{some_of(unchecked)}."
        )
    return Preview(changes, notes, warnings, unchecked)


def _inputs_by_node(rule_sets: Sequence[RuleSet], nodes: NodeIndex) -> Mapping[str, dict[str, Input]]:
    inputs: dict[str, dict[str, Input]] = defaultdict(dict)
    for rule_set in rule_sets:
        matching = defaultdict(list)
        for position, rule in enumerate(rule_set.rules, start=1):
            for node in filter(rule.has_reached, nodes.matching(rule)):
                matching[node.name].append((position, rule))
        for name, rules in matching.items():
            inputs[name][rule_set.part] = Input(settings=settings_of(rule_set.config_map, rule_set.key, rules))
    return inputs


def _inputs_kept(report: Report, proposed_parts: Container[str], replaced: Container[str]) -> dict[str, Input]:
    return {
        source: good
        for source, good in report.inputs.items()
        if part_of(source) not in proposed_parts
        if not any(setting.config_map in replaced for setting in good.settings)
    }


def _recorded_opinions(report: Report) -> Iterator[Finding]:
    """The answers that the kubelet recorded, as findings. An older release's report has them only as opinions."""
    for decision in report.drivers:
        amounts = (
            opinion.steps[0].amount for opinion in decision.opinions if opinion.source == KUBELET and opinion.steps
        )
        if finding := recorded_answer(decision.driver, CsiRecord(next(amounts, None)), None):
            yield finding


def _changes(usage: NodeUsage, report: Report, inputs: Mapping[str, Input]) -> Iterator[Change]:
    recorded = report.recorded or tuple(_recorded_opinions(report))
    before = {decision.driver: decision for decision in report.drivers}
    after = {
        decision.driver: decision
        for decision in decide({**inputs, KUBELET: Input(recorded)}, report.held, report.ceilings, report.uncounted)
    }
    for driver in sorted(before.keys() | after.keys()):
        old, new = (decisions.get(driver, Decision(driver, None)) for decisions in (before, after))
        if old.limit != new.limit:
            used = usage.used(driver)
            warnings = _warnings(old, new, used) if driver in usage.drivers else ()
            yield Change(usage.node.name, driver, old.limit, new.limit, warnings, used)


def _warnings(old: Decision, new: Decision, used: int) -> tuple[str, ...]:
    doubts = [message for _, message in limit_warnings(new, used)]
    return tuple(dict.fromkeys([*doubts, *(warning for warning in new.warnings if warning not in old.warnings)]))
