"""What the reports share."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import dataclass_transform

import msgspec

from nodeagent.base.objects import Json

NOT_JUDGED = "CPU, memory and pod affinity are not judged."


@dataclass_transform(frozen_default=True)
class Item(msgspec.Struct, frozen=True, rename="camel"):
    """A part of a report whose fields are all in its document, in camelCase. Scripts rely on their names."""

    def document(self) -> Json:
        fields: Json = msgspec.to_builtins(self)
        return fields


def documents(items: Iterable[Item]) -> list[Json]:
    return [item.document() for item in items]


@dataclass(frozen=True)
class Selection:
    """What -l and --driver leave. Whatever belongs to no node, or to no driver, stays."""

    nodes: Container[str] | None = None
    driver: str | None = None

    def has(self, node: str | None, driver: str | None = None) -> bool:
        has_node = self.nodes is None or node is None or node in self.nodes
        return has_node and (self.driver is None or driver in (None, self.driver))
