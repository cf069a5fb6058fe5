"""Override rules: their fields, the nodes that they select, and the files that hold them."""

import base64
import functools
import hashlib
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, Literal, get_args

from nodeagent.base.names import check_driver_name
from nodeagent.base.objects import Json
from nodeagent.base.quantities import MAX_COUNT, quantity
from nodeagent.base.records import Record
from nodeagent.base.yamltext import Located, TextError
from nodeagent.rules.datafile import (
    DriverName,
    FieldError,
    FieldPath,
    FileError,
    Strict,
    as_list,
    as_text,
    describe_field,
    documents_in,
    must,
    parse_document,
    whole_number,
)

NAME_FIELD = "metadata.name"
LABEL_WORD = r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?"

MAX_BYTES = 512 * 1024
MAX_RULES = 2000
MAX_DRIVERS = 50  # Each takes room in the report of every node.
MAX_CAPACITY = 2**63 - 1

SettingField = Literal["limit", "reserve", "source", "reserveInterfaces", "capacity", "slots"]
SETTING_FIELDS = get_args(SettingField)
# What a setting of each field may hold.
_WORDS = {"source": ("lowest", "host", "csi"), "reserveInterfaces": ("max",)}
_MAXIMA = dict.fromkeys(("limit", "reserve", "reserveInterfaces", "slots"), MAX_COUNT) | {"capacity": MAX_CAPACITY}


class NodeIdentity(Record):
    """All that a rule can select on."""

    name: str
    labels: Mapping[str, str]
    instance_type: str


class Expression(Record):
    """One requirement of a label selector or a node selector."""

    key: str  # A label, or NAME_FIELD.
    operator: str
    values: tuple[str, ...]

    def holds_for(self, name: str, labels: Mapping[str, str]) -> bool:
        return self.accepts(name if self.key == NAME_FIELD else labels.get(self.key))

    def accepts(self, label: str | None) -> bool:
        if self.operator in ("In", "NotIn"):
            return (label in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (label is not None) == (self.operator == "Exists")
        try:
            difference = int(label or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


def check_label_key(given: str) -> str:
    if not re.fullmatch(rf"([-.a-z0-9]{{1,253}}/)?{LABEL_WORD}", given):
        raise ValueError(f"{given[:80]!r} is not a valid label name, so no node has it")
    return given


def _label_value(given: object) -> str:
    label = "" if given is None else as_text(given)
    if label and not re.fullmatch(LABEL_WORD, label):
        raise ValueError(f"{label[:80]!r} is not a valid label value, so no node has it")
    return label


def _as_selector(given: object) -> object:
    """Lets a plain map of labels stand for `matchLabels`."""
    if isinstance(given, dict) and all(
        name not in ("matchLabels", "matchExpressions") and not isinstance(label, dict | list)
        for name, label in given.items()
    ):
        return {"matchLabels": given}
    return given


def _interfaces(given: object) -> int | str:
    try:
        return "max" if given == "max" else whole_number(1)(given)
    except ValueError:
        raise must('be a whole number from 1 up, or "max"', given) from None


def _capacity(given: object) -> int:
    if isinstance(given, dict | list):
        raise ValueError("must be a single quantity, such as 10Ti or 500G")
    shown = repr(str(given)[:80])
    try:
        amount = quantity(given)
    except (ValueError, ArithmeticError):
        raise ValueError(f"{shown} is not a quantity such as 10Ti or 500G") from None
    if not 1 <= amount < 2**63:
        raise ValueError(f"{shown} must be at least one byte and less than 8Ei")
    return int(amount)


def _share(given: object) -> float:
    """Reads a percentage as a fraction. A bare number is rejected, since 25 may mean nodes and 0.5 a half."""
    typed = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]+)?) ?%", given) if isinstance(given, str) else None
    if typed is None or float(typed[1]) > 100:
        raise ValueError("must be a percentage from 0% to 100%, such as 25%")
    return float(typed[1]) / 100


