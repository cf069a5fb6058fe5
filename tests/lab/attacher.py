"""A stand-in for external-attacher, in front of a simulated cloud.

As the real one does, it puts its finalizer on before the first attempt, and takes it off only after a detach, even
where the attach had failed. Each failure overwrites `attachError` or `detachError`, and the pause before the next
doubles from a second to five minutes. During an attempt, the last error stays.
"""

import contextlib
import math
import time
from collections import defaultdict

from nodeagent.base.objects import name_of, timestamp
from nodeagent.kube.api import CSI_NODES, PERSISTENT_VOLUMES, VOLUME_ATTACHMENTS, ApiError
from tests.lab.control_plane import api_as
from tests.lab.provider import Provider
from tests.lab.waiting import repeating
from tests.lab.workloads import is_terminating

FIRST_PAUSE, LONGEST_PAUSE = 1, 300
TIMED_OUT = (4, "rpc error: code = DeadlineExceeded desc = context deadline exceeded")


class Attacher(Provider):
    """Its volumes are the names of PersistentVolumes, and its times are of the monotonic clock."""

    def __init__(self, lab, driver, poll_seconds=0.2):
        super().__init__()
        self.driver = driver
        self.is_down = False
        # After the timeout a call counts as failed, though the cloud goes on. The real default is 15 s.
        self.timeout = math.inf
        self.looks_up_objects = False  # Then it fails without the PersistentVolume or the CSINode's entry.
        self.refused_at = defaultdict(list)  # By volume.
        self._api = api_as("csi-attacher", lab.plane.kubeconfig)
        self._finalizer = "external-attacher/" + driver.replace(".", "-")
        self._retries = {}  # By attempt: when, and the pause after that.
        self._asked_at = {}
        self._asked = {}  # The VolumeAttachments that wait for the cloud, by node, volume and whether to attach.
        lab.cleanup.callback(self._release_all)
        lab.cleanup.enter_context(repeating(self._sync, poll_seconds))

    def _own(self):
        return [item for item in self._api.items(VOLUME_ATTACHMENTS) if item["spec"]["attacher"] == self.driver]

    def _sync(self):
        if self.is_down:
            return
        for item in self._own():
            if is_terminating(item) or not item["status"]["attached"]:
                self._ask(item, item["spec"]["nodeName"], item["spec"]["source"]["persistentVolumeName"])
        for call in self.answers(time.monotonic()):
            if item := self._asked.pop((call.node, call.volume, call.is_attach), None):
                with contextlib.suppress(ApiError):  # It is asked again.
                    self._write_answer(item, call)
        for call, item in self._asked.items():
            if time.monotonic() > self._asked_at[call] + self.timeout:
                self._asked_at[call] = time.monotonic()
                self._write_error(item, *TIMED_OUT)

    def _ask(self, item, node, volume):
        is_attach = not is_terminating(item)
        if (node, volume, is_attach) in self._asked or time.monotonic() < self._retries.get(_attempt(item), (0,))[0]:
            return
        if self.looks_up_objects and (lack := self._missing_object(node, volume, is_attach)):
            self._write_error(item, None, lack)
            return
        if is_attach:
            if not item["metadata"].get("finalizers"):
                self._api.patch(_path(item), {"metadata": {"finalizers": [self._finalizer]}})
            self.attach(node, volume, time.monotonic())
        else:
            self._asked.pop((node, volume, True), None)
            self.detach(node, volume, time.monotonic())
        self._asked[node, volume, is_attach], self._asked_at[node, volume, is_attach] = item, time.monotonic()

    def _missing_object(self, node, volume, is_attach):
        """For a detach, the real one has noted the node's id on the VolumeAttachment."""
        if not self._api.find(f"{PERSISTENT_VOLUMES}/{volume}"):
            return f'persistentvolume "{volume}" not found'
        drivers = (self._api.find(f"{CSI_NODES}/{node}") or {}).get("spec", {}).get("drivers") or ()
        if is_attach and all(entry["name"] != self.driver for entry in drivers):
            return f"CSINode {node} does not contain driver {self.driver}"
        return None

    def _write_answer(self, item, call):
        if call.error:
            if call.is_attach:
                self.refused_at[call.volume].append(time.monotonic())
            self._write_error(item, *call.error)
        elif call.is_attach:
            self._api.patch(f"{_path(item)}/status", {"status": {"attached": True, "attachError": None}})
        else:
            self._api.patch(_path(item), {"metadata": {"finalizers": None}})

    def _write_error(self, item, code, message):
        _, pause = self._retries.get(_attempt(item), (0, FIRST_PAUSE))
        self._retries[_attempt(item)] = (time.monotonic() + pause, min(2 * pause, LONGEST_PAUSE))
        error = {"message": message, "time": timestamp()}
        status = {"attached": False, "attachError": error | {"errorCode": code}}
        self._api.patch(f"{_path(item)}/status", {"status": {"detachError": error} if is_terminating(item) else status})

    def _release_all(self):
        for item in self._own():
            with contextlib.suppress(ApiError):
                self._api.patch(_path(item), {"metadata": {"finalizers": None}})
                self._api.delete(_path(item))


def _path(item):
    return f"{VOLUME_ATTACHMENTS}/{name_of(item)}"


def _attempt(item):
    return item["metadata"]["uid"], is_terminating(item)
