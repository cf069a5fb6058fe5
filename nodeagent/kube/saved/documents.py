"""The objects in one saved file, whichever way kubectl or the API server has wrapped them."""

import io
import json
from collections.abc import Iterable, Iterator
from typing import BinaryIO, cast

import msgspec

from nodeagent.base.objects import Json
from nodeagent.kube.saved.entries import Entry, Mark
from nodeagent.kube.saved.json_entries import json_entries
from nodeagent.kube.saved.yaml_entries import yaml_entries


def objects_in(file: BinaryIO) -> Iterator[Json]:
    """Each object, and after a list's items the list itself without them. Raises ValueError for a broken file."""
    buffered = io.BufferedReader(cast(io.RawIOBase, file))
    start = buffered.peek()
    encoding = json.detect_encoding(start)  # Windows PowerShell writes UTF-16.
    is_json = start.decode(encoding, errors="replace").lstrip().startswith(("{", "["))
    with io.TextIOWrapper(buffered, encoding, errors="replace") as text:
        yield from _objects(json_entries(text) if is_json else yaml_entries(text))


def _objects(entries: Iterable[Entry]) -> Iterator[Json]:
    fields: Json = {}
    kindless: list[bytes] = []  # The items of a NodeList or the like, whose kind may come after them.
    for name, value in entries:
        # Outputs that were appended to one YAML file have nothing between them, so a field repeats.
        if name is Mark.END or name in fields:
            yield from _at_the_end(fields, kindless)
            fields, kindless = {}, []
        if isinstance(name, str):
            fields[name] = value
        elif name is Mark.ITEM and isinstance(value, dict):
            if isinstance(value.get("items"), list):  # As `jq --slurp` makes of several lists.
                yield from _objects([*value.items(), *((Mark.ITEM, each) for each in value["items"]), (Mark.END, None)])
            elif "kind" in value:
                yield value
            else:
                kindless.append(msgspec.json.encode(value))


def _at_the_end(fields: Json, kindless: Iterable[bytes]) -> Iterator[Json]:
    if "apiVersion" in fields and "items" in fields and "kind" not in fields:
        raise ValueError("the file is cut off: its list has no `kind`, which comes after the items")
    of_its_items = {"apiVersion": fields.get("apiVersion"), "kind": str(fields.get("kind")).removesuffix("List")}
    for text in kindless:
        yield msgspec.json.decode(text) | of_its_items
    yield fields
