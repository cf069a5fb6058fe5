"""Which nodes a pod or a volume may go to, by labels and by taints, as the scheduler judges it."""

import functools
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, cast

from nodeagent.base.schema import Fields
from nodeagent.base.values import T
from nodeagent.rules.labels import Expression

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


class Requirement(Fields):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def read(self) -> Expression:
        return Expression(self.key, self.operator, self.values)


class _Term(Fields):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def read(self) -> Term:
        return tuple(each.read() for each in (*self.match_expressions, *self.match_fields))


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