LabelKey = Annotated[str, as_text, check_label_key]
LabelValue = Annotated[str, _label_value]
Globs = Annotated[list[str], as_list]


class Requirement(Strict):
    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: Annotated[list[LabelValue], as_list] = []

    def __post_init__(self) -> None:
        needs_values = self.operator in ("In", "NotIn")
        if needs_values != bool(self.values):
            raise FieldError("values", f"{self.operator} takes {'at least one value' if needs_values else 'no values'}")

    def holds_for(self, labels: Mapping[str, str]) -> bool:
        return Expression(self.key, self.operator, tuple(self.values)).accepts(labels.get(self.key))


class Selector(Strict):
    match_labels: dict[LabelKey, LabelValue] = {}
    match_expressions: list[Requirement] = []

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.holds_for(labels) for requirement in self.match_expressions
        )


class Rule(Strict):
    """One override rule. docs/tasks/set-a-limit.md explains the fields."""

    empty_values: ClassVar[tuple[object, ...]] = (None, [])

    driver: DriverName
    node_selector: Annotated[Selector, _as_selector] | None = None
    instance_types: Globs | None = None
    nodes: Globs | None = None
    rollout: Annotated[float, _share] = 1
    limit: Annotated[int, whole_number(0)] | None = None
    reserve: Annotated[int, whole_number(0)] | None = None
    source: Literal["lowest", "host", "csi"] | None = None
    reserve_interfaces: Annotated[int | str, _interfaces] | None = None
    capacity: Annotated[int, _capacity] | None = None
    slots: Annotated[int, whole_number(2)] | None = None  # The root disk takes the first.

    def __post_init__(self) -> None:
        if not self.settings:
            raise ValueError(f"sets nothing; give one of {', '.join(SETTING_FIELDS)}")
        for field, value in self.settings.items():  # A driver may make a rule that no file holds.
            _check_setting(self.driver, field, value)
        if self.limit == 0 and not self.has_selector:
            raise FieldError("limit", "0 needs a selector, or no node in the cluster could take a volume")

    @property
    def settings(self) -> dict[SettingField, int | str]:
        """The values that the rule sets, by field."""
        values = (self.limit, self.reserve, self.source, self.reserve_interfaces, self.capacity, self.slots)
        return {field: value for field, value in zip(SETTING_FIELDS, values, strict=True) if value is not None}

    @property
    def has_selector(self) -> bool:
        return bool(self.nodes or self.instance_types) or self.node_selector not in (None, Selector())

    def matches(self, node: NodeIdentity) -> bool:
        return self.selects(node) and self.has_reached(node)

    def has_reached(self, node: NodeIdentity) -> bool:
        return self.rollout == 1 or _place_in_rollouts(node.name) < self.rollout

    def selects(self, node: NodeIdentity) -> bool:
        return (
            (self.node_selector is None or self.node_selector.matches(node.labels))
            and _matches_any(node.instance_type, self.instance_types)
            and _matches_any(node.name, self.nodes)
        )


def _matches_any(text: str, globs: list[str] | None) -> bool:
    return globs is None or any(fnmatchcase(text, glob) for glob in globs)


def _place_in_rollouts(node_name: str) -> float:
    """The node's place in every rollout, from 0 up to 1.

    It must never change, or an upgrade would move every rollout to other nodes.
    """
    return int.from_bytes(hashlib.sha256(node_name.encode()).digest()[:4]) / 2**32


class Setting(Record):
    """One field of one rule that matches this node.

    Settings that differ only in `position` are equal: inserting a rule above must not cause a write on every node.
    """

    driver: str
    field: SettingField
    value: int | str
    config_map: str
    key: str
    position: int

    def __post_init__(self) -> None:
        _check_setting(self.driver, self.field, self.value)  # It may come from a report, which anyone may have edited.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Setting) and self._compared == other._compared

    def __ne__(self, other: object) -> bool:  # A Struct's own would compare every field.
        return not self == other

    def __hash__(self) -> int:
        return hash(self._compared)

    @property
    def _compared(self) -> tuple[object, ...]:
        return self.driver, self.field, self.value, self.config_map, self.key

    @property
    def place(self) -> str:
        return f"ConfigMap {self.config_map}, key {self.key}, rule {self.position}"


