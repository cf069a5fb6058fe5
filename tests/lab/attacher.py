"""A stand-in for external-attacher, its CSI driver and the cloud behind them.

As the real one does, it puts its finalizer on before the first attempt, and takes it off only after a detach, even
where the attach had failed. Each failure overwrites `attachError`, and the pause before the next doubles from a
second to five minutes. Unlike a cloud, it answers at once.
"""

import contextlib
import math
import time
from collections import defaultdict

from nodeagent.base.objects import is_terminating, name_of, timestamp
from nodeagent.kube.api import VOLUME_ATTACHMENTS, ApiError
from tests.lab.control_plane import api_as
from tests.lab.waiting import repeating

FULL = (8, "rpc error: code = ResourceExhausted desc = this machine takes no more disks")
HANG = object()


class Attacher:
    def __init__(self, lab, driver):
        self.driver = driver
        self.capacity = {}  # By node. Others take any number.
        self.refusal = FULL  # A gRPC code, or None to leave it out, and a message.
        self.errors = {}  # By PersistentVolume: what to answer, whatever the room. HANG never does.
        self.stalled_detaches = set()  # PersistentVolumes.
        self.held = defaultdict(set)  # By node, the PersistentVolumes that the cloud has attached.
        self.refused_at = defaultdict(list)  # By PersistentVolume, on the monotonic clock.
        self._api = api_as("csi-attacher", lab.plane.kubeconfig)
        self._finalizer = "external-attacher/" + driver.replace(".", "-")
        self._retries = {}  # By uid: when, and the pause after that.
        lab.cleanup.callback(self._release_all)
        lab.cleanup.enter_context(repeating(self._sync))

    def _own(self):
        return [item for item in self._api.items(VOLUME_ATTACHMENTS) if item["spec"]["attacher"] == self.driver]

    def _sync(self):
        for item in self._own():
            path = f"{VOLUME_ATTACHMENTS}/{name_of(item)}"
            node, volume = item["spec"]["nodeName"], item["spec"]["source"]["persistentVolumeName"]
            if is_terminating(item):
                self._detach(path, node, volume)
            elif not item["status"]["attached"]:
                self._attach(path, item, node, volume)

    def _attach(self, path, item, node, volume):
        retry_at, pause = self._retries.get(item["metadata"]["uid"], (0, 1))
        if time.monotonic() < retry_at:
            return
        if not item["metadata"].get("finalizers"):
            self._api.patch(path, {"metadata": {"finalizers": [self._finalizer]}})
        is_full = len(self.held[node] - {volume}) >= self.capacity.get(node, math.inf)
        error = self.errors.get(volume, self.refusal if is_full else None)
        if error is None:
            self.held[node].add(volume)
            self._api.patch(f"{path}/status", {"status": {"attached": True, "attachError": None}})
        elif error is not HANG:
            self.refused_at[volume].append(time.monotonic())
            self._retries[item["metadata"]["uid"]] = (time.monotonic() + pause, min(2 * pause, 300))
            attach_error = {"errorCode": error[0], "message": error[1], "time": timestamp()}
            self._api.patch(f"{path}/status", {"status": {"attached": False, "attachError": attach_error}})

    def _detach(self, path, node, volume):
        if volume not in self.stalled_detaches:
            self.held[node].discard(volume)
            self._api.patch(path, {"metadata": {"finalizers": None}})

    def _release_all(self):
        for item in self._own():
            with contextlib.suppress(ApiError):
                self._api.patch(f"{VOLUME_ATTACHMENTS}/{name_of(item)}", {"metadata": {"finalizers": None}})
                self._api.delete(f"{VOLUME_ATTACHMENTS}/{name_of(item)}")
