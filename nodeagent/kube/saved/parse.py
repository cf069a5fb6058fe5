"""Reads the objects in one JSON or YAML file, one at a time, so that a long list is never in memory whole.

PyYAML's loaders build a whole document first, which for a large cluster takes gigabytes.
"""

import io
import itertools
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import ijson
import msgspec
import yaml

from nodeagent.base.objects import Json

# Of one object. By default etcd stores at most 1.5 MiB, which indentation makes several times as long.
# Objects in support bundles nest up to about 40 levels deep.
MOST_CHARACTERS, MOST_TOKENS, MOST_LEVELS = 16 * 2**20, 1_000_000, 100
# What the aliases of one file may stand for: so many characters, plus so many times the file's own length.
# kubectl writes no aliases.
MOST_REPEATED, MOST_TIMES_REPEATED = 2**20, 10
CHUNK = 2**14

_TOO_DEEP = f"it is nested more than {MOST_LEVELS} levels deep, which is the limit"
_START_OF_LOGS = b"==== START logs for container"
_HAS_LOGS = "it has logs between its lists. Ask for `kubectl cluster-info dump -A --output-directory=FOLDER` instead"

Tokens = Iterator[tuple[str, Any]]  # As ijson gives them. The type `plain` is for a YAML scalar without quotes.
_END_OF_ARRAY = ("end_array", None)
_YAML_STARTS = {yaml.MappingStartEvent: ("start_map", None), yaml.SequenceStartEvent: ("start_array", None)}
_YAML_ENDS = {yaml.MappingEndEvent: [("end_map", None)], yaml.SequenceEndEvent: [_END_OF_ARRAY]}

_JSON_START = re.compile(r"[\[{](?![\s\[{]*(#|\w+:))")  # KYAML begins with a brace too, but its keys are bare.
# Files that were joined may each have had one, which then starts a line or follows the end of a document.
_BYTE_ORDER_MARK = re.compile(r"\ufeff(?<![^\n}\]]\ufeff)")
_MANY_DIGITS = b"0" * 2000  # Python converts up to 4300, and a number may span two chunks.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_ESCAPE_IN_A_NUMBER = re.compile(r"[0-9]{20}\\u003")
# kubectl puts quotes around any text that looks like one of these, or like any other number.
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,18}|[1-9](\.[0-9]+)?e\+[01][0-9])")  # Go may write a large one as 2e+09.


def objects_in(file: io.BufferedReader) -> Iterator[Json]:
    """Each object, and after a list's items the list itself without them. Raises ValueError for a broken file."""
    start = file.peek()
    encoding = json.detect_encoding(start)  # Windows PowerShell writes UTF-16.
    opening = start.decode(encoding, errors="replace").strip()
    if not opening or opening.lower().startswith(("error: ", "error from server")):
        raise ValueError("it is empty or has an error message, so the command that wrote it has probably failed")
    with io.TextIOWrapper(file, encoding, errors="replace") as text:
        yield from _Parser(text, is_json=_JSON_START.match(opening) is not None).objects()


