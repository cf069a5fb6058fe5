"""What proposed rules would do to the nodes of a cluster."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from nodeagent.base import names
from nodeagent.base.objects import Json, labels_of, name_of
from nodeagent.base.text import plural
from nodeagent.base.values import value
from nodeagent.findings import CsiRecord, Finding, RuleSet
from nodeagent.fleet.node_index import NodeIndex
from nodeagent.fleet.proposal import UNNAMED, Proposal
from nodeagent.fleet.rule_problems import idle_rules
from nodeagent.limits.answers import recorded_answer
from nodeagent.limits.decision import Decision, decide
from nodeagent.limits.inputs import KUBELET, Input, part_of
from nodeagent.limits.report import Report
from nodeagent.limits.report_format import readable_report
from nodeagent.rules.file import files_in
from nodeagent.rules.rule import NodeIdentity, settings_of


@value
class Change:
    node: str
    driver: str
    before: int | None
    after: int | None
    warnings: tuple[str, ...]


def preview(
    proposals: Sequence[Proposal], namespace: str, live: Iterable[Json], nodes: Iterable[Json]
) -> tuple[list[Change], list[str]]:
    """The limits that would change, and notes on how they were found. `live` is today's override ConfigMaps."""
    replaced = {name: given for proposal in proposals for name, given in proposal.config_maps.items()}
    notes = [
        f"ConfigMap {name} is in the namespace {given}, and the agents read only {namespace}."
        for name, given in replaced.items()
        if given not in (None, namespace)
    ]
    homes = {key: name_of(config_map) for config_map in live for key in files_in(config_map)}
    rule_sets = []
    for rule_set in (rule_set for proposal in proposals for rule_set in proposal.rule_sets):
        if rule_set.config_map == UNNAMED:
            rule_set = replace(rule_set, config_map=homes.get(rule_set.key, UNNAMED))
            role = (
                f"replacing that key of ConfigMap {homes[rule_set.key]}" if rule_set.key in homes else "new, and last"
            )
            notes.append(f"{rule_set.key} is taken as {role}.")
        rule_sets.append(rule_set)

    reports, identities = {}, []
    for node in nodes:
        report, labels = readable_report(node), labels_of(node)
        machine_type = report.machine_type if report else labels.get(names.INSTANCE_TYPE_LABEL, "")
        identities.append(NodeIdentity(name_of(node), labels, machine_type))
        if report:
            reports[name_of(node)] = report
    index = NodeIndex(identities)
    proposed, parts = _inputs_by_node(rule_sets, index), {rule_set.part for rule_set in rule_sets}
    changes: list[Change] = []
    for name, report in reports.items():
        changes += _changes(name, report, _inputs_kept(report, parts, replaced) | proposed[name])

    for rule_set in rule_sets:
        notes += [f"{rule_set.key}, rule {position} matches no node." for position, _ in idle_rules(rule_set, index)]
    if unknown := len(identities) - len(reports):
        notes.append(f"Left out: {plural(unknown, 'node')} with no report.")
    return changes, notes


def _inputs_by_node(rule_sets: Sequence[RuleSet], nodes: NodeIndex) -> Mapping[str, dict[str, Input]]:
    inputs: dict[str, dict[str, Input]] = defaultdict(dict)
    for rule_set in rule_sets:
        matching = defaultdict(list)
        for position, rule in enumerate(rule_set.rules, start=1):
            for node in nodes.matching(rule):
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
    """An older release's report has the kubelet's recorded answers only as opinions."""
    for decision in report.drivers:
        amounts = (
            opinion.steps[0].amount for opinion in decision.opinions if opinion.source == KUBELET and opinion.steps
        )
        if finding := recorded_answer(decision.driver, CsiRecord(next(amounts, None)), None):
            yield finding


def _changes(node: str, report: Report, inputs: Mapping[str, Input]) -> Iterator[Change]:
    recorded = report.recorded or tuple(_recorded_opinions(report))
    before = {decision.driver: decision for decision in report.drivers}
    after = {
        decision.driver: decision
        for decision in decide({**inputs, KUBELET: Input(recorded)}, report.held, report.ceilings)
    }
    for driver in sorted(before.keys() | after.keys()):
        old, new = (decisions.get(driver, Decision(driver, None)) for decisions in (before, after))
        if old.limit != new.limit:
            yield Change(node, driver, old.limit, new.limit, tuple(w for w in new.warnings if w not in old.warnings))
