"""Finds the reasons to pause slot requests that only the controller can see.

The leader writes the reason on the probe overlay, where every replica and every report reads it.
"""

import math
import time
import uuid

from msgspec.structs import replace

from nodeagent.controller.karpenter.objects import KarpenterObjects
from nodeagent.fleet.model.overlays import PROBE_OVERLAY, MachineTypes, Overlay
from nodeagent.kube.api import NODE_OVERLAYS, Api, ApiError

PROOF = "the webhook for slot requests is called"
ASK_KARPENTER_EVERY = 60.0  # Each time, Karpenter works out all its machine types again.
KARPENTER_ANSWERS_WITHIN = 15.0
WEBHOOK_IS_CALLED_WITHIN = 5.0  # One call may be lost, as while the Service learns of a new replica.

_NOT_CALLED = (
    "the API server cannot call the webhook. Check that the controller's certificate has not expired, that the "
    "webhook's caBundle matches it, and that no firewall or NetworkPolicy blocks the port"
)
_NO_ANSWER = (
    "Karpenter no longer reads NodeOverlays, though they still show as Ready. Check that Karpenter runs, with the "
    "feature gate NodeOverlay=true"
)


class _Failure:
    """A check that counts as failed once it has failed for `patience` seconds."""

    def __init__(self, message: str, patience: float) -> None:
        self._message = message
        self._patience = patience
        self._since = math.inf

    def update(self, is_failing: bool, published: str | None) -> str | None:
        """Returns the message if the check has failed. What an earlier leader has published needs no new wait."""
        now = time.monotonic()
        self._since = min(self._since, now) if is_failing else math.inf
        has_lasted = now - self._since >= self._patience or published == self._message
        return self._message if is_failing and has_lasted else None


class Probe:
    def __init__(self, api: Api, objects: KarpenterObjects) -> None:
        self._api = api
        self._objects = objects
        self._asked_at = -math.inf
        self._not_called = _Failure(_NOT_CALLED, WEBHOOK_IS_CALLED_WITHIN)
        self._no_answer = _Failure(_NO_ANSWER, KARPENTER_ANSWERS_WITHIN)

    def next_overlay(self, old: Overlay | None) -> Overlay:
        """The probe overlay as it should be now.

        An overlay stays Ready when Karpenter stops reading it. Only a change to its spec asks for a new verdict.
        """
        if old is None:
            return Overlay(PROBE_OVERLAY, {}, self._new_question())
        is_answered = old.is_ready or old.rejection is not None
        not_called = self._not_called.update(not self._is_webhook_called(), old.pause)
        no_answer = self._no_answer.update(not is_answered, old.pause)
        is_due = is_answered and time.monotonic() - self._asked_at >= ASK_KARPENTER_EVERY
        types = self._new_question() if is_due or old.types is None else old.types
        return replace(old, types=types, pause=no_answer or not_called or self._why_not_last())

    def _new_question(self) -> MachineTypes:
        self._asked_at = time.monotonic()
        return MachineTypes(frozenset([f"none-{uuid.uuid4().hex[:8]}"]))

    def _is_webhook_called(self) -> bool:
        """The webhook also takes this dry run, so its answer is the proof."""
        try:
            self._api.patch(f"{NODE_OVERLAYS}/{PROBE_OVERLAY}", {}, dry_run=True)
        except ApiError as error:
            if PROOF in str(error):
                return True
            raise
        return False

    def _why_not_last(self) -> str | None:
        """A webhook that is reinvoked after ours could remove a request's limit, and the pod would be refused."""
        ours, last = max(self._objects.owners.copy(), default=""), max(self._objects.reinvoked.copy(), default="")
        if not ours or last < ours:
            return None
        return (
            f"the MutatingWebhookConfiguration {last} is reinvoked after ours, and could make a pod with the request "
            f"invalid. Give it a name that sorts before {ours}"
        )
