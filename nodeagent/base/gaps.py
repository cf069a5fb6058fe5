"""What saved objects are known to lack, or may lack."""

from collections.abc import Mapping

from nodeagent.base.records import Record


class Gaps(Record):
    """The gaps that no single request shows. A live cluster has none. Each mapping gives the cause by subject."""

    certain: Mapping[str, str] = {}
    possible: Mapping[str, str] = {}
    unseen_namespaces: frozenset[str] = frozenset()  # They have volumes, and their pods were not saved.
    lacks_namespaces: bool = False  # Those, or others of which nothing is known.
    is_unfit_to_plan: bool = False  # Objects are missing that take room, so `fit` would find too much.

    @property
    def causes(self) -> Mapping[str, str]:
        return {**self.certain, **self.possible}
