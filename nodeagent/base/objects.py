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


def key_of(item: Json) -> str:
    metadata = item["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if "namespace" in metadata else str(metadata["name"])


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
