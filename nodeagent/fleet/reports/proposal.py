"""The rules in a file that `validate` is given: bare rules, or Kubernetes manifests with ConfigMaps among them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from nodeagent.base import names
from nodeagent.base.text import plural
from nodeagent.base.yamltext import MAX_CHARACTERS, Located, TextError, read_documents
from nodeagent.findings import RuleSet
from nodeagent.fleet.problems.rules import LACKS_LABEL
from nodeagent.rules.datafile import FileError
from nodeagent.rules.file import files_in, looks_like_rules, parse_rules
from nodeagent.rules.refusals import parse_refusals
from nodeagent.rules.signature import parse_signature

MAX_FILE_BYTES = MAX_CHARACTERS
UNNAMED = "~"  # Stands for the ConfigMap of bare rules. It sorts after every real name.
_OF_CHART_VALUES = {"overrides", "agent", "controller", "image"}
_OTHER_FORMATS = {names.REFUSALS_LABEL: parse_refusals, names.SIGNATURES_LABEL: parse_signature}


@dataclass
class Proposal:
    rule_sets: list[RuleSet] = field(default_factory=list)
    config_maps: dict[str, str | None] = field(default_factory=dict)  # Those that it replaces, with their namespaces.
    other_content: str = ""  # What a valid file of another format holds.
    has_other_config_maps: bool = False
    errors: list[TextError] = field(default_factory=list)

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
            raise TextError(document.line, "bare rules cannot stand among manifests; put them in a ConfigMap")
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
