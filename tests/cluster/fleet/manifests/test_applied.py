"""`fit -f` beside the real API server's defaults, and beside the real controllers."""

import json

import pytest

from nodeagent.base.names import EBS, ZONE_LABEL
from nodeagent.fleet.model.known_fields import POD_SPEC
from tests.lab.applying import Release
from tests.lab.golden import assert_golden
from tests.lab.pod_specs import away_from, container
from tests.lab.random_manifests import changed, claim, resource_quota, scaled, storage_class, workload
from tests.lab.saving import dump, live
from tests.lab.waiting import wait_for
from tests.lab.workloads import CLAIM_SPEC

# The API server fills in, respells or drops something on nearly every line.
TEMPLATE = """
      metadata: {labels: {app: KIND}, annotations: {checksum: a}}
      spec:
        restartPolicy: RESTART
        serviceAccountName: default
        hostNetwork: false
        nodeSelector: {}
        securityContext: {runAsUser: 0}
        containers:
        - name: main
          image: registry.example:5000/db:1
          args: [--port, "0"]
          env:
          - {name: EMPTY, value: ""}
          - {name: MODE, value: fast}
          - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
          ports: [{containerPort: 80}]
          resources: {requests: {cpu: 0.5, memory: 1024Mi}, limits: {memory: 1.5Gi}}
          livenessProbe: {httpGet: {port: 80}, initialDelaySeconds: 0}
          readinessProbe: {grpc: {port: 81}}
          volumeMounts: [{name: secret, mountPath: /secret, readOnly: no, subPath: ""}]
        - {name: sidecar, image: proxy}
        volumes:
        - {name: secret, secret: {secretName: a, defaultMode: 0400}}
        - {name: config, configMap: {name: a}}
        - {name: nothing}
        - {name: memory, emptyDir: {sizeLimit: 1000M}}
        - {name: host, hostPath: {path: /mnt}}
        - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
        - name: scratch
          ephemeral:
            volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}}
"""
HEADS = {
    "Deployment": "apps/v1\nspec:\n    replicas: 0\n    selector: {matchLabels: {app: deployment}}\n    template:",
    "StatefulSet": "apps/v1\nspec:\n    replicas: 0\n    selector: {matchLabels: {app: statefulset}}\n    template:",
    "Job": "batch/v1\nspec:\n    suspend: true\n    template:",
    "CronJob": "batch/v1\nspec:\n schedule: '@yearly'\n jobTemplate:\n  spec:\n    template:",
}
EDITS = [
    ("db:1", "db:2"),
    ("{runAsUser: 0}", "{}"),
    ("hostNetwork: false", "enableServiceLinks: false"),
    ("0.5", "0.6"),
    ("ports: [{containerPort: 80}]", ""),
]
EDITS_OF_PRIVATE_TEXT = [("fast", "slow"), ("checksum: a", "checksum: b")]  # A Job's digest leaves that out.


def every_kind():
    return "---\n".join(
        f"kind: {kind}\nmetadata: {{name: db}}\napiVersion: {head}"
        + TEMPLATE.replace("KIND", kind.lower()).replace("RESTART", "Never" if "Job" in kind else "Always")
        for kind, head in HEADS.items()
    )


def test_a_template_is_unchanged_once_applied_and_any_edit_changes_it(lab):
    namespace, text = lab.namespace().namespace, every_kind()
    lab.node()

    def changes(manifests, *flags, **options):
        done = lab.cli("fit", "-f-", f"-n{namespace}", "-ojson", *flags, input=manifests, check=False, **options)
        answer = json.loads(done.stdout)
        assert [each for each in answer["notJudged"] if each["mayChangeVerdict"]] == []
        return {each["change"] for each in answer["workloads"]}

    viewer = lab.viewer()
    assert changes(text, kubeconfig=viewer) == {"new"}
    lab.plane.kubectl("apply", f"-n{namespace}", "-f-", input=text)
    lab.cleanup.callback(lab.plane.kubectl, "delete", f"-n{namespace}", "-f-", "--wait=false", input=text)
    lab.plane.kubectl("rollout", "restart", f"-n{namespace}", "deployment/db")
    path = dump(lab, kubeconfig=viewer)
    assert changes(text, kubeconfig=viewer) == changes(text, f"--from={path}") == {"unchanged"}
    for old, new in EDITS:
        assert changes(text.replace(old, new), f"--from={path}") == {"changed"}, old
    for old, new in EDITS_OF_PRIVATE_TEXT:
        assert changes(text.replace(old, new), f"--from={path}") == {"changed", "unchanged"}, old


