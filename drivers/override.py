"""The `override` driver: the rules in the admin's ConfigMaps."""

from collections.abc import Iterable

from nodeagent.findings import Failure, NodeView, Reading, RuleSet
from nodeagent.rulefile import RuleFileError, files_in, parse_rules
from nodeagent.values import name_of


class OverrideDriver:
    def __init__(self) -> None:
        self._parsed: dict[tuple[str, str, bytes], Reading] = {}

    def inspect(self, node: NodeView) -> Iterable[Reading]:
        if node.config_maps is None:
            return [Failure("the ConfigMaps cannot be read from the API server")]
        files = [(name_of(found), key, text) for found in node.config_maps for key, text in files_in(found).items()]
        self._parsed = {file: self._parsed.get(file) or read_key(*file) for file in files}
        return list(self._parsed.values())


def read_key(config_map: str, key: str, text: bytes) -> RuleSet | Failure:
    try:
        return RuleSet(config_map, key, parse_rules(text))
    except RuleFileError as error:
        return Failure(f"ConfigMap {config_map}, key {key}, {error}", part=f"{config_map}/{key}")
