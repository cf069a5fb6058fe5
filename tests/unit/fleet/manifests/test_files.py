"""Manifests as people and their tools write them, and broken ones."""

import json

import pytest

from tests.lab.random_manifests import claim, workload
from tests.unit.fitting import as_yaml, node, saved
from tests.unit.helpers import cli

DB = workload("StatefulSet", "db", claims=[claim("data")], replicas=5)
SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}}
OF_HELM = """\
Pulled: registry.example/charts/db:1.0.0
Digest: sha256:0
---
# Source: db/templates/empty.yaml
---
# Source: db/templates/statefulset.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
  annotations:
  labels: {app: db, app: db}
spec:
  replicas: 5
  template:
    metadata: {creationTimestamp: null, labels: {version: 1.10}}
    spec:
      affinity:
        podAffinity:
      containers:
      - {name: db, image: db, resources: {requests: {cpu: 0.5, memory: 0}}, env: }
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
# Source: db/templates/tests/connection.yaml
apiVersion: v1
kind: Pod
metadata: {name: test, annotations: {helm.sh/hook: test}}
spec: {containers: [{name: test, image: test, resources: {requests: {cpu: 99}}}]}
"""


def fit(tmp_path, *arguments, **options):
    cluster = saved(tmp_path, node("a", memory="8Gi"))
    return cli("fit", "-nshop", f"--from={cluster}", *arguments, **options)


def written(tmp_path, text, name="db.yaml", encoding="utf-8"):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (OF_HELM, "utf-8"),
        (OF_HELM.replace("\n", "\r\n"), "utf-8-sig"),
        (OF_HELM.replace("\n", "\r\n"), "utf-16"),
        (OF_HELM.replace("affinity:\n        podAffinity:", "hostNetwork: no"), "utf-8"),
        (as_yaml([SERVICE, DB, DB]), "utf-8"),
        (json.dumps(DB, indent="\t"), "utf-8"),
        (json.dumps({"apiVersion": "v1", "kind": "List", "items": [SERVICE, DB]}), "utf-8"),
        (json.dumps([SERVICE, DB]), "utf-8"),
    ],
    ids=["helm", "from Windows", "from PowerShell", "YAML 1.1", "twice", "JSON", "a list", "an array"],
)
def test_any_form_gives_the_same_answer(tmp_path, text, encoding):
    answer = json.loads(fit(tmp_path, "-f", written(tmp_path, text, encoding=encoding), "-ojson").stdout)
    assert (answer["verdict"], answer["pods"], answer["otherPods"], answer["unplaced"]) == (
        "doesNotFit",
        5,
        0,
        ["shop/db-4"],
    )


def test_an_answer_names_the_workload_its_file_what_decided_and_the_remedy(tmp_path):
    (answer,) = json.loads(fit(tmp_path, "-f-", "-ojson", input=OF_HELM).stdout)["workloads"]
    assert answer == {
        "workload": "statefulset/shop/db",
        "file": "stdin",
        "line": 7,
        "template": "db/templates/statefulset.yaml",
        "change": "new",
        "pods": 5,
        "waiting": 1,
        "unplaced": ["shop/db-4"],
        "decidedBy": ["slots"],
        "remedy": "Add nodes in north, or free some slots. As it is, there is room for 4 replicas",
    }


def test_folders_and_files_are_judged_together(tmp_path):
    half = workload("StatefulSet", "db", claims=[claim("data")], replicas=3)
    written(tmp_path, "not a manifest", "deploy/README.md")
    first = written(tmp_path, as_yaml([SERVICE, half]), "deploy/db.yml")
    second = written(tmp_path, as_yaml([half | {"metadata": {"name": "db", "namespace": "bank"}}]))
    answer = json.loads(fit(tmp_path, "-f", first.parent, "-f", second, "-ojson").stdout)
    places = [(each["workload"], each["file"], each["line"]) for each in answer["workloads"]]
    assert places == [("statefulset/shop/db", str(first), 6), ("statefulset/bank/db", str(second), 1)]
    assert (len(answer["unplaced"]), answer["passedOver"]) == (2, {"Service": 1})


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("  replicas: 5", "\treplicas: 5", 14, "indented with a tab"),
        ("replicas: 5", "replicas: five", 14, "spec.replicas: expected int"),
        ("replicas: 5", "replicas: -1", 14, "spec.replicas: expected int >= 0"),
        ("replicas: 5", "replicas: 99999999999", 14, "spec.replicas: expected int <= 2147483647"),
        ("replicas: 5", "replicas: {{ .Values.replicas }}", 14, "unfilled {{ }}"),
        ("cpu: 0.5", "cpu: half", 21, "containers[0].resources.requests: expected a quantity"),
        ("requests: {cpu: 0.5", "limits: {cpu: 1GB", 21, "(from db/templates/statefulset.yaml)"),
        ("storage: 1Gi", "storage: 1GB", 24, "volumeClaimTemplates[0].spec.resources.requests: expected a quantity"),
        ("podAffinity:", "podAffinity: [a]", 19, "affinity.podAffinity: expected object"),
        ("      containers:\n      -", "      container:\n      -", 17, "missing required field containers"),
        ("kind: StatefulSet\n", "", 7, "has no `kind`"),
        ("kind: StatefulSet", "kind: Statefulset", 8, "write `kind: StatefulSet` with `apiVersion: apps/v1`"),
        ("apps/v1", "v1", 8, "`apiVersion: apps/v1`"),
        ("apps/v1", "apps/v1beta1", 8, "`apiVersion: apps/v1`"),
        ("kind: StatefulSet", "kind: StatefullSet", 8, "apps/v1 has no kind StatefullSet"),
        ("replicas: 5", "podManagementPolicy: parallel", 14, "spec.podManagementPolicy: invalid"),
        ("annotations:\n", "namespace: a/b\n", 11, "no name of a namespace"),
        ("  name: db\n", "", 9, "metadata.name: expected a name"),
        ("  name: db\n", "  name: My db\n", 10, "metadata.name: expected a name"),
        ("Digest: sha256:0", "Error: no such chart", 1, "no Kubernetes object"),
        ("version: 1.10}}", "version: 1.10}", 17, "not valid YAML"),
    ],
)
def test_a_broken_manifest_is_an_error_with_its_file_and_line(tmp_path, old, new, line, cause):
    path = written(tmp_path, OF_HELM.replace(old, new, 1))
    done = fit(tmp_path, "-f", path, "--exit-code=3", "--allow-uncertain")
    assert (done.exit_code, done.stdout) == (1, "")
    assert f"{path}:{line}: " in done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"), [("", "no objects"), ("---\n# a\n", "no objects"), (as_yaml([SERVICE]), "Service")]
)
def test_input_with_no_workload_says_so(tmp_path, text, cause):
    done = fit(tmp_path, "-f-", "--allow-uncertain", input=text)
    assert (done.exit_code, "no workload" in done.stderr, cause in done.stderr) == (1, True, True)


@pytest.mark.parametrize("flags", [["-f-"], ["--each=node"], ["--volumes=1"], ["--by=zone"], ["a"], ["-l", "a=b"]])
def test_what_does_not_go_with_a_file_is_a_wrong_call(tmp_path, flags):
    assert fit(tmp_path, "-f-", *flags, input=OF_HELM).exit_code == 2