def _check_setting(driver: str, field: str, value: object) -> None:
    check_driver_name(driver)
    is_valid_number = isinstance(value, int) and field in _MAXIMA and 0 <= value <= _MAXIMA[field]
    if not is_valid_number and value not in _WORDS.get(field, ()):
        raise ValueError(f"a rule's {field} cannot be {value!r}")


def settings_for(node: NodeIdentity, config_map: str, key: str, rules: Iterable[Rule]) -> tuple[Setting, ...]:
    """What one key's rules set on the node."""
    matching = ((position, rule) for position, rule in enumerate(rules, start=1) if rule.matches(node))
    return settings_of(config_map, key, matching)


def settings_of(config_map: str, key: str, matching: Iterable[tuple[int, Rule]]) -> tuple[Setting, ...]:
    """The last setting of each CSI driver and field in the matching rules. Each rule comes with its position."""
    latest = {
        (rule.driver, field): (value, position) for position, rule in matching for field, value in rule.settings.items()
    }
    return tuple(
        Setting(driver, field, value, config_map, key, position)
        for (driver, field), (value, position) in sorted(latest.items())
    )


class _Document(Strict):
    rules: list[Rule] | None = None


def files_in(config_map: Json) -> dict[str, bytes]:
    """Every key of a ConfigMap. kubectl puts a file that is not UTF-8 under `binaryData`."""
    texts = {key: (text or "").encode() for key, text in (config_map.get("data") or {}).items()}
    return texts | {key: base64.b64decode(data or "") for key, data in (config_map.get("binaryData") or {}).items()}


def looks_like_rules(text: bytes) -> bool:
    """Whether the text looks like override rules, even broken rules."""
    return all(re.search(rb"\b%b[\"']?\s*:" % word, text) for word in (b"rules", b"driver"))


def parse_rules(text: bytes) -> list[Rule]:
    """All the rules in the text, or FileError: half a file never applies."""
    if len(text) > MAX_BYTES:
        raise FileError([TextError(1, f"larger than {MAX_BYTES // 1024} KiB; split it over several keys")])
    documents = documents_in(text)
    if sum(map(_rule_count, documents)) > MAX_RULES:
        raise FileError([TextError(1, f"more than {MAX_RULES} rules; split them over several keys")])

    rules: list[Rule] = []
    errors: list[TextError] = []
    rules_before = 0
    for document in documents:
        try:
            rules += _rules_in(document, rules_before)
        except FileError as invalid:
            errors += invalid.errors
        rules_before += _rule_count(document)
    if len({rule.driver for rule in rules}) > MAX_DRIVERS:
        errors.append(TextError(1, f"names more than {MAX_DRIVERS} different drivers"))
    if errors:
        raise FileError(list({str(error): error for error in errors}.values()))
    return rules


def _rule_count(document: Located) -> int:
    return len(document.children["rules"].children) if "rules" in document.children else 0


def _rules_in(document: Located, rules_before: int) -> list[Rule]:
    if not isinstance(document.data, dict):
        raise FileError([TextError(document.line, "expected `rules:` at the top, with the list of rules under it")])
    return parse_document(document, _Document, functools.partial(_describe_place, rules_before)).rules or []


def _describe_place(rules_before: int, path: FieldPath) -> str:
    """Names the rule and the field at a path. Rules are numbered through all the documents of a file."""
    if len(path) < 2 or not isinstance(path[1], int):
        return describe_field(path)
    rule = f"rule {rules_before + path[1] + 1}"
    return f"{rule}, {describe_field(path[2:])}" if path[2:] else rule
