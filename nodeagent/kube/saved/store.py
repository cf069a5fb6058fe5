"""Holds saved objects in a temporary database, so that they can be listed and looked up without filling the memory."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from nodeagent.base.objects import Json

PAGE_SIZE = 500


class StoredObject(NamedTuple):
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
            objects,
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