class _Parser:
    def __init__(self, file: io.TextIOWrapper, is_json: bool) -> None:
        self._file = file
        self._chunk = b""  # The latest.
        self._lines = 1, 1  # The first and the last line of the latest piece.
        self._characters = self._object_start = self._repeated = 0
        self._anchors: dict[str, bytes] = {}  # Each one's value, as JSON.
        if is_json:  # Not with `use_float`, which makes an integer beyond 64 bits an error.
            pieces = ijson.from_iter(map(_with_long_numbers_broken, self._pieces()))
            self._source: Tokens = ijson.basic_parse(pieces, multiple_values=True)
        else:
            self._source = self._yaml_tokens(iter(yaml.CBaseLoader(ijson.from_iter(self._pieces())).get_event, None))
        self._tokens = _limited(self._source)  # Anew for each object.

    def objects(self) -> Iterator[Json]:
        try:
            while token := next(self._tokens, None):
                yield from self._objects(token[0], 0)
        except RecursionError:  # Of anchors within anchors.
            raise ValueError(_TOO_DEEP) from None
        except yaml.reader.ReaderError:
            raise ValueError("not a text file, a zip or tar archive, or a file of gzip, xz or bzip2") from None
        except (yaml.MarkedYAMLError, ijson.JSONError, ArithmeticError) as error:
            raise ValueError(_HAS_LOGS if _START_OF_LOGS in self._chunk else self._syntax_error(error)) from None
        finally:
            del self._source, self._tokens  # A cycle through ijson's C code, which Python's collector cannot see.

    def _syntax_error(self, error: Exception) -> str:
        if isinstance(error, yaml.MarkedYAMLError):
            return f"line {error.problem_mark.line + 1 if error.problem_mark else 1}: not valid YAML: {error.problem}"
        first, last = self._lines
        where = f"lines {first} to {last}" if last > first + 1 else f"line {first}"
        text = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        if isinstance(error, ArithmeticError) or _ESCAPE_IN_A_NUMBER.search(text):
            return f"{where}: a number is out of range"
        cause = text.splitlines()[0].partition("error: ")[2].rstrip(".")  # The other lines quote the file.
        return f"{where}: not valid JSON: {cause}" + ("" if self._chunk else ". Is the file cut off?")

    def _pieces(self) -> Iterator[bytes]:
        """ijson's errors have no position, so the first chunk goes line by line. That is too slow for the others."""
        while text := self._file.read(CHUNK) + self._file.readline(CHUNK):
            is_first, self._chunk = not self._characters, _BYTE_ORDER_MARK.sub("", text).encode()
            self._characters += len(text)
            if self._characters - self._object_start > MOST_CHARACTERS:
                raise ValueError(f"an object is longer than {MOST_CHARACTERS >> 20} MiB, which is the limit")
            for piece in filter(None, self._chunk.splitlines(keepends=True) if is_first else [self._chunk]):
                self._lines = self._lines[1], self._lines[1] + piece.count(b"\n")
                yield piece
        self._chunk, self._lines = b"", (self._lines[1], self._lines[1])

    def _yaml_tokens(self, events: Iterator[Any]) -> Tokens:
        token: tuple[str, Any]
        for event in events:
            if type(event) is yaml.ScalarEvent:
                token = "string" if event.style else "plain", event.value
            elif type(event) in _YAML_STARTS:
                token = _YAML_STARTS[type(event)]
            else:
                yield from self._repeat(event) if type(event) is yaml.AliasEvent else _YAML_ENDS.get(type(event), ())
                continue
            if event.anchor:
                value = _value(token[0], token[1], _limited(self._yaml_tokens(events)), 0)
                self._anchors[event.anchor] = msgspec.json.encode(value)
                yield from self._repeat(event)
            else:
                yield token

    def _repeat(self, event: Any) -> Tokens:
        if event.anchor not in self._anchors:
            raise yaml.MarkedYAMLError(problem="an alias names no anchor", problem_mark=event.start_mark)
        self._repeated += len(self._anchors[event.anchor])
        if self._repeated > MOST_REPEATED + MOST_TIMES_REPEATED * self._characters:
            most = f"{MOST_REPEATED >> 20} MiB plus {MOST_TIMES_REPEATED} times its length"
            raise ValueError(f"its aliases expand to more than {most}, which is the limit")
        yield from ijson.basic_parse(self._anchors[event.anchor])

    def _objects(self, start: str, level: int) -> Iterator[Json]:
        """The objects in the value that has begun. Lists may be inside an array, as `jq --slurp` writes them."""
        if level > MOST_LEVELS:
            raise ValueError(_TOO_DEEP)
        if start == "start_map":
            yield from self._object_or_list(level)
        while start == "start_array" and (token := next(self._tokens)) != _END_OF_ARRAY:
            yield from self._objects(token[0], level + 1)

    def _object_or_list(self, level: int) -> Iterator[Json]:
        fields: Json = {}
        kindless: list[bytes] = []  # The items of a NodeList or the like, whose kind may come after them.
        while (key := next(self._tokens))[0] != "end_map":
            name, (kind, scalar) = _name(key[1]), next(self._tokens)
            if name in fields and level == 0:  # Outputs that were appended to one YAML file have nothing between them.
                yield from self._finished(fields, kindless)
                fields, kindless = {}, []
            if (name, kind) != ("items", "start_array"):
                fields[name] = _value(kind, scalar, self._tokens, level + 1)
                continue
            fields[name] = []
            for item in self._objects(kind, level + 1):
                if "kind" in item:
                    yield item
                elif "metadata" in item:
                    kindless.append(msgspec.json.encode(item))
        yield from self._finished(_merged(fields), kindless)

    def _finished(self, fields: Json, kindless: list[bytes]) -> Iterator[Json]:
        if "apiVersion" in fields and "items" in fields and "kind" not in fields:
            raise ValueError("the file is cut off: its list has no `kind`, which comes after the items")
        if "metadata" in fields:
            self._object_start, self._tokens = self._characters, _limited(self._source)
        of_items = {"apiVersion": fields.get("apiVersion"), "kind": str(fields.get("kind") or "").removesuffix("List")}
        yield from (msgspec.json.decode(text) | of_items for text in kindless)
        yield fields


