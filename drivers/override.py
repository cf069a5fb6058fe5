"""The `override` driver: the rules in the admin's ConfigMaps."""

from collections.abc import Iterable

from nodeagent.base.objects import name_of
from nodeagent.findings import Failure, NodeView, Reading
from nodeagent.limits.inputs import read_key, within_bounds
from nodeagent.rules.rule import files_in


class OverrideDriver:
    reads_sysfs = False

    def __init__(self) -> None:
        self._parsed: dict[tuple[str, str, bytes], Reading] = {}

    def inspect(self, node: NodeView) -> Iterable[Reading]:
        if node.config_maps is None:
            return [Failure("the ConfigMaps cannot be read from the API server")]
        files = [(name_of(source), key, text) for source in node.config_maps for key, text in files_in(source).items()]
        self._parsed = {file: self._parsed.get(file) or read_key(*file) for file in files}
        return list(within_bounds(self._parsed[file] for file in sorted(files)))
