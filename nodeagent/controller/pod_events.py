"""Tells each blocked pod why it waits, where its owner looks first."""

import math
import time
from collections.abc import Hashable, Sequence

from nodeagent.base.text import MAX_MESSAGE_LENGTH
from nodeagent.controller.notices import Notices, reference_to
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.waits.wait import Wait
from nodeagent.kube.api import Api
from nodeagent.kube.events import Event

EVENTS_A_SECOND, MOST_AT_ONCE = 1, 60  # One dead zone can block thousands of pods, while the API server is busiest.
PAUSE_FOR_ONE_POD = 30  # Also after a failure: a namespace that is being deleted takes no Events.


class PodEvents:
    def __init__(self, api: Api) -> None:
        self._notices = Notices(api)
        self._allowance = float(MOST_AT_ONCE)
        self._counted_at = time.monotonic()
        self._tried_at: dict[str, float] = {}  # By uid.

    def tell(self, blocked: Sequence[tuple[Pod, Wait]]) -> None:
        """Posts as many Events as the rate allows, first for the pods that have had none."""
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._counted_at) * EVENTS_A_SECOND, MOST_AT_ONCE)
        self._counted_at = now
        uids = {pod.uid for pod, _ in blocked}
        self._notices.forget_all_but(uids)
        self._tried_at = {uid: at for uid, at in self._tried_at.items() if uid in uids}

        def due_at(pod_and_wait: tuple[Pod, Wait]) -> float:
            pod, wait = pod_and_wait
            rested_at = self._tried_at.get(pod.uid, -math.inf) + PAUSE_FOR_ONE_POD
            return max(self._notices.due_at(pod.uid, _cause_of(wait)), rested_at)

        due = sorted((each for each in blocked if due_at(each) <= now), key=due_at)
        for pod, wait in due[: int(self._allowance)]:
            self._allowance -= 1
            self._tried_at[pod.uid] = now
            event = Event("Warning", wait.kind.value, message_for(pod, wait))
            self._notices.tell_of(pod.uid, reference_to(pod), {_cause_of(wait): event})


def _cause_of(wait: Wait) -> Hashable:
    return wait.kind, wait.blockage


def message_for(pod: Pod, wait: Wait) -> str:
    """What the pod's owner is told. It names no pod of another namespace, and has its advice whole or not at all."""
    cause, holder = wait.cause, wait.blockage.held_by.pod
    is_foreign = holder is not None and not holder.startswith(f"{pod.namespace}/")
    if holder and is_foreign:
        cause = cause.replace(holder, "of another namespace")
    # The remedy for a dead node is an admin's, and may name any of the node's pods.
    may_advise = bool(wait.advice) and not is_foreign and wait.kind is not Kind.VOLUME_HELD_BY_DEAD_NODE
    if may_advise and len(message := f"{cause}. {wait.advice}") <= MAX_MESSAGE_LENGTH:
        return message
    return f"{cause}. `volume-limits explain pod/{pod.key}` says what to do"
