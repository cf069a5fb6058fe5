"""Something in a fleet that needs a person."""

from nodeagent.base.values import value

# These are worth knowing, and `--check` passes over them.
WARNINGS = frozenset({"AttachmentLeftover", "CountAtRisk", "CountMissing", "NodeFull", "SlotsStranded"})


@value
class Problem:
    kind: str
    subject: str  # As kubectl names it: node/NAME, pod/NAMESPACE/NAME or configmap/NAME.
    message: str
    node: str | None = None
    driver: str | None = None
    rule: str | None = None  # For overrides.rules, where a rule is the remedy.

    @property
    def is_warning(self) -> bool:
        return self.kind in WARNINGS
