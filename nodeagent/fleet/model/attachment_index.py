"""From a volume to its VolumeAttachments, on whatever node."""

import functools
from collections.abc import Sequence

from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.volumes import Volume
from nodeagent.limits.volume_attachment import Attachment, attachment_name


class AttachmentIndex:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        # Nearly every volume has one, and a list for each would take megabytes in a large fleet.
        self._first: dict[Volume, Attachment] = {}
        self._further: dict[Volume, list[Attachment]] = {}
        self._nodes_of_unnamed: dict[str, set[str]] = {}  # By driver. Their volume is inline, or has lost its object.
        for attachment in snapshot.attachments.values():
            volume = self.volume_of(attachment)
            if volume is None:
                self._nodes_of_unnamed.setdefault(attachment.driver, set()).add(attachment.node)
            elif self._first.setdefault(volume, attachment) is not attachment:
                self._further.setdefault(volume, []).append(attachment)

    def volume_of(self, attachment: Attachment) -> Volume | None:
        source = self._snapshot.volumes.get(attachment.persistent_volume or "")
        return source.volume if source else None

    def of(self, volume: Volume) -> Sequence[Attachment]:
        """The volume's VolumeAttachments, in the order of their nodes' names."""
        found = [self._first[volume], *self._further.get(volume, ())] if volume in self._first else []
        for node in self._nodes_of_unnamed.get(volume.driver, ()):
            unnamed = self._snapshot.attachments.get(attachment_name(volume.handle, volume.driver, node))
            if unnamed and unnamed not in found:
                found.append(unnamed)
        return sorted(found, key=lambda each: each.node) if len(found) > 1 else found

    def on_gone_node(self, name: str) -> Sequence[Attachment]:
        """Those that are not being deleted."""
        return self._by_gone_node.get(name, ())

    @functools.cached_property
    def _by_gone_node(self) -> dict[str, list[Attachment]]:
        by_node: dict[str, list[Attachment]] = {}
        for attachment in self._snapshot.attachments.values():
            if attachment.node not in self._snapshot.nodes and not attachment.is_deleted:
                by_node.setdefault(attachment.node, []).append(attachment)
        return by_node

    def holding(self, volume: Volume, but_on: str | None) -> Attachment | None:
        """The VolumeAttachment by which another node has the volume."""
        for attachment in self.of(volume):
            if attachment.is_attached and attachment.node != but_on:
                return attachment
        return None
