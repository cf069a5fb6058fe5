"""One requirement of a label selector, as Kubernetes matches it."""

from collections.abc import Mapping
from typing import NamedTuple

NAME_FIELD = "metadata.name"


class Expression(NamedTuple):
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