def _limited(tokens: Tokens) -> Tokens:
    def refuse_more() -> Tokens:
        for _ in tokens:
            raise ValueError(f"an object has more than {MOST_TOKENS:,} keys, values and brackets, which is the limit")
        yield from ()

    return itertools.chain(itertools.islice(tokens, MOST_TOKENS), refuse_more())


def _value(kind: str, scalar: Any, tokens: Tokens, level: int) -> Any:
    """The value that begins with that token."""
    if kind == "plain":
        is_integer = scalar[:1] in "-0123456789" and _INTEGER.fullmatch(scalar)
        return int(Decimal(scalar)) if is_integer else _CONSTANTS.get(scalar, scalar)
    if level > MOST_LEVELS:
        raise ValueError(_TOO_DEEP)
    if kind == "start_map":
        fields: Json = {}
        for kind, key in tokens:
            if kind == "end_map":
                return _merged(fields) if "<<" in fields else fields
            name, (kind, scalar) = key if type(key) is str else _name(key), next(tokens)
            fields[name] = scalar if kind == "string" else _value(kind, scalar, tokens, level + 1)
    if kind == "start_array":
        return [_value(kind, scalar, tokens, level + 1) for kind, scalar in iter(tokens.__next__, _END_OF_ARRAY)]
    if isinstance(scalar, Decimal):
        return int(number) if (number := float(scalar)).is_integer() and abs(number) < 2**63 else number
    return scalar


def _name(key: object) -> str:
    if key is None:
        raise ValueError("the name of a field is not text. Is there an unfilled {{ }}?")
    return str(key)


def _merged(fields: Json) -> Json:
    """Applies YAML's merge key."""
    bases = fields.pop("<<", None)
    for base in bases if isinstance(bases, list) else [bases]:
        for name, value in base.items() if isinstance(base, dict) else ():
            fields.setdefault(name, value)
    return fields


def _with_long_numbers_broken(chunk: bytes) -> bytes:
    """Returns the chunk with an escaped digit in each very long run: the same text in a string, an error in a number.

    ijson's C backend can crash the process on an integer that Python refuses to convert, so it must never see one.
    """
    if _MANY_DIGITS not in chunk.translate(_DIGITS_TO_ZERO):  # Far faster than the search below.
        return chunk
    return re.sub(rb"([0-9]{%d})([0-9])" % len(_MANY_DIGITS), rb"\1\\u003\2", chunk)
