"""Objects by group, so that the cost of a look at one group does not grow with the cluster."""

import threading
from collections.abc import Callable
from typing import Generic

from nodeagent.base.values import T


class Index(Generic[T]):
    def __init__(self, group_of: Callable[[T], str | None]) -> None:
        self._group_of = group_of
        self._groups: dict[str, dict[str, T]] = {}
        self._lock = threading.Lock()

    def update(self, key: str, old: T | None, new: T | None) -> None:
        with self._lock:
            if old and (group := self._group_of(old)) in self._groups:
                self._groups[group].pop(key, None)
                if not self._groups[group]:
                    del self._groups[group]
            if new and (group := self._group_of(new)):
                self._groups.setdefault(group, {})[key] = new

    def get(self, group: str) -> list[T]:
        with self._lock:
            return list(self._groups.get(group, {}).values())

    def groups(self) -> list[str]:
        with self._lock:
            return list(self._groups)
