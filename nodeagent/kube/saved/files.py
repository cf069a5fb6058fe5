"""Reads the files that --from names into a temporary database, so that they need not fit in memory."""

import contextlib
import json
import re
import sqlite3
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from nodeagent.base.objects import Json, parse_timestamp
from nodeagent.base.records import Record
from nodeagent.kube.errors import ClusterError
from nodeagent.kube.saved.kinds import BY_RESOURCE, FORMAT_VERSION, RECORD_FIELD, DumpRecord, is_saved_kind
from nodeagent.kube.saved.parse import objects_in

PAGE_SIZE = 500

STANDARD_INPUT = Path("-")
SUFFIXES = (".json", ".yaml", ".yml")
_GATHERED_FOLDER = "cluster-scoped-resources"  # Every must-gather has one.
# Not deletionTimestamp, which is when a pod's grace will end.
_TIMESTAMP = re.compile(
    r'(?:ionTimestamp(?<!deletionTimestamp)|lastTimestamp|Time|"time|timeAdded|edAt)":"(\d{4}-\d\d-\d\dT[\d:]{8})'
)


class StoredObject(Record):
    kind: str
    namespace: str
    key: str
    version: int
    text: str  # JSON


class Store:
    def __init__(self) -> None:
        # With no name, SQLite makes a file that no one else can open, and that goes with the connection.
        # The kinds are listed side by side, and threads must not share a cached statement.
        self._database = sqlite3.connect("", check_same_thread=False, cached_statements=0)
        self._database.execute("CREATE TABLE objects (kind, namespace, key, version, text, UNIQUE (kind, key))")

    def close(self) -> None:
        self._database.close()

    def add(self, objects: Iterable[StoredObject]) -> None:
        """Adds the objects. Of two copies, the newer one stays."""
        self._database.executemany(
            "INSERT INTO objects VALUES (?, ?, ?, ?, ?) ON CONFLICT (kind, key) "
            "DO UPDATE SET version = excluded.version, text = excluded.text WHERE excluded.version >= version",
            map(msgspec.structs.astuple, objects),
        )

    def remove(self, kind: str, field: str, values: Iterable[str]) -> None:
        """Removes the objects whose field has one of those values."""
        query = "DELETE FROM objects WHERE kind = ? AND json_extract(text, ?) IN (SELECT value FROM json_each(?))"
        if listed := list(values):
            self._database.execute(query, (kind, f"$.{field}", json.dumps(listed)))

    def find(self, kind: str, key: str) -> str | None:
        row = self._database.execute("SELECT text FROM objects WHERE kind = ? AND key = ?", (kind, key)).fetchone()
        return row[0] if row else None

    def pages(self, kind: str, namespace: str, fields: Mapping[str, str]) -> Iterator[bytes]:
        """The objects that have those values, as JSON lists, in the API server's order. No namespace means all."""
        conditions, values = ["kind = ?"], [kind]
        if namespace:
            conditions.append("namespace = ?")
            values.append(namespace)
        for field, value in fields.items():
            conditions.append("coalesce(json_extract(text, ?), '') = ?")
            values += [f"$.{field}", value]
        rows = self._database.execute(f"SELECT text FROM objects WHERE {' AND '.join(conditions)} ORDER BY key", values)
        while page := rows.fetchmany(PAGE_SIZE):
            yield f'{{"items":[{",".join(text for (text,) in page)}]}}'.encode()

    def counts(self) -> Iterable[tuple[str, str, int]]:
        """How many objects there are of each kind in each namespace."""
        return self._database.execute("SELECT kind, namespace, count(*) FROM objects GROUP BY kind, namespace")

    def values_of(self, kind: str, *fields: str) -> set[tuple[Any, ...]]:
        """Each combination of values that those fields have. None stands for a field that is absent."""
        columns = ", ".join("json_extract(text, ?)" for _ in fields)
        paths = [f"$.{field}" for field in fields]
        return set(self._database.execute(f"SELECT DISTINCT {columns} FROM objects WHERE kind = ?", [*paths, kind]))

    def claims_of_running_pods(self) -> set[tuple[Any, ...]]:
        """Each as a namespace and a name."""
        query = (
            "SELECT namespace, part.atom FROM objects, json_tree(text, '$.spec.volumes') AS part "
            "WHERE kind = 'Pod' AND json_extract(text, '$.status.phase') = 'Running' AND part.key = 'claimName'"
        )
        return set(self._database.execute(query))

    def mentions(self, kind: str, words: str) -> bool:
        """Whether any object of that kind has those words in its JSON."""
        query = "SELECT 1 FROM objects WHERE kind = ? AND instr(text, ?) LIMIT 1"
        return self._database.execute(query, (kind, words)).fetchone() is not None


