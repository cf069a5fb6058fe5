"""What the reports need of a cluster. The API server gives it, and so do saved objects."""

from collections.abc import Iterator
from typing import Any, Protocol

from nodeagent.base.gaps import Gaps
from nodeagent.base.objects import Json
from nodeagent.base.schema import Schema
from nodeagent.kube.long_list import Decode


class ApiReader(Protocol):
    """The requests that only read. `Api` describes each."""

    gaps: Gaps

    @property
    def default_namespace(self) -> str: ...

    def now(self) -> float: ...

    def get(self, path: str) -> Json: ...

    def find(self, path: str) -> Json | None: ...

    def find_named(self, collection: str, name: str) -> Json | None: ...

    def items(self, path: str, decode: Decode[Any] = ..., /, **query: str) -> Iterator[Any]: ...

    def recent_items(self, path: str, decode: Decode[Schema]) -> Iterator[tuple[str, Schema]]: ...

    def recent_selection(self, path: str, decode: Decode[Schema], field_selector: str) -> list[Schema]: ...

    def is_lease_held(self, path: str) -> bool: ...
