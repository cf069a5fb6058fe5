"""Commands for a remedy, ready to paste. Backticks set each off from its sentence."""

import json
import shlex

from nodeagent.base.objects import Json
from nodeagent.fleet.model.pods import Pod


def kubectl(*words: str) -> str:
    return f"`{shlex.join(['kubectl', *words])}`"


def delete_pod(pod: Pod) -> str:
    return kubectl("delete", "pod", "-n", pod.namespace, pod.name)


def patch(kind: str, namespace: str, name: str, change: Json) -> str:
    return kubectl("patch", kind, name, "-n", namespace, "-p", json.dumps(change, separators=(",", ":")))
