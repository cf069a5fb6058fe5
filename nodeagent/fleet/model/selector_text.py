"""A label selector as kubectl's -l takes it."""

import re

from nodeagent.fleet.model.selectors import Term
from nodeagent.rules.labels import Expression

_KEY, _VALUE = r"[-./\w]+", r"[-.\w]*"
_PRESENCE = re.compile(rf"(!?)\s*({_KEY})", re.ASCII)
_COMPARISON = re.compile(rf"({_KEY})\s*(==?|!=|[<>](?=\s*\d+$))\s*({_VALUE})", re.ASCII)
_SET = re.compile(rf"({_KEY})\s+(in|notin)\s*\(([-.\w,\s]*)\)", re.ASCII)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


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
