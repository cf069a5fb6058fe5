"""The `override` driver: the rules in the admin's ConfigMaps."""

from collections.abc import Iterable, Iterator

from nodeagent.findings import Failure, NodeView, Reading, RuleSet
from nodeagent.rulefile import RuleFileError, files_in, parse_rules
from nodeagent.values import name_of

MAX_DRIVERS_IN_ALL = 300  # Each takes room in the status and the report of every node that it matches.


class OverrideDriver:
    reads_sysfs = False

    def __init__(self) -> None:
        self._parsed: dict[tuple[str, str, bytes], Reading] = {}

    def inspect(self, node: NodeView) -> Iterable[Reading]:
        if node.config_maps is None:
            return [Failure("the ConfigMaps cannot be read from the API server")]
        files = [(name_of(found), key, text) for found in node.config_maps for key, text in files_in(found).items()]
        self._parsed = {file: self._parsed.get(file) or read_key(*file) for file in files}
        return list(_within_bounds(self._parsed[file] for file in sorted(files)))


def _within_bounds(readings: Iterable[Reading]) -> Iterator[Reading]:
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
