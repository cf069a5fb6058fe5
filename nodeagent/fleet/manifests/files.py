"""The objects in files of manifests, each with the place where it stands."""

import bisect
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from nodeagent.base.names import is_dns_name
from nodeagent.base.objects import Json
from nodeagent.base.records import Record, T
from nodeagent.base.schema import ApiObject, Schema
from nodeagent.base.yamltext import Bounds, Located, TextError, read_documents

# A chart's CRDs take most of that. Some charts repeat a key, and kubectl and Helm then take the last.
BOUNDS = Bounds(values=2_000_000, characters=64 * 2**20, depth=100, allows_duplicate_keys=True)

BOOLEANS = dict.fromkeys(("true", "yes", "y", "on"), "true") | dict.fromkeys(("false", "no", "n", "off"), "false")

_TEMPLATE_COMMENT = re.compile(rb"# Source: (\S+)")  # As Helm writes it above each object.
_HELM_PULL_FIELDS = {"Pulled", "Digest"}  # Helm prints these first, for a chart from a registry.
_PATH_IN_ERROR = re.compile(r" - at `\$(.*)`$")
_BOOLEAN_FIELDS = {"globalDefault", "hostNetwork", "hostUsers", "paused", "suspend"}  # Of those that are read.
_CLUSTER_KINDS = {"Namespace", "PersistentVolume", "StorageClass", "PriorityClass", "RuntimeClass"}

Path = tuple[str | int, ...]


class ManifestError(ValueError):
    def __init__(self, file: str, line: int, message: str) -> None:
        super().__init__(f"{file}:{line}: {message}")


class Source(Record):
    file: str
    line: int
    template: str | None = None  # The chart's file from which Helm made the object.

    def __str__(self) -> str:
        return self.template or f"{self.file}:{self.line}"


class Manifest(Record, eq=False):
    kind: str  # With its API group, but for the core's.
    item: Json  # Every scalar is text, and no field is null.
    source: Source
    located: Located

    @property
    def short_kind(self) -> str:
        return self.kind.partition(".")[0]

    @property
    def subject(self) -> str:
        """As findings name an object."""
        return f"{self.short_kind.lower()}/{self.read(ApiObject).metadata.key}"

    def read(self, schema: type[Schema]) -> Schema:
        return self.read_part(self.item, schema, ())

    def read_part(self, part: object, schema: type[T], path: Path) -> T:
        """Reads what stands at `path`, or was made from that. Raises ManifestError for a field of the wrong type."""
        try:
            return msgspec.convert(part, schema, strict=False)
        except msgspec.ValidationError as error:
            message, *within = _PATH_IN_ERROR.split(str(error))
            steps = (int(step) if step.isdecimal() else step for step in re.findall(r"\w+", "".join(within)))
            expected = "expected a quantity, such as 500m or 10Gi" if "regex" in message else message.lower()
            raise self.error((*path, *steps), expected.replace("`", "").replace(" | null", "")) from None

    def error(self, path: Path, message: str) -> ManifestError:
        field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
        origin = f" (from {self.source.template})" if self.source.template else ""
        return ManifestError(self.source.file, self.located.line_of(path), f"{field}: {message}{origin}")


def manifests_in(file: str, text: bytes, namespace: str) -> Iterator[Manifest]:
    """An object that names no namespace gets `namespace`. Raises ManifestError."""
    try:
        documents = read_documents(text, BOUNDS)
    except TextError as error:
        raise ManifestError(file, error.line, error.message) from None
    comments = ((number, _TEMPLATE_COMMENT.match(line)) for number, line in enumerate(text.splitlines(), start=1))
    templates = {number: found[1].decode(errors="replace") for number, found in comments if found}
    lines, previous = list(templates), 0
    for document in documents:
        above = lines[bisect.bisect_left(lines, previous) : bisect.bisect_left(lines, document.line)]
        for located in _objects_in(document):
            yield _manifest(located, Source(file, located.line, templates[above[-1]] if above else None), namespace)
        previous = document.line


def _objects_in(document: Located) -> Iterator[Located]:
    data = document.data
    if isinstance(data, dict) and str(data.get("kind")).endswith("List") and "items" in data:
        yield from _objects_in(document.children["items"])
    elif isinstance(data, list):
        for item in document.children.values():
            yield from _objects_in(item)
    elif data and not (isinstance(data, dict) and data.keys() <= _HELM_PULL_FIELDS):
        yield document


def _manifest(located: Located, source: Source, namespace: str) -> Manifest:
    item = _cleaned(located.data, "")
    for field in ("kind", "apiVersion"):
        if not (isinstance(item, dict) and item.get(field) and isinstance(item[field], str)):
            raise ManifestError(source.file, source.line, f"this is no Kubernetes object, since it has no `{field}`")
    group = item["apiVersion"].rpartition("/")[0]
    manifest = Manifest(f"{item['kind']}.{group}".rstrip("."), item, source, located)
    metadata = item["metadata"] = manifest.read_part(item.get("metadata", {}), Json, ("metadata",))
    if "generateName" in metadata:
        metadata.setdefault("name", f"{metadata['generateName']}{source.line}")
    metadata["namespace"] = "" if item["kind"] in _CLUSTER_KINDS else metadata.get("namespace") or namespace
    if metadata["namespace"] and not is_dns_name(str(metadata["namespace"])):
        raise manifest.error(("metadata", "namespace"), "this is no name of a namespace")
    return manifest


def _cleaned(value: Any, field: str) -> Any:
    """Drops nulls, and spells booleans as JSON does."""
    if isinstance(value, dict):
        return {name: _cleaned(each, name) for name, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_cleaned(item, field) for item in value if item is not None]
    return BOOLEANS.get(value.lower(), value) if field in _BOOLEAN_FIELDS else value


def objects_of(manifests: Iterable[Manifest], kind: str, schema: type[Schema]) -> dict[str, Schema]:
    """The objects of one kind, by key. Of two with one key, the later is applied last."""
    items = (manifest.read(schema) for manifest in manifests if manifest.kind == kind)
    return {item.metadata.key: item for item in items}
