"""The controller's copy of the cluster. Each kind has one watch, and keeps only what the features read of it."""

import functools
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic

from msgspec.structs import replace

from nodeagent.base import schema
from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.objects import Json
from nodeagent.base.records import Record, T
from nodeagent.findings import MachineLimit
from nodeagent.fleet.model.ignoring import kinds_ignored_on
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.kube.api import PODS, Api, scheduler_reads_keys
from nodeagent.kube.kinds import OBJECT_KINDS
from nodeagent.kube.watch import Watch

LIVE_PODS = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}

Reader = Callable[[Json], T | None]  # None leaves the object out.
Listener = Callable[[str, T | None, T | None], None]  # Takes the object's key, and what it was and is.

LookUpMachines = Callable[[Iterable[str]], Mapping[str, MachineLimit]]


class _Parts(Record):
    """What is kept of one object."""

    by_reader: dict[Reader[Any], Any]
    decode_error: str | None


class View(Generic[T]):
    """One kind of object, as one reader cuts it down."""

    def __init__(self, watch: Watch[_Parts], read: Reader[T]) -> None:
        self.watch = watch
        self._read = read

    def get(self, key: str) -> T | None:
        return self.part_of(self.watch.get(key))

    def copy(self) -> dict[str, T]:
        return {key: part for key, parts in self.watch.copy().items() if (part := self.part_of(parts)) is not None}

    def decode_errors(self) -> dict[str, str]:
        """By key, what is wrong with each object that has a field of an unexpected type."""
        return {key: parts.decode_error for key, parts in self.watch.copy().items() if parts.decode_error}

    def part_of(self, parts: _Parts | None) -> T | None:
        return parts.by_reader[self._read] if parts else None


class _Kind:
    def __init__(self, api: Api, path: str, selectors: dict[str, str], is_optional: bool) -> None:
        self.is_optional = is_optional
        self.readers: set[Reader[Any]] = set()
        self.listeners: list[tuple[View[Any], Listener[Any]]] = []
        self.watch = Watch(api, path, self._read, self._tell, selectors, is_optional=is_optional)

    def _read(self, item: Json) -> _Parts:
        decode_errors = []

        def note_error(key: str, message: str) -> None:
            schema.log_decode_error(key, message)
            decode_errors.append(message)

        schemas = {read.schema for read in self.readers if isinstance(read, schema.Reader)}
        typed = {each: schema.typed(item, each, note_error) for each in schemas}
        by_reader: dict[Reader[Any], Any] = {
            read: read.read(typed[read.schema]) if isinstance(read, schema.Reader) else read(item)
            for read in self.readers
        }
        return _Parts(by_reader, decode_errors[-1] if decode_errors else None)

    def _tell(self, key: str, old: _Parts | None, new: _Parts | None) -> None:
        for view, listener in self.listeners:
            before, after = view.part_of(old), view.part_of(new)
            if before != after:
                listener(key, before, after)


class Cache:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._kinds: dict[str, _Kind] = {}

    @property
    def watches(self) -> list[Watch[Any]]:
        return [kind.watch for kind in self._kinds.values()]

    @property
    def required_watches(self) -> list[Watch[Any]]:
        return [kind.watch for kind in self._kinds.values() if not kind.is_optional]

    def view(self, path: str, read: Reader[T], listener: Listener[T] | None = None) -> View[T]:
        """Returns a view of the objects at `path`, as `read` cuts them down.

        Call it before the watches start. The listener hears of each change to what `read` gives.
        """
        if path not in self._kinds:
            self._kinds[path] = _Kind(self._api, path, LIVE_PODS if path == PODS else {}, is_optional=False)
        kind = self._kinds[path]
        kind.readers.add(read)
        view = View(kind.watch, read)
        if listener:
            kind.listeners.append((view, listener))
        return view

    def optional_view(self, path: str, read: Reader[T], listener: Listener[T], **selectors: str) -> View[T]:
        """Like `view`, of a kind that only one feature reads, and that the cluster may lack.

        Where its watch fails, the replica stays ready, so that feature must look at the watch itself.
        """
        assert path not in self._kinds, f"another feature watches {path}"
        self._kinds[path] = _Kind(self._api, path, selectors, is_optional=True)
        return self.view(path, read, listener)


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


class WatchedFleet:
    """The fleet as the watches show it. All the controller's features share one, so that they agree."""

    def __init__(self, api: Api, cache: Cache, settings: Snapshot, look_up_machines: LookUpMachines) -> None:
        """`settings` has what the admin's flags give: the refusals, the owners and the pool label."""
        self.settings = settings
        self.listeners: list[Listener[object]] = []
        self._api = api
        self._look_up_machines = functools.lru_cache(maxsize=1)(look_up_machines)
        self._scheduler_reads_keys = True
        self._views = {
            (kind.name, field): cache.view(kind.path, reader, self._changed)
            for kind in OBJECT_KINDS
            if kind.is_watched
            for field, reader in kind.readers.items()
        }
        self._ignored_on_pods = cache.view(PODS, schema.Reader(PodObject, kinds_ignored_on))

    def snapshot(self) -> Snapshot:
        if self._scheduler_reads_keys:  # A cluster is upgraded under us, but never downgraded to 1.31.
            self._scheduler_reads_keys = scheduler_reads_keys(self._api)
        fields: dict[str, Any] = {field: view.copy() for (_, field), view in self._views.items()}
        view_of_kind = {kind: view for (kind, _), view in self._views.items()}
        fields["gaps"] = tuple(
            Gap(Missing.FIELDS, message, f"{kind}/{key}")
            for kind, view in view_of_kind.items()
            for key, message in view.decode_errors().items()
        )
        fields["ignored_kinds"] = {f"pod/{key}": kinds for key, kinds in self._ignored_on_pods.copy().items()}
        unmeasured = (node for node in fields["nodes"].values() if not node.has_report)
        if types := frozenset(node.machine_type for node in unmeasured if node.machine_type):
            fields["machines"] = self._look_up_machines(types)
        return replace(self.settings, scheduler_reads_keys=self._scheduler_reads_keys, taken_at=time.time(), **fields)

    def _changed(self, key: str, old: object, new: object) -> None:
        for listener in self.listeners:
            listener(key, old, new)
