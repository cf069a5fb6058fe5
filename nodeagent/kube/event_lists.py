"""Reads the Events of some objects. The API server keeps no cache of Events, so each list is a search in etcd."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from nodeagent.fleet.model.events import EventObject, ReportedEvent, Subject, read_event
from nodeagent.kube.api import EVENTS, in_namespace, noting_forbidden
from nodeagent.kube.long_list import decoder_of
from nodeagent.kube.object_kinds import EVENTS_UNREAD
from nodeagent.kube.reader import ApiReader

MOST_NAMESPACES = 10  # For more, one search of the whole cluster is cheaper.


def read_events(api: ApiReader, subjects: Iterable[Subject]) -> tuple[dict[str, list[ReportedEvent]], dict[str, str]]:
    """The subjects' Events by key, the oldest first. And what may not be read, with the cause."""
    wanted = {subject.key: subject for subject in subjects}
    events: dict[str, list[ReportedEvent]] = {key: [] for key in wanted}
    unread: dict[str, str] = {}
    with noting_forbidden(EVENTS_UNREAD, unread):
        for path, selector in _searches(wanted.values()):
            for event in map(read_event.read, api.items(path, decoder_of(EventObject), fieldSelector=selector)):
                if event.subject in wanted:
                    events[event.subject].append(event)
    return {key: sorted(own, key=lambda event: event.last_at) for key, own in events.items()}, unread


def _searches(subjects: Collection[Subject]) -> Iterator[tuple[str, str]]:
    """Each as a path and a field selector."""
    is_widespread = len({subject.namespace for subject in subjects}) > MOST_NAMESPACES
    names = defaultdict(list)
    for subject in subjects:
        path = EVENTS if is_widespread else in_namespace(subject.namespace, "events")
        names[path, subject.kind].append(subject.name)
    for (path, kind), (first, *others) in names.items():
        yield path, f"involvedObject.kind={kind}" + ("" if others else f",involvedObject.name={first}")
