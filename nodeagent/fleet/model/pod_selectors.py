"""Which pods an affinity term, a spread constraint or a disruption budget is about."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from nodeagent.base.schema import ApiObject, Fields, reader_of
from nodeagent.fleet.model.selectors import Requirement, Term
from nodeagent.rules.labels import Expression

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"  # The API server keeps it on every namespace.
NOTHING: Term = (Expression("", "In", ()),)

NamespaceLabels = Mapping[str, Mapping[str, str]]


class LabelSelector(Fields):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()


def expressions_in(selector: LabelSelector | None) -> Term:
    """All must hold. So an empty selector matches everything, whereas a missing one matches nothing."""
    if selector is None:
        return NOTHING
    labels = (Expression(key, "In", (label,)) for key, label in sorted(selector.match_labels.items()))
    return (*labels, *(each.read() for each in selector.match_expressions))


def _all_hold(expressions: Term, labels: Mapping[str, str]) -> bool:
    return all(expression.accepts(labels.get(expression.key)) for expression in expressions)


class Namespaces(NamedTuple):
    """Those with one of the names, and those with the labels."""

    names: tuple[str, ...]
    labels: Term | None = None

    def include(self, name: str, known: NamespaceLabels) -> bool:
        if name in self.names:
            return True
        return self.labels is not None and _all_hold(self.labels, known.get(name) or {NAMESPACE_NAME_LABEL: name})


class PodSelector(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    labels: Term
    namespaces: tuple[Namespaces, ...]  # A pod must be in each of them.

    def selects(self, namespace: str, labels: Mapping[str, str], known: NamespaceLabels) -> bool:
        return _all_hold(self.labels, labels) and all(each.include(namespace, known) for each in self.namespaces)

    @property
    def needs_namespace_labels(self) -> bool:
        return any(each.key != NAMESPACE_NAME_LABEL for scope in self.namespaces for each in scope.labels or ())


def selector_in_namespace(namespace: str, labels: Term) -> PodSelector:
    return PodSelector(labels, (Namespaces((namespace,)),))


def all_of(selectors: Iterable[PodSelector]) -> PodSelector:
    """Selects the pods that every one of the selectors does."""
    labels: Term = ()
    namespaces: tuple[Namespaces, ...] = ()
    for selector in selectors:
        labels += selector.labels
        namespaces += selector.namespaces
    return PodSelector(labels, namespaces)


@reader_of(ApiObject)
def read_namespace_labels(namespace: ApiObject) -> Mapping[str, str]:
    return namespace.metadata.labels
