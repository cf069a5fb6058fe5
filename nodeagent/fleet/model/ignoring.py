"""The annotation by which an object's owner accepts findings about that object."""

from nodeagent.base.names import IGNORE_ANNOTATION
from nodeagent.base.schema import ApiObject


def kinds_ignored_on(item: ApiObject) -> frozenset[str] | None:
    """The kinds of finding that the annotation lists, in lower case. None for an object without the annotation."""
    listed = item.metadata.annotations.get(IGNORE_ANNOTATION)
    return frozenset(listed.lower().replace(",", " ").split()) if listed else None
