"""The rule sets in override ConfigMaps."""

from collections.abc import Iterable, Iterator

from nodeagent.findings import Failure, Reading, RuleSet
from nodeagent.rules.file import RuleFileError, parse_rules

MAX_DRIVERS_IN_ALL = 300  # Each takes room in the status and the report of every node that it matches.


def within_bounds(readings: Iterable[Reading]) -> Iterator[Reading]:
    drivers: set[str] = set()
    for reading in readings:
        named = {rule.driver for rule in reading.rules} if isinstance(reading, RuleSet) else set()
        if len(drivers | named) > MAX_DRIVERS_IN_ALL:
            yield Failure(
                f"with this key, the rules name more than {MAX_DRIVERS_IN_ALL} different drivers", reading.part
            )
        else:
            drivers |= named
            yield reading


def read_key(config_map: str, key: str, text: bytes) -> RuleSet | Failure:
    try:
        return RuleSet(config_map, key, parse_rules(text))
    except RuleFileError as error:
        return Failure(f"ConfigMap {config_map}, key {key}, {error}", part=f"{config_map}/{key}")
