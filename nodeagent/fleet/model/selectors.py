"""Which nodes and pods a selector matches, and which taints a pod tolerates, as the scheduler judges it."""

import bisect
import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import cast

from nodeagent.base.records import Record, T
from nodeagent.base.schema import ApiObject, Fields, reader_of
from nodeagent.rules.rule import NAME_FIELD, Expression, NodeIdentity, Rule

Term = tuple[Expression, ...]  # All must hold. An empty one holds for no node.
NodeSelector = tuple[Term, ...]  # Any one must hold.

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"  # The API server keeps it on every namespace.
NOTHING: Term = (Expression("", "In", ()),)

NamespaceLabels = Mapping[str, Mapping[str, str]]

_KEY, _VALUE = r"[-./\w]+", r"[-.\w]*"
_PRESENCE = re.compile(rf"(!?)\s*({_KEY})", re.ASCII)
_COMPARISON = re.compile(rf"({_KEY})\s*(==?|!=|[<>](?=\s*\d+$))\s*({_VALUE})", re.ASCII)
_SET = re.compile(rf"({_KEY})\s+(in|notin)\s*\(([-.\w,\s]*)\)", re.ASCII)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


class Taint(Record):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}"


class Toleration(Record):
    key: str
    value: str | None  # None is any.
    effect: str
    operator: str = "Equal"
    seconds: int | None = None  # For which it puts off a NoExecute taint's eviction. None is for good.

    def covers(self, taint: Taint) -> bool:
        return self.key in ("", taint.key) and self.effect in ("", taint.effect) and self._covers_value(taint.value)

    def _covers_value(self, value: str) -> bool:
        """Whether the toleration covers a taint's value.

        `Gt` and `Lt` say how the taint's value must compare with the toleration's.
        """
        if self.value is None or self.operator == "Equal":
            return self.value in (None, value)
        if not (_is_number(value) and _is_number(self.value)):
            return False
        return {"Gt": int(value) > int(self.value), "Lt": int(value) < int(self.value)}.get(self.operator, False)


def _is_number(text: str) -> bool:
    """Whether Kubernetes takes it for one in a taint: 64 bits, with no plus sign and no leading zero."""
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,18}", text)) and -(2**63) <= int(text) < 2**63


def selects(selector: NodeSelector, name: str, labels: Mapping[str, str]) -> bool:
    return any(term and all(expression.holds_for(name, labels) for expression in term) for term in selector)


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    return taint.effect == "PreferNoSchedule" or any(toleration.covers(taint) for toleration in tolerations)


class RequirementFields(Fields):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def read(self) -> Expression:
        return Expression(self.key, self.operator, self.values)


class _Term(Fields):
    match_expressions: tuple[RequirementFields, ...] = ()
    match_fields: tuple[RequirementFields, ...] = ()

    def read(self) -> Term:
        return tuple(requirement.read() for requirement in (*self.match_expressions, *self.match_fields))


class SelectorFields(Fields):
    node_selector_terms: tuple[_Term, ...] = ()


@functools.lru_cache(maxsize=4096)  # Thousands of volumes have the same, and share one copy.
def selector_in(fields: SelectorFields | None) -> NodeSelector | None:
    """Reads a required node affinity. None is no selector, which every node passes."""
    return None if fields is None else tuple(term.read() for term in fields.node_selector_terms)


def selector_of_labels(labels: Mapping[str, str]) -> NodeSelector:
    return (tuple(Expression(key, "In", (label,)) for key, label in sorted(labels.items())),)


def shared(item: T) -> T:
    """One copy of what thousands of pods or volumes have in common."""
    return cast(T, _first_copy(cast(Hashable, item)))


@functools.lru_cache(maxsize=4096)
def _first_copy(item: Hashable) -> Hashable:
    return item


class LabelSelector(Fields):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[RequirementFields, ...] = ()


def expressions_in(selector: LabelSelector | None) -> Term:
    """All must hold. So an empty selector matches everything, whereas a missing one matches nothing."""
    if selector is None:
        return NOTHING
    labels = (Expression(key, "In", (label,)) for key, label in sorted(selector.match_labels.items()))
    return (*labels, *(expression.read() for expression in selector.match_expressions))


def _all_hold(expressions: Term, labels: Mapping[str, str]) -> bool:
    return all(expression.accepts(labels.get(expression.key)) for expression in expressions)


class NamespaceScope(Record):
    """The namespaces that have one of the names, or the labels."""

    names: tuple[str, ...]
    labels: Term | None = None

    def include(self, name: str, known: NamespaceLabels) -> bool:
        if name in self.names:
            return True
        return self.labels is not None and _all_hold(self.labels, known.get(name) or {NAMESPACE_NAME_LABEL: name})


