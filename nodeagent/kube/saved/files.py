"""Opens each file that a path of --from stands for: the file itself, or the files in a folder or an archive."""

import bz2
import contextlib
import gzip
import io
import lzma
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any

from nodeagent.kube.errors import ClusterError

SUFFIXES = (".json", ".jsonl", ".yaml", ".yml", ".kyaml")
MOST_FOLDER_LEVELS = 64  # A must-gather has about ten.
# A must-gather unpacks to some tens of times its size.
MOST_UNPACKED, MOST_TIMES_UNPACKED = 2**30, 500  # An archive may unpack to the larger of the two.

_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open, b"BZh": bz2.open}
_ZIP_START, _TAR_MARK, _TAR_MARK_AT = b"PK\3\4", b"ustar", 257
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_ODD_HEADER = (RuntimeError, ValueError, OverflowError, MemoryError)  # A password, or a wrong offset or size.

Files = Iterator[tuple[str, io.BufferedReader]]  # Each with its name in the folder or archive. A file alone has none.


def files_at(path: Path, on_read: Callable[[int], None]) -> Files:
    """Each file is open only until the next is asked for. `on_read` is told the size of each piece that is read."""
    if path.is_dir():
        yield from _in_folder(path, path, on_read)
        return
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file, _refusing_damage(path):
        stream = _streamed(path, file, on_read)
        if unpack := next((unpack for start, unpack in _UNPACKERS.items() if stream.peek().startswith(start)), None):
            stream = _streamed(path, unpack(stream), on_read, is_unpacked=True)
        if stream.peek().startswith(_ZIP_START):
            yield from _in_zip(path, file, on_read)
        elif stream.peek().startswith(_TAR_MARK, _TAR_MARK_AT):
            yield from _in_tar(path, stream)
        else:
            yield "", stream


def _in_folder(root: Path, folder: Path, on_read: Callable[[int], None]) -> Files:
    if len(folder.parts) - len(root.parts) > MOST_FOLDER_LEVELS:
        raise ClusterError(f"{root}: its folders are nested more than {MOST_FOLDER_LEVELS} deep, which is the limit")
    for entry in sorted(folder.iterdir()):
        if entry.is_dir() and not entry.is_symlink() and not entry.name.startswith("."):
            yield from _in_folder(root, entry, on_read)
        elif _may_have_objects(entry.name) and entry.is_file():
            with entry.open("rb") as file:
                yield str(entry.relative_to(root)), _streamed(entry, file, on_read)


def _in_zip(path: Path, file: Any, on_read: Callable[[int], None]) -> Files:
    if not file.seekable():
        raise ClusterError(f"{path}: a zip archive cannot be read from a pipe. Name its file")
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if _may_have_objects(member.filename)]
        _check_unpacked_size(path, sum(member.file_size for member in members))
        for member in members:
            yield member.filename, _streamed(path, archive.open(member), on_read)


def _in_tar(path: Path, stream: io.BufferedReader) -> Files:
    size = 0
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # There may be millions.
            _check_unpacked_size(path, size := size + abs(member.size))
            if member.isfile() and _may_have_objects(member.name):
                yield member.name, _streamed(path, archive.extractfile(member), lambda _: None)
    while stream.read(2**20):  # The checksum comes last.
        pass


def _may_have_objects(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not any(
        part.startswith(".") for part in PurePath(name).parts if part != ".."
    )


def _check_unpacked_size(path: Path, size: int) -> None:
    if size > MOST_UNPACKED and not (path.is_file() and size <= MOST_TIMES_UNPACKED * path.stat().st_size):
        most = f"{MOST_UNPACKED >> 30} GiB and more than {MOST_TIMES_UNPACKED} times its size"
        raise ClusterError(f"{path}: it unpacks to more than {most}, which is the limit. If you trust it, unpack it")


@contextlib.contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE + _ODD_HEADER as error:
        raise ClusterError(
            f"{path}: cannot be read: {str(error) or 'a wrong size'}. Is it damaged or cut off?"
        ) from None


def _streamed(path: Path, file: Any, on_read: Callable[[int], None], is_unpacked: bool = False) -> io.BufferedReader:
    return io.BufferedReader(_Counted(path, file, on_read, is_unpacked), 2**16)


class _Counted(io.RawIOBase):
    def __init__(self, path: Path, file: Any, on_read: Callable[[int], None], is_unpacked: bool) -> None:
        self._path, self._file, self._on_read, self._is_unpacked, self._size = path, file, on_read, is_unpacked, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _refusing_damage(self._path):
            count: int = self._file.readinto(buffer)
        self._size += count
        self._on_read(count)
        if self._is_unpacked:
            _check_unpacked_size(self._path, self._size)
        return count
