"""What `validate` shows of some files."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from nodeagent.base.objects import Json
from nodeagent.base.text import some_of
from nodeagent.base.yamltext import TextError
from nodeagent.fleet.reports.parts import documents
from nodeagent.fleet.reports.preview import Preview, offline_warnings
from nodeagent.fleet.reports.proposal import Proposal


@dataclass(frozen=True)
class Validation:
    files: Mapping[str, Proposal]  # By name.
    preview: Preview | None = None  # With --against-cluster.

    @property
    def errors(self) -> list[tuple[str, TextError]]:
        return [(name, error) for name, proposal in self.files.items() for error in proposal.errors]

    @property
    def warnings(self) -> list[str]:
        """Each warning once, however many nodes it concerns."""
        if self.preview is None:
            return list(offline_warnings(self.files.values()))
        nodes = defaultdict(list)
        for change in self.preview.changes:
            for warning in change.warnings:
                nodes[f"{change.driver}: {warning}"].append(change.node)
        return [*self.preview.warnings, *(f"on {some_of(names)}, {warning}" for warning, names in nodes.items())]

    def document(self) -> Json:
        document = {
            "valid": not self.errors,
            "rules": sum(proposal.rule_count for proposal in self.files.values()),
            "errors": [{"file": name, "line": error.line, "message": error.message} for name, error in self.errors],
            "warnings": self.warnings,
        }
        if preview := self.preview:
            document["changes"] = documents(preview.changes)
            document["notes"] = preview.notes + preview.warnings
            document["unchecked"] = preview.unchecked
        return document
