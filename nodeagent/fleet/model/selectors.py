"""Which nodes a pod or a volume may go to, by labels and by taints, as the scheduler judges it."""

import functools
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, cast

from nodeagent.base.objects import Json
from nodeagent.base.values import T

NAME_FIELD = "metadata.name"


class Expression(NamedTuple):
    key: str  # A label, or NAME_FIELD.
    operator: str
    values: tuple[str, ...]

    def holds_for(self, name: str, labels: Mapping[str, str]) -> bool:
        label = name if self.key == NAME_FIELD else labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (label in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (label is not None) == (self.operator == "Exists")
        try:
            difference = int(label or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


Term = tuple[Expression, ...]  # All must hold. An empty one holds for no node.
NodeSelector = tuple[Term, ...]  # Any one must hold.


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str
    value: str | None  # None is any.
    effect: str

    def covers(self, taint: Taint) -> bool:
        return self.key in ("", taint.key) and self.value in (None, taint.value) and self.effect in ("", taint.effect)


def selects(selector: NodeSelector, name: str, labels: Mapping[str, str]) -> bool:
    return any(term and all(expression.holds_for(name, labels) for expression in term) for term in selector)


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    return taint.effect == "PreferNoSchedule" or any(toleration.covers(taint) for toleration in tolerations)


def read_selector(selector: Json | None) -> NodeSelector | None:
    """None where there is no selector, which every node passes."""
    if selector is None:
        return None
    terms = selector.get("nodeSelectorTerms") or ()
    return shared(
        tuple(_read_term(*term.get("matchExpressions") or (), *term.get("matchFields") or ()) for term in terms)
    )


def selector_of_labels(labels: Mapping[str, str]) -> NodeSelector:
    return (tuple(Expression(key, "In", (label,)) for key, label in sorted(labels.items())),)


def read_toleration(toleration: Json) -> Toleration:
    value = None if toleration.get("operator") == "Exists" else toleration.get("value", "")
    return Toleration(toleration.get("key", ""), value, toleration.get("effect", ""))


def shared(item: T) -> T:
    """One copy of what thousands of pods or volumes have in common."""
    return cast(T, _first_copy(cast(Hashable, item)))


@functools.lru_cache(maxsize=4096)
def _first_copy(item: Hashable) -> Hashable:
    return item


def _read_term(*expressions: Json) -> Term:
    return tuple(Expression(each["key"], each["operator"], tuple(each.get("values") or ())) for each in expressions)
