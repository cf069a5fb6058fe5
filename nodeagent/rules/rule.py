"""Override rules: their fields, the nodes that they select, and the files that hold them."""

import base64
import dataclasses
import hashlib
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from nodeagent.base.objects import Json
from nodeagent.base.quantities import MAX_COUNT, Bytes, Count, DriverName, quantity
from nodeagent.base.records import Record
from nodeagent.base.values import value
from nodeagent.base.yamltext import Located, TextError, read_documents
from nodeagent.rules.datafile import FieldError, FileError, Strict, as_list, field_text, path_and_message, with_input

NAME_FIELD = "metadata.name"

SETTING_FIELDS = ("limit", "reserve", "source", "reserve_interfaces", "capacity", "slots")
_WORDS_OF_FIELDS = {"source": ("lowest", "host", "csi"), "reserveInterfaces": ("max",)}
LABEL_WORD = r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?"

MAX_BYTES = 512 * 1024
MAX_RULES = 2000
MAX_DRIVERS = 50  # Each takes room in the report of every node.


class Expression(Record):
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


def _label_value(given: Any) -> Any:
    if given and isinstance(given, str) and not re.fullmatch(LABEL_WORD, given):
        raise ValueError(f"{given[:80]!r} is not a valid label value, so no node has it")
    return "" if given is None else given


def _capacity(given: Any) -> int:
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


def _share(given: Any) -> float:
    """Reads a percentage as a fraction. A bare number is rejected, since 25 may mean nodes and 0.5 a half."""
    typed = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]+)?) ?%", given) if isinstance(given, str) else None
    if typed is None or float(typed[1]) > 100:
        raise ValueError("must be a percentage from 0% to 100%, such as 25%")
    return float(typed[1]) / 100


def _place_in_rollouts(node_name: str) -> float:
    """The node's place in every rollout, from 0 up to 1.

    It must never change, or an upgrade would move every rollout to other nodes.
    """
    return int.from_bytes(hashlib.sha256(node_name.encode()).digest()[:4]) / 2**32


LabelKey = Annotated[str, AfterValidator(check_label_key)]
LabelValue = Annotated[str, BeforeValidator(_label_value)]
Globs = Annotated[list[str], BeforeValidator(as_list)]


class Requirement(Strict):
    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: Annotated[list[LabelValue], BeforeValidator(as_list)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        needs_values = self.operator in ("In", "NotIn")
        if needs_values != bool(self.values):
            raise FieldError("values", f"{self.operator} takes {'at least one value' if needs_values else 'no values'}")
        return self

    def holds_for(self, labels: Mapping[str, str]) -> bool:
        return Expression(self.key, self.operator, tuple(self.values)).accepts(labels.get(self.key))


class Selector(Strict):
    match_labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    match_expressions: list[Requirement] = Field(default_factory=list)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.holds_for(labels) for requirement in self.match_expressions
        )


@dataclasses.dataclass(frozen=True)
class NodeIdentity:
    """All that a rule can select on."""

    name: str
    labels: Mapping[str, str]
    instance_type: str


class Rule(Strict):
    driver: DriverName
    node_selector: Selector | None = None
    instance_types: Globs | None = None
    nodes: Globs | None = None
    rollout: Annotated[float, BeforeValidator(_share)] = 1
    limit: Count | None = None
    reserve: Count | None = None
    source: Literal["lowest", "host", "csi"] | None = None
    reserve_interfaces: Annotated[int, Field(ge=1, le=MAX_COUNT)] | Literal["max"] | None = None
    capacity: Annotated[Bytes, BeforeValidator(_capacity)] | None = None
    slots: Annotated[int, Field(ge=2, le=MAX_COUNT)] | None = None  # The root disk takes the first.

    @field_validator("node_selector", "instance_types", "nodes", *SETTING_FIELDS, mode="before")
    @classmethod
    def _reject_empty(cls, given: Any) -> Any:
        # Read as "not given", an empty list of nodes would select the whole fleet.
        if given is None or given == []:
            raise ValueError("is empty; give it a value or remove it")
        return given

    @field_validator("node_selector", mode="before")
    @classmethod
    def _accept_plain_map(cls, given: Any) -> Any:
        if isinstance(given, dict) and all(
            name not in ("matchLabels", "matchExpressions") and not isinstance(label, dict | list)
            for name, label in given.items()
        ):
            return {"matchLabels": given}
        return given

    @model_validator(mode="after")
    def _check_effect(self) -> Self:
        if all(getattr(self, name) is None for name in SETTING_FIELDS):
            raise ValueError(f"sets nothing; give one of {', '.join(map(to_camel, SETTING_FIELDS))}")
        if self.limit == 0 and not self.has_selector:
            raise FieldError("limit", "0 needs a selector, or no node in the cluster could take a volume")
        return self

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


