"""The controller's copy of the cluster. Each kind has one watch, and keeps only what the features read of it."""

from collections.abc import Callable
from typing import Any, Generic

from nodeagent.base import schema
from nodeagent.base.objects import Json, key_of
from nodeagent.base.values import T
from nodeagent.kube.api import PODS, Api
from nodeagent.kube.watch import Watch

LIVE_PODS = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}

Reader = Callable[[Json], T | None]  # None leaves the object out.
Listener = Callable[[str, T | None, T | None], None]  # Takes the object's key, and what it was and is.


class View(Generic[T]):
    """One kind of object, as one reader cuts it down."""

    def __init__(self, watch: Watch, read: Reader[T]) -> None:
        self.watch = watch
        self._read = read

    def get(self, key: str) -> T | None:
        return self.part_of(self.watch.get(key))

    def copy(self) -> dict[str, T]:
        return {key_of(item): part for item in self.watch.items() if (part := self.part_of(item)) is not None}

    def misfits(self) -> dict[str, str]:
        """By key, what is wrong with each object that has a field of an unexpected type."""
        return {key_of(item): item["misfit"] for item in self.watch.items() if "misfit" in item}

    def part_of(self, item: Json | None) -> T | None:
        return item["parts"][self._read] if item else None


class _Kind:
    def __init__(self, api: Api, path: str, selectors: dict[str, str], is_optional: bool) -> None:
        self.is_optional = is_optional
        self.readers: set[Reader[Any]] = set()
        self.listeners: list[tuple[View[Any], Listener[Any]]] = []
        self.watch = Watch(api, path, self._tell, selectors, trim=self._trim, is_optional=is_optional)

    def _trim(self, item: Json) -> Json:
        metadata = {
            key: text for key, text in item["metadata"].items() if key in ("name", "namespace", "resourceVersion")
        }
        trimmed: Json = {"metadata": metadata}

        def note_misfit(key: str, message: str) -> None:
            schema.log_misfit(key, message)
            trimmed["misfit"] = message

        schemas = {read.schema for read in self.readers if isinstance(read, schema.Reader)}
        typed = {each: schema.typed(item, each, note_misfit) for each in schemas}
        trimmed["parts"] = {
            read: read.read(typed[read.schema]) if isinstance(read, schema.Reader) else read(item)
            for read in self.readers
        }
        return trimmed

    def _tell(self, old: Json | None, new: Json | None) -> None:
        for view, listener in self.listeners:
            before, after = view.part_of(old), view.part_of(new)
            if before != after:
                listener(key_of(new or old or {}), before, after)


class Cache:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._kinds: dict[str, _Kind] = {}

    @property
    def watches(self) -> list[Watch]:
        return [kind.watch for kind in self._kinds.values()]

    @property
    def required_watches(self) -> list[Watch]:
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


def whole(item: Json) -> Json:
    """The reader that keeps everything."""
    return item
