"""Reads the files that --from names into a store."""

import contextlib
import re
import sqlite3
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from nodeagent.base.objects import Json, parse_timestamp
from nodeagent.kube.errors import ClusterError
from nodeagent.kube.saved.documents import objects_in
from nodeagent.kube.saved.kinds import BY_RESOURCE, is_saved_kind
from nodeagent.kube.saved.record import FORMAT_VERSION, RECORD_FIELD, DumpRecord
from nodeagent.kube.saved.store import Store, StoredObject, stored

STANDARD_INPUT = Path("-")
SUFFIXES = (".json", ".yaml", ".yml")
_GATHERED_FOLDER = "cluster-scoped-resources"  # Every must-gather has one.
# Not deletionTimestamp, which is when a pod's grace will end.
_TIMESTAMP = re.compile(
    r'(?:ionTimestamp(?<!deletionTimestamp)|lastTimestamp|Time|"time|timeAdded|edAt)":"(\d{4}-\d\d-\d\dT[\d:]{8})'
)


@dataclass
class Contents:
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
        is_must_gather = any(each.name == _GATHERED_FOLDER for each in folders)
        self.contents.is_must_gather |= is_must_gather
        for each in folders:
            for file in self.files_under(each):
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
                with contextlib.suppress(ValueError):  # It is reported as a misfit where it matters.
                    self.contents.newest_time, self._newest = parse_timestamp(f"{moment}Z"), moment


def _files_and_folders_in(folder: Path) -> tuple[list[Path], list[Path]]:
    shown = [each for each in sorted(folder.iterdir()) if not each.name.startswith(".")]
    files = [each for each in shown if each.suffix.lower() in SUFFIXES and each.is_file()]
    return files, [each for each in shown if each.is_dir() and not each.is_symlink()]
