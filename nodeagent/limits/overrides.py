"""What admins have put in ConfigMaps: rule sets, and the messages of a full node."""

import contextlib
from collections.abc import Iterable, Iterator

from nodeagent.base import names
from nodeagent.base.objects import Json, labels_of, name_of
from nodeagent.findings import Failure, Reading, RuleSet
from nodeagent.rules.datafile import FileError
from nodeagent.rules.file import files_in, parse_rules
from nodeagent.rules.owners import Owners
from nodeagent.rules.refusals import Refusals, parse_refusals

MAX_DRIVERS_IN_ALL = 300  # Each takes room in the status and the report of every node that it matches.


def within_bounds(readings: Iterable[Reading]) -> Iterator[Reading]:
    drivers: set[str] = set()
    for reading in readings:
        named = {rule.driver for rule in reading.rules} if isinstance(reading, RuleSet) else set()
        if len(drivers | named) > MAX_DRIVERS_IN_ALL:
            message = f"with this key, the rules name more than {MAX_DRIVERS_IN_ALL} different drivers"
            yield Failure(message, reading.part, may_lower_a_limit=True)
        else:
            drivers |= named
            yield reading


def read_key(config_map: str, key: str, text: bytes) -> RuleSet | Failure:
    try:
        return RuleSet(config_map, key, parse_rules(text))
    except FileError as error:
        return Failure(f"ConfigMap {config_map}, key {key}, {error}", f"{config_map}/{key}", may_lower_a_limit=True)


def read_keys(config_maps: Iterable[Json]) -> Iterator[tuple[str, RuleSet | Failure]]:
    """Reads each key of the ConfigMaps that have the overrides label, and gives it with its ConfigMap's name."""
    for config_map in config_maps:
        if names.OVERRIDES_LABEL in labels_of(config_map):
            for key, text in files_in(config_map).items():
                yield name_of(config_map), read_key(name_of(config_map), key, text)


def owners_in(config_maps: Iterable[Json]) -> Owners:
    """The owner kinds that admins have added, as the chart stores `rescue.owners`: a kind on each line."""
    labelled = (config_map for config_map in config_maps if names.OWNERS_LABEL in labels_of(config_map))
    texts = (text for config_map in labelled for text in (config_map.get("data") or {}).values())
    return Owners(frozenset(kind.lower() for text in texts for kind in text.split()))


def refusals_in(config_maps: Iterable[Json]) -> Refusals:
    """The refusals that admins have added, as the chart stores them.

    An agent does not start with a broken table, so a broken table is not in force.
    """
    files = []
    for config_map in config_maps:
        if names.REFUSALS_LABEL in labels_of(config_map):
            with contextlib.suppress(FileError):
                files += [parse_refusals(text) for text in files_in(config_map).values()]
    return Refusals(tuple(files))
