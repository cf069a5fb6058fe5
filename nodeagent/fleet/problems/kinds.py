"""Something in a fleet that needs a person."""

from pydantic import Field

from nodeagent.base.values import value

# These are worth knowing, and `--check` passes over them.
WARNINGS = frozenset(
    {
        "AttachmentLeftover",
        "CountAtRisk",
        "CountMissing",
        "LimitBelowUse",
        "NodeFull",
        "RuleAboveDiscovered",
        "SlotsStranded",
    }
)


@value
class Problem:
    kind: str
    subject: str  # As kubectl names it: node/NAME, pod/NAMESPACE/NAME or configmap/NAME.
    message: str
    node: str | None = None
    driver: str | None = None
    rule: str | None = None  # For overrides.rules, where a rule is the remedy.
    rule_warning: str | None = Field(default=None, exclude=True)  # The message ends with it too.
    is_meant: bool = Field(default=False, exclude=True)  # An admin asked for no more, which makes it a warning.

    @property
    def is_warning(self) -> bool:
        return self.is_meant or self.kind in WARNINGS
