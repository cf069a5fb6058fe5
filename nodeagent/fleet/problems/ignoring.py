"""Which findings someone has accepted, with `--ignore` or with an annotation."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from nodeagent.base.records import Record
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.problems.kinds import Kind


class Ignore(Record):
    """One use of `--ignore`."""

    kind: Kind
    subjects: str = "*"  # A glob.


def is_ignored(snapshot: Snapshot, kind: Kind, subject: str, flags: Iterable[Ignore] = ()) -> bool:
    if kind.lower() in snapshot.ignored_kinds.get(subject, ()):
        return True
    return any(flag.kind is kind and fnmatchcase(subject, flag.subjects) for flag in flags)
