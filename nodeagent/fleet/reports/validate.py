"""What `validate` shows: the rules in some files, and what they would do to the nodes of a cluster."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence

import msgspec
from msgspec import to_builtins

from nodeagent.base import names
from nodeagent.base.gaps import NEEDED_FOR_USE
from nodeagent.base.objects import Json, labels_of, name_of
from nodeagent.base.records import Record
from nodeagent.base.text import plural, some_of
from nodeagent.base.yamltext import MAX_CHARACTERS, Located, TextError, read_documents
from nodeagent.findings import CsiRecord, Finding, RuleSet
from nodeagent.fleet.model.nodes import read_node
from nodeagent.fleet.model.selectors import NodeIndex
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.rules import LACKS_LABEL, idle_rules, limit_warnings, misspellings
from nodeagent.limits.answers import recorded_answer
from nodeagent.limits.decision import Decision, decide
from nodeagent.limits.inputs import KUBELET, Input, part_of
from nodeagent.limits.report import Report
from nodeagent.limits.report_format import readable_report
from nodeagent.rules.attach_errors import parse_refusals, well_known_drivers
from nodeagent.rules.datafile import FileError
from nodeagent.rules.rule import files_in, looks_like_rules, parse_rules, settings_of
from nodeagent.rules.signature import parse_signature

MAX_FILE_BYTES = MAX_CHARACTERS
UNNAMED = "~"  # Stands for the ConfigMap of bare rules. It sorts after every real name.
_OF_CHART_VALUES = {"overrides", "agent", "controller", "image"}
_OTHER_FORMATS = {names.REFUSALS_LABEL: parse_refusals, names.SIGNATURES_LABEL: parse_signature}

USUAL_SLOTS = 15  # The slots of common machines on GCE, Azure and most smaller clouds.


class Proposal(msgspec.Struct):
    rule_sets: list[RuleSet] = []
    config_maps: dict[str, str | None] = {}  # The ConfigMaps that it replaces, with their namespaces.
    other_content: str = ""  # What a valid file of another format holds.
    has_other_config_maps: bool = False
    errors: list[TextError] = []

    @property
    def rule_count(self) -> int:
        return sum(len(rule_set.rules) for rule_set in self.rule_sets)


def read_proposal(text: bytes, key: str) -> Proposal:
    """Reads one file. `key` is what bare rules would be called in a ConfigMap."""
    proposal = Proposal()
    try:
        if len(text) > MAX_FILE_BYTES:
            raise TextError(1, f"larger than {MAX_FILE_BYTES // 2**20} MiB")
        documents = read_documents(text)
        if any(map(_is_chart_values, documents)):
            raise TextError(1, "these are the chart's values. Pipe `helm template` into `volume-limits validate -`")
        if any("refusals" in document.children for document in documents):
            proposal.other_content = f"refusals of {plural(len(parse_refusals(text).refusals), 'driver')}"
            return proposal
        if any({"disks", "dmi", "platform"} & document.children.keys() for document in documents):
            proposal.other_content = f"the signature of {parse_signature(text).platform}"
            return proposal
        if not any("kind" in document.children for document in documents):
            proposal.rule_sets.append(RuleSet(UNNAMED, key, parse_rules(text)))
            return proposal
        for config_map in _config_maps(documents):
            _read_config_map(config_map, proposal)
        is_of_no_use = not (proposal.config_maps or proposal.has_other_config_maps or proposal.errors)
        if len(documents) == 1 and is_of_no_use:  # A whole chart may have none.
            raise TextError(1, f"no ConfigMap here has the label {names.OVERRIDES_LABEL}")
    except TextError as error:
        proposal.errors.append(error)
    except FileError as invalid:
        proposal.errors += invalid.errors
    return proposal


def _is_chart_values(document: Located) -> bool:
    """A manifest may have such a field too, as OpenShift's ImageStreamTag has `image`."""
    return "kind" not in document.children and bool(document.children.keys() & _OF_CHART_VALUES)


def _child(item: Located, *path: str) -> Located:
    for name in path:
        item = item.children.get(name) or Located(None, item.line, {})
    return item


def _config_maps(documents: list[Located]) -> Iterator[Located]:
    for document in documents:
        if _child(document, "kind").data == "ConfigMap":
            yield document
        elif "rules" in document.children and "kind" not in document.children:
            raise TextError(document.line, "rules cannot be mixed with manifests; put the rules in a ConfigMap")
        yield from _config_maps(list(_child(document, "items").children.values()))


def _read_config_map(config_map: Located, proposal: Proposal) -> None:
    name = str(_child(config_map, "metadata", "name").data or UNNAMED)[:253]
    files = list(_files(config_map))
    labels = _child(config_map, "metadata", "labels").children
    parse_other = next((parse for label, parse in _OTHER_FORMATS.items() if label in labels), None)
    if parse_other:
        proposal.has_other_config_maps = True
    elif names.OVERRIDES_LABEL in labels:
        proposal.config_maps[name] = _child(config_map, "metadata", "namespace").data
    elif any(looks_like_rules(text) for _, _, text in files):
        proposal.errors.append(TextError(config_map.line_of(("metadata", "labels")), f"ConfigMap {name} {LACKS_LABEL}"))
    else:
        return
    for key, place, text in files:
        try:
            if parse_other:
                parse_other(text)
            else:
                proposal.rule_sets.append(RuleSet(name, key, parse_rules(text)))
        except FileError as invalid:
            for error in invalid.errors:
                line = place.line + error.line if place.is_block else place.line
                proposal.errors.append(TextError(line, f"ConfigMap {name}, key {key}: {error.message}"))


