"""Saves a cluster's objects as users do, and runs reports in this process, which is much quicker."""

import json
import sys

import yaml

from nodeagent.kube.saved.kinds import OPTIONAL_KINDS, SAVED_KINDS
from tests.unit.helpers import cli

KUBECTL_KINDS = "nodes,csinodes,csidrivers,sc,volumeattachments,pv,pvc,pods,ns,deploy,ds,pdb,quota,events"


def outcome(*arguments):
    done = cli(*arguments)
    print(done.stderr, end="", file=sys.stderr)  # For a failing test to show.
    return done.exit_code, done.stdout


def live(lab, *arguments, kubeconfig=None):
    return outcome(*arguments, f"--kubeconfig={kubeconfig or lab.plane.kubeconfig}")


def saved(paths, *arguments):
    """With a kubeconfig that does not exist, so that any connection fails."""
    sources = [f"--from={path}" for path in (paths if isinstance(paths, list) else [paths])]
    return outcome(*arguments, *sources, "--kubeconfig=/nonexistent")


def report_from(paths, *arguments):
    return json.loads(saved(paths, *arguments, "-o", "json")[1])


def not_checked(report):
    """By subject, whether that is a problem and not a mere warning."""
    found = ((each, part) for part in ("problems", "warnings") for each in report[part])
    return {each["subject"]: part == "problems" for each, part in found if each["kind"] == "NotChecked"}


def dump(lab, *flags, **options):
    path = lab.folder / lab.unique("dump")
    status, text = live(lab, "dump", *flags, **options)
    assert status == 0
    path.write_text(text)
    return path


def kubectl_get(lab, *arguments, output="json"):
    path = lab.folder / f"{lab.unique('saved')}.{output}"
    path.write_text(lab.plane.kubectl("get", *arguments, "--show-managed-fields", f"--output={output}").stdout)
    return path


def must_gather(lab, namespaces):
    """As `oc adm must-gather` lays it out: YAML, one file an object or a typed list, and pods twice."""
    root = lab.folder / lab.unique("must-gather.local")

    def write(path, document):
        path = root / "quay-io-openshift-must-gather" / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(document if isinstance(document, str) else "---\n" + yaml.safe_dump(document))

    for kind in (each for each in SAVED_KINDS.values() if each.kind not in OPTIONAL_KINDS):
        group, typed = kind.api_version.rpartition("/")[0] or "core", {"apiVersion": kind.api_version}
        items = [item | typed | {"kind": kind.kind} for item in lab.api.items(kind.path.replace("/namespaces/{}", ""))]
        for item in items:
            name, namespace = item["metadata"]["name"], item["metadata"].get("namespace")
            if namespace is None and kind.kind != "Namespace":
                write(f"cluster-scoped-resources/{group}/{kind.resource}/{name}.yaml", item)
            elif kind.kind == "Namespace" and name in namespaces:
                write(f"namespaces/{name}/{name}.yaml", item)
            elif kind.kind == "Pod" and namespace in namespaces:
                write(f"namespaces/{namespace}/pods/{name}/{name}.yaml", item)
                write(f"namespaces/{namespace}/pods/{name}/main/main/logs/current.log", "{ a log")
        for namespace in namespaces:
            if own := [item for item in items if item["metadata"].get("namespace") == namespace]:
                listing = typed | {"kind": f"{kind.kind}List", "items": own}
                write(f"namespaces/{namespace}/{group}/{kind.resource}.yaml", listing)
    write("etcd_info/member_list.json", "error: a collector has failed {")
    return root
