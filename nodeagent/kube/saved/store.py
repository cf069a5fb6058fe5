"""The objects of the files that --from names. They are in a temporary database, so that they need not fit in memory."""

import contextlib
import json
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from nodeagent.base.objects import Json, parse_timestamp
from nodeagent.kube.errors import ClusterError
from nodeagent.kube.saved.files import SUFFIXES, files_at
from nodeagent.kube.saved.kinds import FORMAT_VERSION, NAMESPACE, POD, RECORD_FIELD, DumpRecord, is_saved_kind
from nodeagent.kube.saved.parse import objects_in

PAGE_SIZE = 500

# A field that ends in Timestamp, Time, Added or At. Not deletionTimestamp, which is when a pod's grace will end.
# It looks behind, since a pattern that begins with a literal is several times quicker.
_TIMESTAMP = re.compile(r'"(2(?<=(?:amp|ime|ded|dAt)":"2)(?<!deletionTimestamp":"2)[-\dT:]{18})')
_NO_KIND = (
    "its objects have no `kind`, so nothing tells a Node from a pod. Ask for the output of `volume-limits dump`, or of "
    "`kubectl get -o json`"
)


class Store:
    def __init__(self) -> None:
        self.record: DumpRecord | None = None
        self.listed: set[str] = set()  # The kinds that have a list of their own, such as a PodList. It may be empty.
        self.broken: dict[tuple[Path, str], str] = {}  # By folder or archive and name, why each was skipped.
        self.spans_namespaces = False  # Whether one file has several Namespaces, or the pods of several.
        self.newest_time = 0.0  # The newest past timestamp. It stands for the present, too early in a quiet cluster.
        self._newest, self._now = "", datetime.fromtimestamp(time.time(), UTC).isoformat()
        self._recognized = 0
        self._lock = threading.Lock()  # A report may fail while a thread lists, and to close under that would crash.
        # With no name, SQLite makes a file that no one else can open, and that goes with the connection.
        # The kinds are listed side by side, and threads must not share a cached statement.
        self._database = sqlite3.connect("", check_same_thread=False, cached_statements=0)
        self._database.execute("PRAGMA cache_size = -500")  # KiB. The system caches the file anyway.
        self._database.execute("CREATE TABLE objects (kind, namespace, key, version, text, UNIQUE (kind, key))")

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def read(self, path: Path, on_read: Callable[[int], None]) -> None:
        """Adds every object that the reports read. Of two copies, the newer one stays."""
        recognized_before = self._recognized
        for name, file in files_at(path, on_read):
            try:
                with self._database:  # Nothing of a broken file stays.
                    self._database.executemany(
                        "INSERT INTO objects VALUES (?, ?, ?, ?, ?) ON CONFLICT (kind, key) DO UPDATE "
                        "SET version = excluded.version, text = excluded.text WHERE excluded.version >= version",
                        self._rows(objects_in(file), path / name),
                    )
            except ValueError as error:
                if not name:
                    raise ClusterError(f"{path}: {error}") from None
                self.broken[path, name] = str(error)
            except sqlite3.OperationalError as error:
                raise ClusterError(f"{path}: cannot keep a working copy: {error}. Set TMPDIR") from None
        if self._recognized == recognized_before:
            causes = [f"{name}: {cause}" for (within, name), cause in self.broken.items() if within == path]
            hint = (
                f"Each needs a `kind` and `metadata`. In a folder or an archive, files must end in {'/'.join(SUFFIXES)}"
            )
            raise ClusterError(f"{path} has no Kubernetes object that the reports read. {min(causes, default=hint)}")

    def _rows(self, objects: Iterable[Json], path: Path) -> Iterator[tuple[str, str, str, int, str]]:
        namespaces, recognized = set(), 0
        for item in objects:
            api_version, kind, metadata = item.get("apiVersion"), str(item.get("kind") or ""), item.get("metadata")
            metadata = metadata if isinstance(metadata, dict) else {}
            name = metadata.get("name")
            if RECORD_FIELD in item:
                self._keep_record(item[RECORD_FIELD], path)
            if name and not kind:
                raise ValueError(_NO_KIND)
            if kind != "List" and not is_saved_kind(api_version, kind.removesuffix("List")):
                continue
            recognized += 1
            if kind.endswith("List"):
                self.listed.add(kind.removesuffix("List"))
                continue
            if not name:
                raise ValueError(f"a {kind} has no name")
            namespace, version = str(metadata.get("namespace") or ""), str(metadata.get("resourceVersion"))
            if kind in (POD, NAMESPACE):
                namespaces.add(namespace or str(name))
            text = msgspec.json.encode(item).decode()
            self._note_times(text)
            number = int(version) if version.isdecimal() and len(version) < 19 else 0
            yield kind, namespace, f"{namespace}/{name}".removeprefix("/"), number, text
        self._recognized += recognized
        self.spans_namespaces |= len(namespaces) > 1

    def _keep_record(self, given: object, path: Path) -> None:
        if isinstance(given, dict) and (version := str(given.get("version"))) != str(FORMAT_VERSION):
            raise ClusterError(f"{path}: this dump has the format {version:.20}. Upgrade volume-limits to read it")
        record = msgspec.convert(given, DumpRecord)
        if self.record not in (None, record):
            raise ClusterError(f"{path}: this is a second dump, and two would mix their times. Name one of them")
        self.record = record

    def _note_times(self, text: str) -> None:
        """Kubernetes writes all times in UTC, so their texts sort as they do."""
        for moment in _TIMESTAMP.findall(text):
            if self._newest < moment <= self._now:
                with contextlib.suppress(ValueError):  # It is reported as a decode error where it matters.
                    self.newest_time, self._newest = parse_timestamp(f"{moment}Z"), moment

    def remove_objects_on(self, node_names: Iterable[str]) -> None:
        query = "DELETE FROM objects WHERE json_extract(text, '$.spec.nodeName') IN (SELECT value FROM json_each(?))"
        if listed := list(node_names):
            self._database.execute(query, [json.dumps(listed)])

    def find(self, kind: str, key: str) -> Json | None:
        with self._lock:
            row = self._database.execute("SELECT text FROM objects WHERE kind = ? AND key = ?", (kind, key)).fetchone()
        return json.loads(row[0]) if row else None

    def pages(self, kind: str, namespace: str, fields: Mapping[str, str]) -> Iterator[bytes]:
        """The objects that have those values, as JSON lists, in the API server's order. No namespace means all."""
        conditions, values = ["kind = ?", "? IN ('', namespace)"], [kind, namespace]
        for field, value in fields.items():
            conditions.append("coalesce(json_extract(text, ?), '') = ?")
            values += [f"$.{field}", value]
        query = f"SELECT text FROM objects WHERE {' AND '.join(conditions)} ORDER BY key"
        with self._lock:
            rows = self._database.execute(query, values)
        while page := self._next_page(rows):
            yield f'{{"items":[{",".join(text for (text,) in page)}]}}'.encode()

    def _next_page(self, rows: sqlite3.Cursor) -> list[tuple[str]]:
        with self._lock:
            return rows.fetchmany(PAGE_SIZE)

    def counts(self) -> Iterable[tuple[str, str, int]]:
        """How many objects there are of each kind in each namespace."""
        return self._database.execute("SELECT kind, namespace, count(*) FROM objects GROUP BY kind, namespace")

    def values_of(self, kind: str, *fields: str) -> set[tuple[Any, ...]]:
        """Each combination of values that those fields have. None stands for a field that is absent."""
        columns = ", ".join("json_extract(text, ?)" for _ in fields)
        paths = [f"$.{field}" for field in fields]
        return set(self._database.execute(f"SELECT DISTINCT {columns} FROM objects WHERE kind = ?", [*paths, kind]))

    def claims_of_pods(self) -> Iterable[tuple[str, Any, Any]]:
        """Each as a namespace, a name and its pod's phase."""
        return self._database.execute(
            "SELECT namespace, part.atom, json_extract(text, '$.status.phase') FROM objects, "
            "json_tree(text, '$.spec.volumes') AS part WHERE kind = 'Pod' AND part.key = 'claimName'"
        )

    def mentions(self, kind: str, *phrases: str) -> bool:
        """Whether one object of that kind has all those phrases in its JSON."""
        query = f"SELECT 1 FROM objects WHERE kind = ?{' AND instr(text, ?)' * len(phrases)} LIMIT 1"
        return self._database.execute(query, (kind, *phrases)).fetchone() is not None
