"""Reads what all Kubernetes objects share. They are plain dicts."""

from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]


def dig(item: Any, *path: str) -> Any:
    """Follows a path through nested dicts. The API omits empty fields or sends null: both give None."""
    for step in path:
        if item is None:
            return None
        item = item.get(step)
    return item


def name_of(item: Json) -> str:
    return str(item["metadata"]["name"])


def labels_of(item: Json | None) -> dict[str, str]:
    return dig(item, "metadata", "labels") or {}


def annotations_of(item: Json | None) -> dict[str, str]:
    return dig(item, "metadata", "annotations") or {}


def version_of(item: Json) -> int:
    return int(item["metadata"]["resourceVersion"])


def is_terminating(item: Json | None) -> bool:
    return bool(dig(item, "metadata", "deletionTimestamp"))


def owner_reference(kind: str, owner: Json) -> Json:
    return {"apiVersion": "v1", "kind": kind, "name": name_of(owner), "uid": owner["metadata"]["uid"]}


def key_of(item: Json) -> str:
    metadata = item["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if "namespace" in metadata else str(metadata["name"])


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def created_at(item: Json) -> float:
    return parse_timestamp(item["metadata"]["creationTimestamp"])


def last_written(item: Json, *path: str) -> float:
    """When a manager of that field last changed the object, or 0. The change may have been to another field."""
    keys = [f"f:{step}" for step in path]
    records = item["metadata"].get("managedFields") or ()
    times = (record.get("time") for record in records if dig(record, "fieldsV1", *keys) is not None)
    return max(map(parse_timestamp, filter(None, times)), default=0)


def has_taint(node: Json, key: str) -> bool:
    return any(taint["key"] == key for taint in dig(node, "spec", "taints") or ())


def namespace_of(item: Json) -> str | None:
    return dig(item, "metadata", "namespace")  # type: ignore[no-any-return]
