"""What each kind of problem means, for a reader who has not met it."""

import functools
from collections.abc import Mapping
from importlib.resources import files

import msgspec

from nodeagent.fleet.problems.kinds import Kind


class GlossaryEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    means: str
    do: str
    page: str


@functools.cache
def glossary() -> Mapping[Kind, GlossaryEntry]:
    text = files("nodeagent.fleet.problems").joinpath("kinds.yaml").read_bytes()
    return msgspec.yaml.decode(text, type=dict[Kind, GlossaryEntry])
