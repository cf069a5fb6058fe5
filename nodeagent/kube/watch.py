"""A local copy of some objects, kept fresh by list-then-watch."""

import logging
import random
import threading
import time
from collections.abc import Callable
from typing import Generic

from nodeagent.base.objects import Json, key_of, version_of
from nodeagent.base.records import Record, T
from nodeagent.base.timing import Backoff
from nodeagent.kube.api import Api, ApiError, SilenceError

log = logging.getLogger(__name__)

DEFAULT_TIMEOUT = 240.0
LOOK_FOR_A_CRD_EVERY = 5.0
OnChange = Callable[[str, T | None, T | None], None]  # Takes the object's key, and what it was and is.


class _Versioned(Record, Generic[T]):
    version: int
    kept: T


class Watch(Generic[T]):
    """A local copy of the objects at one path, which a thread keeps fresh.

    `read` cuts each object down to what is kept. `on_change` runs after each change, and with no key and two Nones when
    `synced`, `error` or `is_served` changes.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        read: Callable[[Json], T],
        on_change: OnChange[T],
        selectors: dict[str, str] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        is_optional: bool = False,
    ) -> None:
        self.resource = path.rpartition("/")[2]
        self.synced = False
        self.error: str | None = None
        self.is_served = True  # False while an optional kind has no CRD. The copy is then empty, and that is no error.
        self.version = 0  # Every change up to this one has been applied and told.
        self._api = api
        self._path = path
        self._on_change = on_change
        self._selectors = selectors or {}
        self._timeout = timeout
        self._read = read
        self._is_optional = is_optional
        self._items: dict[str, _Versioned[T]] = {}
        self._lock = threading.Lock()
        self._must_list = True
        self._backoff = Backoff()
        self.thread = threading.Thread(target=self._run, name=f"watch-{self.resource}", daemon=True)

    def get(self, key: str) -> T | None:
        return _kept(self._items.get(key))

    def copy(self) -> dict[str, T]:
        with self._lock:
            return {key: item.kept for key, item in self._items.items()}

    def remember(self, item: Json) -> None:
        """Takes the answer to our own write, so that nobody acts on the older copy before the watch catches up."""
        with self._lock:
            old = self._items.get(key_of(item))
            if old is not None and old.version < version_of(item):
                self._items[key_of(item)] = self._versioned(item)

    def load(self) -> None:
        items: dict[str, _Versioned[T]] = {}
        for page in self._api.pages(self._path, **self._selectors):
            items |= {key_of(item): self._versioned(item) for item in page.items or ()}
            version = int(page.metadata.version)
        self._take(items, is_served=True)
        self.version, self._must_list = version, False

    def _versioned(self, item: Json) -> _Versioned[T]:
        return _Versioned(version_of(item), self._read(item))

    def _take(self, items: dict[str, _Versioned[T]], is_served: bool) -> None:
        with self._lock:
            old, self._items = self._items, items
        for key in old.keys() | items.keys():
            if old.get(key) != items.get(key):
                self._tell(key, _kept(old.get(key)), _kept(items.get(key)))
        if not self.synced or is_served != self.is_served:
            self.synced, self.is_served = True, is_served
            self._tell("", None, None)

    def _run(self) -> None:
        while True:
            started = time.monotonic()
            try:
                if self._must_list:
                    self.load()
                self._follow()
            except ApiError as error:
                # Any failure may have been a restart or a restore of the server, so the next try lists again.
                self._must_list = True
                if error.status == 404 and self._is_optional:
                    self._take({}, is_served=False)
                    self._set_error(None)
                    time.sleep(LOOK_FOR_A_CRD_EVERY)
                else:
                    self._note_failure(error)
                    time.sleep(error.retry_after + self._backoff.next_delay())
            except Exception as error:  # The copy may now lack an object, so its readers must know.
                log.exception("The watch of %s met an object that it cannot read", self.resource)
                self._must_list = True
                self._set_error(f"{type(error).__name__}: {error}")
                time.sleep(self._backoff.next_delay())
            else:
                if time.monotonic() - started < 1:  # A server that hangs up at once must not be hammered.
                    time.sleep(self._backoff.next_delay())
                else:
                    self._backoff.reset()

    def _follow(self) -> None:
        seconds = max(1, round(self._timeout * random.uniform(0.75, 1)))
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        # The server ends the watch on time, so a longer silence means that the connection is dead.
        events = self._api.stream(
            self._path, seconds + 5, resourceVersion=str(self.version), **query, **self._selectors
        )
        self._set_error(None)
        for event in events:
            item = event["object"]
            if event["type"] == "ERROR":
                error = ApiError(item.get("code", 500), item.get("message", ""))
                self._api.on_error(error)
                raise error
            self._backoff.reset()
            if event["type"] != "BOOKMARK":
                self._apply(key_of(item), self._versioned(item), deleted=event["type"] == "DELETED")
            self.version = version_of(item)

    def _apply(self, key: str, item: _Versioned[T], deleted: bool) -> None:
        with self._lock:
            old = self._items.get(key)
            if deleted:
                self._items.pop(key, None)
            elif old is None or old.version < item.version:
                self._items[key] = item
            else:
                item = old
        self._tell(key, _kept(old), None if deleted else item.kept)

    def _tell(self, key: str, old: T | None, new: T | None) -> None:
        try:
            self._on_change(key, old, new)
        except Exception:  # One odd object must not end the news of all the others.
            log.exception("Cannot handle a change of %s", self.resource)

    def _note_failure(self, error: ApiError) -> None:
        log.info("The watch of %s starts again: %s", self.resource, error)
        # An expired watch is routine, and so is one dropped connection.
        if error.status != 410 and (self._backoff.failures or not self.synced or isinstance(error, SilenceError)):
            self._set_error(str(error))

    def _set_error(self, error: str | None) -> None:
        if error != self.error:
            self.error = error
            self._tell("", None, None)


def _kept(item: _Versioned[T] | None) -> T | None:
    return item.kept if item else None
