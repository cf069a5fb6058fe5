"""The workloads among some manifests, and what the cluster says of one that exists already."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec
from msgspec.structs import replace

from nodeagent.base.objects import Json, dig
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, OwnedMetadata, typed
from nodeagent.fleet.manifests.admission import SubmittedPod
from nodeagent.fleet.manifests.digest import DIGEST_ANNOTATION, digest_of
from nodeagent.fleet.manifests.files import Manifest, Path, objects_of
from nodeagent.fleet.model.pods import JOB, REPLICA_SET, STATEFUL_SET, PodObject
from nodeagent.fleet.model.storage import ClaimObject
from nodeagent.fleet.model.workloads import Strategy

DEPLOYMENT, CRON_JOB, DAEMON_SET, POD = "Deployment.apps", "CronJob.batch", "DaemonSet.apps", "Pod"
TEMPLATE_PATHS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((STATEFUL_SET, DEPLOYMENT, REPLICA_SET, JOB, DAEMON_SET), ("spec", "template")),
    CRON_JOB: ("spec", "jobTemplate", "spec", "template"),
    POD: (),
}
_BY_LOWER_CASE = {kind.partition(".")[0].lower(): kind for kind in TEMPLATE_PATHS}
_HOOK_ANNOTATION = "helm.sh/hook"

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Ordinals(Fields):
    start: Count = 0


class _Partition(Fields):
    partition: Count = 0


class _UpdateStrategy(Fields):
    type: str = "RollingUpdate"
    rolling_update: _Partition = _Partition()


class _JobSpec(Fields):
    parallelism: Count = 1
    completions: Count | None = None
    suspend: bool = False

    def pods_at_once(self) -> int:
        most = self.parallelism if self.completions is None else min(self.parallelism, self.completions)
        return 0 if self.suspend else most


class _JobTemplate(Fields):
    spec: _JobSpec = _JobSpec()


class WorkloadSpec(_JobSpec):
    """The fields of all the kinds of workload. No two kinds use one name in different ways."""

    replicas: Count | None = None
    paused: bool = False
    strategy: Strategy = Strategy()
    update_strategy: _UpdateStrategy = _UpdateStrategy()
    pod_management_policy: str = "OrderedReady"
    ordinals: _Ordinals = _Ordinals()
    volume_claim_templates: tuple[ClaimObject, ...] = ()
    job_template: _JobTemplate = _JobTemplate()


class _WorkloadObject(ApiObject):
    spec: WorkloadSpec = WorkloadSpec()


class Workload(Record, eq=False):
    manifest: Manifest
    namespace: str
    name: str
    spec: WorkloadSpec
    template: Json
    is_hook: bool  # Helm makes it anew at each install or upgrade.
    least_replicas: int = 0  # By its HorizontalPodAutoscaler.

    @property
    def kind(self) -> str:
        return self.manifest.kind

    @property
    def subject(self) -> str:
        return f"{self.manifest.short_kind.lower()}/{self.namespace}/{self.name}"

    @property
    def template_path(self) -> Path:
        return TEMPLATE_PATHS[self.kind]

    def pods_wanted(self, present: int | None) -> int:
        """`present` is the number of replicas that it has now, which a manifest with none leaves as it is."""
        if self.kind == CRON_JOB:
            return 0 if self.spec.suspend else self.spec.job_template.spec.pods_at_once()
        if self.kind == JOB:
            return self.spec.pods_at_once()
        replicas = next(count for count in (self.spec.replicas, present, 1) if count is not None)
        return max(replicas, self.least_replicas) if replicas else 0


class _Target(Fields):
    kind: str = ""
    name: str = ""


class _AutoscalerSpec(Fields):
    scale_target_ref: _Target = _Target()
    min_replicas: Count = 1


class _AutoscalerObject(ApiObject):
    spec: _AutoscalerSpec = _AutoscalerSpec()


def is_applied(manifest: Manifest) -> bool:
    """False for a hook that Helm runs only for a test, a rollback or an uninstall."""
    hooks = manifest.read(ApiObject).metadata.annotations.get(_HOOK_ANNOTATION)
    return not hooks or "install" in hooks or "upgrade" in hooks


def workloads_in(manifests: Iterable[Manifest]) -> list[Workload]:
    """Raises ManifestError."""
    manifests = list(manifests)
    workloads = {workload.subject: workload for workload in _workloads(manifests)}
    for autoscaler in objects_of(manifests, "HorizontalPodAutoscaler.autoscaling", _AutoscalerObject).values():
        target = autoscaler.spec.scale_target_ref
        if (subject := f"{target.kind.lower()}/{autoscaler.metadata.namespace}/{target.name}") in workloads:
            workloads[subject] = replace(workloads[subject], least_replicas=autoscaler.spec.min_replicas)
    return list(workloads.values())


def _workloads(manifests: Iterable[Manifest]) -> Iterator[Workload]:
    for manifest in manifests:
        meant, group = _BY_LOWER_CASE.get(manifest.short_kind.lower()), manifest.kind.partition(".")[2]
        if manifest.kind in TEMPLATE_PATHS:
            yield _workload(manifest)
        elif meant and "." not in group:  # The group of a custom resource has a dot.
            kind, _, right_group = meant.partition(".")
            raise manifest.error(
                ("kind",), f"write `kind: {kind}` with `apiVersion: {f'{right_group}/v1'.lstrip('/')}`"
            )


def _workload(manifest: Manifest) -> Workload:
    item, path = manifest.read(_WorkloadObject), TEMPLATE_PATHS[manifest.kind]
    metadata, template = item.metadata, manifest.item
    if not metadata.name:
        raise manifest.error(("metadata", "name"), "the name is missing")
    for depth, step in enumerate(path, start=1):
        template = manifest.read_part(template.get(step, {}), Json, path[:depth])
    manifest.read_part(template, PodObject, path)
    if not manifest.read_part(template, SubmittedPod, path).spec.containers:
        raise manifest.error((*path, "spec", "containers"), "a pod needs a container")
    return Workload(
        manifest, metadata.namespace, metadata.name, item.spec, template, _HOOK_ANNOTATION in metadata.annotations
    )


class _Replicas(Fields):
    replicas: int | None = None


class PresentObject(ApiObject):
    metadata: OwnedMetadata = OwnedMetadata()
    spec: _Replicas = _Replicas()


class Present(Record):
    """A workload in the cluster."""

    replicas: int | None
    digest: str | None  # Of its pod template. None where that is not known.


def read_present(kind: str, item: Json) -> Present:
    present = typed(item, PresentObject)
    try:
        digest = digest_of(dig(item, *TEMPLATE_PATHS[kind]))
    except (AttributeError, TypeError):  # A saved file may have anything there.
        digest = None
    return Present(present.spec.replicas, digest or present.metadata.annotations.get(DIGEST_ANNOTATION))
