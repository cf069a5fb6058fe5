"""A real kubelet's failed mount is named in its words, until it has passed."""

import json

from nodeagent.base.objects import key_of
from tests.lab.kubelet import KubeletNode
from tests.lab.process import with_clock_off
from tests.lab.waiting import wait_for


def test_a_failed_mount(lab):
    node, folder = KubeletNode(lab), lab.folder / "missing"
    claim = lab.workloads.claim(source={"hostPath": {"path": str(folder), "type": "Directory"}})
    bound = lab.api.get(f"/api/v1/namespaces/{lab.workloads.namespace}/persistentvolumeclaims/{claim}")
    reference = {key: bound["metadata"][key] for key in ("namespace", "name", "uid")}
    lab.api.patch(f"/api/v1/persistentvolumes/{bound['spec']['volumeName']}", {"spec": {"claimRef": reference}})
    lab.plane.kubectl(
        "patch",
        "pvc",
        claim,
        "-n",
        reference["namespace"],
        "--subresource=status",
        "-p",
        '{"status":{"phase":"Bound"}}',
    )
    container = {"name": "main", "image": "none", "imagePullPolicy": "Never"}
    mounts = {"volumeMounts": [{"name": "v0", "mountPath": "/data"}]}
    pod = lab.workloads.pod([claim], nodeName=node.name, containers=[container | mounts])

    def problems():
        return json.loads(lab.cli("audit", "-o", "json", env=with_clock_off(130)).stdout)["problems"]

    (found,) = wait_for(problems)
    assert (found["kind"], found["subject"]) == ("MountFailing", f"pod/{key_of(pod)}")
    assert "is not a directory" in found["message"]
    folder.mkdir()
    wait_for(problems, [])