def _files(config_map: Located) -> Iterator[tuple[str, Located, bytes]]:
    for section in ("data", "binaryData"):
        content = _child(config_map, section)
        if not isinstance(content.data, dict | None):
            raise TextError(content.line, f"field {section!r} must be a mapping from keys to text")
        for key, place in content.children.items():
            if not isinstance(place.data, str | None):
                raise TextError(place.line, f"field '{section}.{key}' must be text; put | after the colon")
            try:
                yield str(key), place, files_in({section: {key: place.data}})[str(key)]
            except ValueError:
                raise TextError(place.line, f"field '{section}.{key}' is not base64") from None


class Change(Record):
    node: str
    driver: str
    before: int | None
    after: int | None
    warnings: tuple[str, ...]
    used: int = 0


class Preview(Record):
    changes: list[Change]
    notes: list[str]  # How they were found.
    warnings: list[str]  # About the files. A change has its own.
    unchecked: list[str]  # The nodes whose limits may change too, for all that is known.


def offline_warnings(proposals: Iterable[Proposal]) -> Iterator[str]:
    """What is doubtful on any cluster."""
    for rule_set in (rule_set for proposal in proposals for rule_set in proposal.rule_sets):
        yield from _misspelt(rule_set, well_known_drivers())
        for position, rule in enumerate(rule_set.rules, start=1):
            if (rule.reserve or 0) >= USUAL_SLOTS and rule.limit is None and not rule.has_selector:
                yield (
                    f"Rule {position} in {rule_set.key} reserves {rule.reserve} slots on every node, which leaves none "
                    "on many machine types."
                )


def _misspelt(rule_set: RuleSet, drivers: Collection[str]) -> Iterator[str]:
    for written, meant in misspellings(rule_set, drivers):
        yield f"A rule in {rule_set.key} names the CSI driver {written}. Did you mean {meant}?"


def preview(proposals: Sequence[Proposal], namespace: str, fleet: Fleet, nodes: Iterable[Json]) -> Preview:
    """The limits that would change. `nodes` are needed whole, for the inputs in their reports."""
    replaced = {name: given for proposal in proposals for name, given in proposal.config_maps.items()}
    notes = [f"Not read: {gap.subject}: {gap.cause}" for gap in fleet.snapshot.gaps_in(*NEEDED_FOR_USE)]
    warnings = [
        f"ConfigMap {name} is in the namespace {given}, and the agents read only {namespace}."
        for name, given in replaced.items()
        if given not in (None, namespace)
    ]
    live = (config_map for config_map in fleet.snapshot.config_maps if names.OVERRIDES_LABEL in labels_of(config_map))
    homes = {key: name_of(config_map) for config_map in live for key in files_in(config_map)}
    rule_sets = []
    for rule_set in (rule_set for proposal in proposals for rule_set in proposal.rule_sets):
        if rule_set.config_map == UNNAMED:
            rule_set = RuleSet(homes.get(rule_set.key, UNNAMED), rule_set.key, rule_set.rules)
            if rule_set.key in homes:
                notes.append(f"Assuming that {rule_set.key} replaces the same key in ConfigMap {homes[rule_set.key]}.")
            else:
                notes.append(f"Assuming that {rule_set.key} is added after the present rules.")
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
        warnings += _misspelt(rule_set, fleet.drivers)
        idle = idle_rules(rule_set, fleet.index)
        warnings += (f"Rule {position} in {rule_set.key} matches no node." for position, _ in idle)
    if unchecked:
        warnings += (warning for warning in offline_warnings(proposals) if warning not in warnings)
        warnings.append(
            f"{plural(len(unchecked), 'node')} could not be checked, because no agent has left a readable report: "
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
        for decision in decide(
            {**inputs, KUBELET: Input(recorded)}, report.held, report.learned_limits, report.uncounted
        )
    }
    for driver in sorted(before.keys() | after.keys()):
        old, new = (decisions.get(driver, Decision(driver, None)) for decisions in (before, after))
        if old.limit != new.limit:
            used = usage.used(driver)
            warnings = _warnings(old, new, used) if driver in usage.drivers else ()
            yield Change(usage.node.name, driver, old.limit, new.limit, warnings, used)


def _warnings(old: Decision, new: Decision, used: int) -> tuple[str, ...]:
    # The decision has its own warning of a rule that raises the limit.
    doubts = [doubt for kind, doubt in limit_warnings(new, used) if kind is not Kind.RULE_ABOVE_DISCOVERED]
    return (*doubts, *(warning for warning in new.warnings if warning not in old.warnings))


class Validation(Record):
    files: Mapping[str, Proposal]  # By name.
    preview: Preview | None = None  # With --against-cluster.

    @property
    def errors(self) -> list[tuple[str, TextError]]:
        return [(name, error) for name, proposal in self.files.items() for error in proposal.errors]

    @property
    def warnings(self) -> list[str]:
        """Each warning once, however many nodes it concerns."""
        if self.preview is None:
            return list(offline_warnings(self.files.values()))
        nodes = defaultdict(list)
        for change in self.preview.changes:
            for warning in change.warnings:
                nodes[change.driver, warning].append(change.node)
        of_nodes = (f"For {driver} on {some_of(names)}, {warning}." for (driver, warning), names in nodes.items())
        return [*self.preview.warnings, *of_nodes]

    def document(self) -> Json:
        document = {
            "valid": not self.errors,
            "rules": sum(proposal.rule_count for proposal in self.files.values()),
            "errors": [{"file": name, "line": error.line, "message": error.message} for name, error in self.errors],
            "warnings": self.warnings,
        }
        if preview := self.preview:
            document["changes"] = to_builtins(preview.changes)
            document["notes"] = preview.notes + preview.warnings
            document["unchecked"] = preview.unchecked
        return document
