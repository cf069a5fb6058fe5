"""The volumes that a node has and waits for, beside what the cloud has shown that it holds."""

from collections.abc import Set
from dataclasses import dataclass

from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.limits.volumes import ListedHandles


@dataclass(frozen=True)
class Load:
    """The volumes of one CSI driver on one node, by the VolumeAttachments."""

    volumes: frozenset[Volume]  # Those that are attached, and those that a pod waits for.
    attached: int
    waiting: int
    refused: int  # Of those that wait.
    withdrawn: int  # Attaches that no pod waits for any more, and that are still tried.
    is_above_limit: bool  # Ours, the CSI driver's, or the table's.
    ceiling: int | None = None  # The most that fit, as far as refusals have shown.
    is_stated: bool = False  # The cloud has stated its maximum, so that is no guess.

    def excess(self, leaving: Set[Volume] = frozenset()) -> int | None:
        """How many do not fit, once those have left."""
        if self.ceiling is None:
            return None
        return self.attached + self.waiting - len(self.volumes & leaving) - self.ceiling


def load_of(fleet: Fleet, usage: NodeUsage, driver: str) -> Load:
    wanted = {
        Volume(driver, handle)
        for handle, pods in usage.users.get(driver, {}).items()
        if not all(pod.is_terminating for pod in pods)
    }
    known = {*wanted, *(volume for volume in usage.attachments if volume.driver == driver)}
    attachments = {volume: each for volume in known if (each := fleet.attachment_of(usage, volume))}
    attached = {volume for volume, each in attachments.items() if each.is_attached}
    # A pod that has started has its volumes, also where their VolumeAttachments cannot be found.
    attached |= {volume for volume in wanted - attachments.keys() if _is_mounted(usage, volume)}
    waiting = wanted & attachments.keys() - attached
    refusals = [refusal for volume in waiting if (refusal := fleet.refusal_of(usage, attachments[volume]))]

    if learned := usage.node.ceilings.get(driver):
        ceiling, is_stated = learned.volumes, learned.maximum is not None
    else:
        ceiling, is_stated = None, False
    if not is_stated and (maxima := [refusal.maximum for refusal in refusals if refusal.maximum]):
        ceiling, is_stated = min(maxima) - usage.foreign_disks(driver), True
    listed = usage.node.listed.get(driver, ListedHandles()).attached  # It also has inline volumes with no pod.
    limit = usage.limit(driver)
    return Load(
        frozenset(attached | waiting),
        max(len(attached), len(listed)),
        len(waiting),
        len(refusals),
        len(attachments.keys() - attached - waiting),
        any(most is not None and usage.bound(driver) > most for most in (limit.published, limit.by_table)),
        ceiling,
        is_stated,
    )


def _is_mounted(usage: NodeUsage, volume: Volume) -> bool:
    return any(pod.has_started for pod in usage.users[volume.driver][volume.handle])
