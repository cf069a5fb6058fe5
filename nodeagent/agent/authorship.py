"""Who wrote each CSINode count. The API server names only the last writer, even one whose write a holder undid."""

from collections.abc import Mapping

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.limits.csinode import DriverEntry, typed_csinode


class Authorship:
    def __init__(self) -> None:
        self._our_counts: Mapping[str, int | None] = {}
        self._kubelet_counts: dict[str, int | None] = {}

    def recall(self, published_limits: Mapping[str, int | None]) -> None:
        self._our_counts = published_limits

    def entries(self, csinode: Json | None) -> dict[str, DriverEntry]:
        typed = typed_csinode(csinode)
        entries, written_by_kubelet = (
            typed.entries(self._our_counts),
            typed.counts_written_by(names.KUBELET_FIELD_MANAGER),
        )
        self._our_counts = {driver: entry.count for driver, entry in entries.items() if entry.is_ours}
        self._kubelet_counts = {
            driver: entry.others_count
            for driver, entry in entries.items()
            if driver in written_by_kubelet or self.is_from_kubelet(driver, entry)
        }
        return entries

    def is_from_kubelet(self, driver: str, entry: DriverEntry) -> bool:
        """Whether the last count that others wrote is the kubelet's, also once our count has replaced it."""
        return driver in self._kubelet_counts and self._kubelet_counts[driver] == entry.others_count