@value
class Setting:
    """One field of one rule that matches this node."""

    driver: DriverName
    field: Literal["limit", "reserve", "source", "reserveInterfaces", "capacity", "slots"]
    value: Bytes | Literal["lowest", "host", "csi", "max"]
    config_map: str
    key: str
    # Not compared: inserting a rule above this one must not cause a write on every node.
    position: int = dataclasses.field(compare=False)

    def __post_init__(self) -> None:
        """Checks that the value suits the field.

        A stored setting comes from the report, which anyone may have edited.
        """
        if isinstance(self.value, str):
            is_valid = self.value in _WORDS_OF_FIELDS.get(self.field, ())
        else:
            is_valid = self.field == "capacity" or (self.field != "source" and self.value <= MAX_COUNT)
        if not is_valid:
            raise ValueError(f"a rule's {self.field} cannot be {self.value!r}")

    @property
    def place(self) -> str:
        return f"ConfigMap {self.config_map}, key {self.key}, rule {self.position}"


def settings_for(node: NodeIdentity, config_map: str, key: str, rules: Iterable[Rule]) -> tuple[Setting, ...]:
    """What one key's rules set on the node."""
    matching = ((position, rule) for position, rule in enumerate(rules, start=1) if rule.matches(node))
    return settings_of(config_map, key, matching)


def settings_of(config_map: str, key: str, matching: Iterable[tuple[int, Rule]]) -> tuple[Setting, ...]:
    """The last setting of each CSI driver and field in the matching rules. Each rule comes with its position."""
    latest = {
        (rule.driver, to_camel(name)): (getattr(rule, name), position)
        for position, rule in matching
        for name in SETTING_FIELDS
        if getattr(rule, name) is not None
    }
    return tuple(
        Setting(driver, field, given, config_map, key, position)  # type: ignore[arg-type]
        for (driver, field), (given, position) in sorted(latest.items())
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
    try:
        documents = [document for document in read_documents(text) if document.data is not None]
    except TextError as error:
        raise FileError([error]) from None
    if sum(map(_rule_count, documents)) > MAX_RULES:
        raise FileError([TextError(1, f"more than {MAX_RULES} rules; split them over several keys")])

    rules: list[Rule] = []
    errors: list[TextError] = []
    rules_before = 0
    for document in documents:
        try:
            rules += _parse_document(document)
        except TextError as error:
            errors.append(error)
        except pydantic.ValidationError as invalid:
            errors += [_describe(details, document, rules_before) for details in invalid.errors()]
        rules_before += _rule_count(document)
    if len({rule.driver for rule in rules}) > MAX_DRIVERS:
        errors.append(TextError(1, f"names more than {MAX_DRIVERS} different drivers"))
    if errors:
        raise FileError(list({str(error): error for error in errors}.values()))
    return rules


def _rule_count(document: Located) -> int:
    return len(document.children["rules"].children) if "rules" in document.children else 0


def _parse_document(document: Located) -> list[Rule]:
    if not isinstance(document.data, dict):
        raise TextError(document.line, "expected `rules:` at the top, with the list of rules under it")
    return _Document.model_validate(document.data).rules or []


def _describe(details: ErrorDetails, document: Located, rules_before: int) -> TextError:
    path, message = path_and_message(details)
    if path[2:3] == ("reserveInterfaces",) and "error" not in details.get("ctx", {}):
        path, message = path[:3], with_input('must be a whole number from 1 up, or "max"', details)

    where, fields = [], path
    if len(path) > 1 and isinstance(path[1], int):
        where, fields = [f"rule {rules_before + path[1] + 1}"], path[2:]
    if fields:
        where.append(field_text(fields))
    return TextError(document.line_of(path), f"{', '.join(where)}: {message}")
