"""What proposed rules would do to the nodes of a cluster."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nodeagent.base import names
from nodeagent.base.objects import labels_of, name_of
from nodeagent.base.text import plural
from nodeagent.base.values import value
from nodeagent.findings import CsiRecord, Finding, RuleSet
from nodeagent.fleet.problems import idle_rules
from nodeagent.fleet.proposal import UNNAMED, Proposal
from nodeagent.kube.api import NODES, Api, in_namespace
from nodeagent.limits.answers import recorded_answer
from nodeagent.limits.decision import Decision, decide
from nodeagent.limits.inputs import KUBELET, Input, source_name
from nodeagent.limits.report import Report
from nodeagent.limits.report_format import readable_report
from nodeagent.rules.file import files_in
from nodeagent.rules.rule import NodeIdentity, settings_for


@value
class Change:
    node: str
    driver: str
    before: int | None
    after: int | None
    warnings: tuple[str, ...]


def preview(api: Api, namespace: str, proposals: Sequence[Proposal]) -> tuple[list[Change], list[str]]:
    """The limits that would change, and notes on how they were found."""
    replaced = {name: given for proposal in proposals for name, given in proposal.config_maps.items()}
    notes = [
        f"ConfigMap {name} is in the namespace {given}, and the agents read only {namespace}."
        for name, given in replaced.items()
        if given not in (None, namespace)
    ]
    live = api.items(in_namespace(namespace, "configmaps"), labelSelector=names.OVERRIDES_LABEL)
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

    changes: list[Change] = []
    identities, unknown = [], 0
    for node in api.items(NODES):
        report, labels = readable_report(node), labels_of(node)
        machine_type = report.machine_type if report else labels.get(names.INSTANCE_TYPE_LABEL, "")
        identities.append(NodeIdentity(name_of(node), labels, machine_type))
        if report:
            changes += _changes(name_of(node), report, _inputs_after(report, identities[-1], rule_sets, replaced))
        unknown += report is None
    for rule_set in rule_sets:
        notes += [
            f"{rule_set.key}, rule {position} matches no node." for position, _ in idle_rules(rule_set, identities)
        ]
    if unknown:
        notes.append(f"Left out: {plural(unknown, 'node')} with no report.")
    return changes, notes


def _inputs_after(
    report: Report, node: NodeIdentity, rule_sets: Sequence[RuleSet], replaced: Mapping[str, object]
) -> dict[str, Input]:
    kept = {
        source: rule_set
        for source, rule_set in report.inputs.items()
        if not any(setting.config_map in replaced for setting in rule_set.settings)
    }
    return kept | {
        source_name("override", rule_set.part): Input(
            (), settings_for(node, rule_set.config_map, rule_set.key, rule_set.rules)
        )
        for rule_set in rule_sets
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
    after = {decision.driver: decision for decision in decide({**inputs, KUBELET: Input(recorded)}, report.held)}
    for driver in sorted(before.keys() | after.keys()):
        old, new = (decisions.get(driver, Decision(driver, None)) for decisions in (before, after))
        if old.limit != new.limit:
            yield Change(node, driver, old.limit, new.limit, tuple(w for w in new.warnings if w not in old.warnings))