def test_every_field_that_the_api_server_serves_is_known(lab):
    schemas = lab.api.get("/openapi/v3/api/v1")["components"]["schemas"]

    def unknown(schema, known):
        schema = schema.get("items", schema)
        for name, field in schemas[schema["allOf"][0]["$ref"].rpartition("/")[2]]["properties"].items():
            if name not in known:
                yield name
            elif known[name]:
                yield from unknown(field, known[name])

    assert list(unknown(schemas["io.k8s.api.core.v1.Pod"]["properties"]["spec"], POD_SPEC)) == []


def test_a_pod_whose_ephemeral_claim_is_anothers_is_never_scheduled(lab):
    workloads = lab.workloads
    lab.node().set_entry(EBS, 9)
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "another", "uid": "another", "controller": True}
    workloads.unprovisioned_claim(name="pod0-v0", ownerReferences=[owner])
    workloads.pod([{"ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC}}}])
    wait_for(lambda: "was not created for pod" in str(workloads.pods()[0]["status"]))
    answer = json.loads(lab.cli("explain", f"pod/{workloads.namespace}/pod0", "-ojson").stdout)
    assert (answer["destinations"], answer["decidedBy"]) == ([], ["claim"])


def small_release(lab, *setting, slots=2, nodes="a", name=None):
    for zone in nodes:
        lab.node({ZONE_LABEL: f"us-east-1{zone}"}, name=f"db-{zone}", resources={"cpu": "4", "pods": "9"}).set_entry(
            EBS, slots
        )
    return Release(lab, [storage_class("gp3", is_default=True), *setting], name)


@pytest.mark.parametrize(
    ("terms", "verdict"), [({}, "doesNotFit"), ({"matchLabelKeys": ["pod-template-hash"]}, "fits")]
)
def test_a_rollout_gets_past_its_old_pod_only_if_its_anti_affinity_allows(applying_lab, terms, verdict):
    release, web = (
        small_release(applying_lab),
        workload("Deployment", "web", {"affinity": away_from("web", **terms)}, replicas=1),
    )
    release.runs_whole([web])
    assert release.fit([changed(web)])["verdict"] == verdict
    release.apply([changed(web)])
    wait_for(lambda: release.waiting_for_good([changed(web)]), int(verdict != "fits"))


def test_the_text_for_a_scaled_workload(applying_lab, monkeypatch):
    release = small_release(
        applying_lab, resource_quota({"requests.storage": "500Gi"}, name="storage"), nodes="ab", name="shop"
    )
    db = workload("StatefulSet", "pg", {"containers": [container(cpu="1")]}, [claim("data", size="50Gi")], replicas=3)
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "pg"}, "spec": {"ports": [{"port": 5432}]}}
    release.runs_whole([db])
    monkeypatch.chdir(applying_lab.folder)

    def shown(manifests, *flags):
        release.written(manifests).rename("pg.yaml")
        return live(applying_lab, "fit", "-f", "pg.yaml", "-n", "shop", *flags)[1]

    assert_golden("fit-manifests.txt", shown([scaled(db, 6), service]))
    assert_golden("fit-manifests-add-like.txt", shown([scaled(db, 6), service], "--add-like=db-a"))
    release.apply([scaled(db, 6)])
    wait_for(lambda: release.waiting_for_good([scaled(db, 6)]), 2)
