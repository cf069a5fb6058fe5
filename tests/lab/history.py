"""Every limit and count that a node has had."""

import contextlib
import threading

from nodeagent.base.names import EBS, volume_keys
from nodeagent.kube.api import CSI_NODES, NODES, Api, ApiError
from nodeagent.limits.csinode import DriverEntry, entries_of


class History:
    """`numbers` holds None if the key or the count was ever missing."""

    def __init__(self, node, driver=EBS):
        self.numbers = set()
        self._node = node
        self._driver = driver
        self._key = volume_keys(driver)[0]
        self._api = Api(str(node.lab.plane.kubeconfig))
        self._done = threading.Event()

    def __enter__(self):
        self._threads = [threading.Thread(target=self._follow, args=self._look(path)) for path in (NODES, CSI_NODES)]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()
        self.numbers |= {self._node.limit(self._key), self._node.count(self._driver)}

    def _number_in(self, item):
        if item["kind"] == "CSINode":
            return entries_of(item).get(self._driver, DriverEntry()).count
        text = item["status"]["capacity"].get(self._key)
        return text and int(text)

    def _look(self, path):
        item = self._api.get(f"{path}/{self._node.name}")
        self.numbers.add(self._number_in(item))
        return path, self._api.get(path, limit="1")["metadata"]["resourceVersion"]

    def _follow(self, path, version):
        query = {"watch": "true", "timeoutSeconds": "1", "fieldSelector": f"metadata.name={self._node.name}"}
        while not self._done.wait(0.05):
            with contextlib.suppress(ApiError):
                for event in self._api.stream(path, 10, resourceVersion=version, **query):
                    if event["type"] == "ERROR":  # The server has been restarted.
                        _, version = self._look(path)
                    else:
                        version = event["object"]["metadata"]["resourceVersion"]
                        self.numbers.add(self._number_in(event["object"]))
