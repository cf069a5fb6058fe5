"""The node selector terms of a volume's topology."""

from typing import NamedTuple

from nodeagent.base.objects import Json


class Expression(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]


Term = tuple[Expression, ...]  # All must hold.


def read_selector(selector: Json | None) -> tuple[Term, ...] | None:
    """Any one of the terms must hold. None where there is no selector, which every node passes."""
    if selector is None:
        return None
    return tuple(
        tuple(
            Expression(expression["key"], expression["operator"], tuple(expression.get("values") or ()))
            for expression in term.get("matchExpressions") or ()
        )
        for term in selector.get("nodeSelectorTerms") or ()
    )
