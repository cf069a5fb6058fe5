"""Turns the text of an overrides file into rules, or into errors that name line, rule and field."""

import base64
import re

import pydantic
from pydantic_core import ErrorDetails

from nodeagent.base.objects import Json
from nodeagent.base.yamltext import Located, TextError, read_documents
from nodeagent.rules.datafile import FileError, field_text, path_and_message, with_input
from nodeagent.rules.rule import Rule
from nodeagent.rules.strict import Strict

MAX_BYTES = 512 * 1024
MAX_RULES = 2000
MAX_DRIVERS = 50  # Each takes room in the report of every node.


class _Document(Strict):
    rules: list[Rule] | None = None


def files_in(config_map: Json) -> dict[str, bytes]:
    """Every key of a ConfigMap. kubectl puts a file that is not UTF-8 under `binaryData`."""
    texts = {key: (text or "").encode() for key, text in (config_map.get("data") or {}).items()}
    return texts | {key: base64.b64decode(data or "") for key, data in (config_map.get("binaryData") or {}).items()}


def looks_like_rules(text: bytes) -> bool:
    """Whether the text looks like override rules, even broken rules."""
    return all(re.search(rb"\b%b[\"']?\s*:" % word, text) for word in (b"rules", b"driver"))


def parse_rules(text: bytes) -> list[Rule]:
    """All the rules in the text, or FileError: half a file never applies."""
    if len(text) > MAX_BYTES:
        raise FileError([TextError(1, f"larger than {MAX_BYTES // 1024} KiB; split it over several keys")])
    try:
        documents = [document for document in read_documents(text) if document.data is not None]
    except TextError as error:
        raise FileError([error]) from None
    if sum(map(_rule_count, documents)) > MAX_RULES:
        raise FileError([TextError(1, f"more than {MAX_RULES} rules; split them over several keys")])

    rules: list[Rule] = []
    errors: list[TextError] = []
    rules_before = 0
    for document in documents:
        try:
            rules += _parse_document(document)
        except TextError as error:
            errors.append(error)
        except pydantic.ValidationError as invalid:
            errors += [_describe(details, document, rules_before) for details in invalid.errors()]
        rules_before += _rule_count(document)
    if len({rule.driver for rule in rules}) > MAX_DRIVERS:
        errors.append(TextError(1, f"names more than {MAX_DRIVERS} different drivers"))
    if errors:
        raise FileError(list({str(error): error for error in errors}.values()))
    return rules


def _rule_count(document: Located) -> int:
    return len(document.children["rules"].children) if "rules" in document.children else 0


def _parse_document(document: Located) -> list[Rule]:
    if not isinstance(document.data, dict):
        raise TextError(document.line, "expected `rules:` at the top, with the list of rules under it")
    return _Document.model_validate(document.data).rules or []


def _describe(details: ErrorDetails, document: Located, rules_before: int) -> TextError:
    path, message = path_and_message(details)
    if path[2:3] == ("reserveInterfaces",) and "error" not in details.get("ctx", {}):
        path, message = path[:3], with_input('must be a whole number from 1 up, or "max"', details)

    where, fields = [], path
    if len(path) > 1 and isinstance(path[1], int):
        where, fields = [f"rule {rules_before + path[1] + 1}"], path[2:]
    if fields:
        where.append(field_text(fields))
    return TextError(document.line_of(path), f"{', '.join(where)}: {message}")