def stored(item: Json, text: str) -> StoredObject:
    metadata = item.get("metadata")
    if not isinstance(metadata, dict) or not metadata.get("name"):
        raise ValueError(f"a {item['kind']} has no name")
    namespace, name = str(metadata.get("namespace") or ""), str(metadata["name"])
    version = str(metadata.get("resourceVersion"))
    number = int(version) if version.isdecimal() and len(version) < 19 else 0
    return StoredObject(item["kind"], namespace, f"{namespace}/{name}" if namespace else name, number, text)


class Contents(msgspec.Struct):
    """What the files have, beside the objects in the store."""

    record: DumpRecord | None = None
    newest_time: float = 0  # The newest past timestamp.
    is_must_gather: bool = False


def read_files(paths: Iterable[Path], store: Store) -> Contents:
    """Adds every object that the reports read to the store. Raises ClusterError, which names the file."""
    reader = _Reader(store)
    for path in paths:
        objects_before = reader.objects
        for file in reader.files_under(path) if path.is_dir() else [path]:
            reader.read(file)
        if reader.objects == objects_before and not reader.contents.record:
            raise ClusterError(f"{path} has no Kubernetes object that the reports read, such as a Node or a pod")
    return reader.contents


class _Reader:
    def __init__(self, store: Store) -> None:
        self.contents = Contents()
        self.objects = 0
        self._store = store
        self._newest, self._now = "", datetime.fromtimestamp(time.time(), UTC).isoformat()

    def files_under(self, folder: Path) -> Iterator[Path]:
        files, folders = _files_and_folders_in(folder)
        yield from files
        is_must_gather = any(folder.name == _GATHERED_FOLDER for folder in folders)
        self.contents.is_must_gather |= is_must_gather
        for other in folders:
            for file in self.files_under(other):
                # A must-gather has very many other files, and those that a collector failed to write may be broken.
                if not is_must_gather or BY_RESOURCE.keys() & file.relative_to(folder).with_suffix("").parts:
                    yield file

    def read(self, path: Path) -> None:
        try:
            with sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb") as file:
                self._store.add(self._kept(objects_in(file)))
        except ValueError as error:
            raise ClusterError(f"{path}: {error}") from None
        except RecursionError:
            raise ClusterError(f"{path}: nested too deeply") from None
        except sqlite3.OperationalError as error:
            raise ClusterError(f"{path}: cannot keep a working copy: {error}. Set TMPDIR") from None

    def _kept(self, objects: Iterable[Json]) -> Iterator[StoredObject]:
        for item in objects:
            if RECORD_FIELD in item:
                self._keep_record(item[RECORD_FIELD])
            elif is_saved_kind(item.get("apiVersion"), item.get("kind")):
                text = msgspec.json.encode(item).decode()
                self._note_times(text)
                self.objects += 1
                yield stored(item, text)

    def _keep_record(self, given: object) -> None:
        if isinstance(given, dict) and str(given.get("version")) != str(FORMAT_VERSION):
            raise ValueError(f"this dump has the format {given.get('version')}. Upgrade volume-limits to read it")
        record = msgspec.convert(given, DumpRecord)
        if self.contents.record not in (None, record):
            raise ValueError("this is a second dump, and two would mix their times. Name one of them")
        self.contents.record = record

    def _note_times(self, text: str) -> None:
        """Kubernetes writes all times in UTC, so their texts sort as they do."""
        for moment in _TIMESTAMP.findall(text):
            if self._newest < moment <= self._now:
                with contextlib.suppress(ValueError):  # It is reported as a decode error where it matters.
                    self.contents.newest_time, self._newest = parse_timestamp(f"{moment}Z"), moment


def _files_and_folders_in(folder: Path) -> tuple[list[Path], list[Path]]:
    shown = [entry for entry in sorted(folder.iterdir()) if not entry.name.startswith(".")]
    files = [entry for entry in shown if entry.suffix.lower() in SUFFIXES and entry.is_file()]
    return files, [entry for entry in shown if entry.is_dir() and not entry.is_symlink()]