class PodSelector(Record, cache_hash=True, gc=False):
    labels: Term
    namespaces: tuple[NamespaceScope, ...]  # A pod must be in each of them.

    def selects(self, namespace: str, labels: Mapping[str, str], known: NamespaceLabels) -> bool:
        return _all_hold(self.labels, labels) and all(scope.include(namespace, known) for scope in self.namespaces)

    @property
    def needs_namespace_labels(self) -> bool:
        return any(
            expression.key != NAMESPACE_NAME_LABEL for scope in self.namespaces for expression in scope.labels or ()
        )


def selector_in_namespace(namespace: str, labels: Term) -> PodSelector:
    return PodSelector(labels, (NamespaceScope((namespace,)),))


def all_of(selectors: Iterable[PodSelector]) -> PodSelector:
    """Selects the pods that every one of the selectors does."""
    labels: Term = ()
    namespaces: tuple[NamespaceScope, ...] = ()
    for selector in selectors:
        labels += selector.labels
        namespaces += selector.namespaces
    return PodSelector(labels, namespaces)


@reader_of(ApiObject)
def read_namespace_labels(namespace: ApiObject) -> Mapping[str, str]:
    return namespace.metadata.labels


def parse_selector(text: str) -> Term:
    """The expressions that must all hold. Raises ValueError for text that is no selector."""
    return tuple(_expression(part.strip()) for part in _COMMA_OUTSIDE_BRACKETS.split(text)) if text.strip() else ()


def _expression(text: str) -> Expression:
    if found := _PRESENCE.fullmatch(text):
        return Expression(found[2], "DoesNotExist" if found[1] else "Exists", ())
    if found := _COMPARISON.fullmatch(text) or _SET.fullmatch(text):
        key, operator, values = found.groups()
        return Expression(key, _OPERATORS[operator], tuple(value.strip() for value in values.split(",")))
    raise ValueError(f"{text!r} is not a label selector")


class NodeIndex:
    def __init__(self, nodes: Iterable[NodeIdentity]) -> None:
        self._nodes = sorted(nodes, key=lambda node: node.name)
        self._by_label = functools.cache(self._grouped_by)

    def matching(self, rule: Rule) -> Iterator[NodeIdentity]:
        """The nodes that the rule's selectors match, however far its rollout has come."""
        choices: list[Sequence[NodeIdentity]] = [self._nodes]
        if rule.nodes:
            choices.append([node for glob in rule.nodes for node in self._named_like(glob)])
        if selector := rule.node_selector:
            choices += [self._with_label(key, [label]) for key, label in selector.match_labels.items()]
            listing = (expression for expression in selector.match_expressions if expression.operator == "In")
            choices += [self._with_label(expression.key, expression.values) for expression in listing]
        fewest = min(choices, key=len)
        return (node for node in fewest if rule.selects(node))

    def selected(self, selector: NodeSelector) -> set[str]:
        """The names of the nodes that it selects."""
        candidates = min(self._nodes, self._candidates(selector), key=len)
        return {node.name for node in candidates if selects(selector, node.name, node.labels)}

    def _candidates(self, selector: NodeSelector) -> Sequence[NodeIdentity]:
        def of_term(term: Term) -> Sequence[NodeIdentity]:
            listing = (
                self._with_label(expression.key, expression.values)
                for expression in term
                if expression.operator == "In"
            )
            return min([self._nodes, *listing], key=len)

        return of_term(selector[0]) if len(selector) == 1 else [node for term in selector for node in of_term(term)]

    def _named_like(self, glob: str) -> Sequence[NodeIdentity]:
        prefix = re.split(r"[*?[]", glob)[0]
        last = prefix if prefix == glob else f"{prefix}~"  # That sorts after every character of a name.
        start = bisect.bisect_left(self._nodes, prefix, key=lambda node: node.name)
        return self._nodes[start : bisect.bisect_right(self._nodes, last, key=lambda node: node.name)]

    def _with_label(self, key: str, values: Sequence[str]) -> Sequence[NodeIdentity]:
        groups = [self._by_label(key).get(value, []) for value in values]
        return groups[0] if len(groups) == 1 else [node for group in groups for node in group]

    def _grouped_by(self, key: str) -> dict[str | None, list[NodeIdentity]]:
        groups = defaultdict(list)
        for node in self._nodes:
            groups[node.name if key == NAME_FIELD else node.labels.get(key)].append(node)
        return groups
