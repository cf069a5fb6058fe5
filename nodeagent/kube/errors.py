"""The errors of cluster access. They have a module of their own so that `--help` loads no client."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nodeagent.base.gaps import Gap


class ClusterError(Exception):
    """The cluster could not be found, reached or read. The message says why, in a user's words."""


class NoAccessError(ClusterError):
    """Some objects cannot be read, and a report may do without them: they are forbidden, or were not saved."""


class NotSavedError(NoAccessError):
    def __init__(self, gap: "Gap") -> None:
        super().__init__(gap.cause)
        self.gap = gap
