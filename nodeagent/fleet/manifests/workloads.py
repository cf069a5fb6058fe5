"""The workloads among some manifests, and what the cluster says of one that exists already."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from nodeagent.base.names import is_dns_name
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, OwnedMetadata, typed
from nodeagent.fleet.manifests.admission import SubmittedPod
from nodeagent.fleet.manifests.digest import DIGEST_ANNOTATION, digest_of
from nodeagent.fleet.manifests.files import Manifest, Path, objects_of
from nodeagent.fleet.model.known_fields import unknown_fields
from nodeagent.fleet.model.pods import JOB, REPLICA_SET, REVISION_HASH, STATEFUL_SET, TEMPLATE_HASH, PodObject
from nodeagent.fleet.model.storage import ClaimObject
from nodeagent.fleet.model.workloads import Strategy

DEPLOYMENT, CRON_JOB, DAEMON_SET, POD = "Deployment.apps", "CronJob.batch", "DaemonSet.apps", "Pod"
TEMPLATE_PATHS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((STATEFUL_SET, DEPLOYMENT, REPLICA_SET, JOB, DAEMON_SET), ("spec", "template")),
    CRON_JOB: ("spec", "jobTemplate", "spec", "template"),
    POD: (),
}
REVISION_LABELS = {DEPLOYMENT: TEMPLATE_HASH, STATEFUL_SET: REVISION_HASH}  # Of the kinds that roll their pods.

_SPEC_FIELDS = (  # Of all those kinds, up to Kubernetes 1.36.
    "replicas selector template strategy minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds ordinals "
    "volumeClaimTemplates serviceName podManagementPolicy updateStrategy persistentVolumeClaimRetentionPolicy suspend "
    "parallelism completions podFailurePolicy successPolicy activeDeadlineSeconds backoffLimit backoffLimitPerIndex "
    "maxFailedIndexes manualSelector ttlSecondsAfterFinished completionMode podReplacementPolicy managedBy schedule "
    "timeZone startingDeadlineSeconds concurrencyPolicy jobTemplate successfulJobsHistoryLimit failedJobsHistoryLimit"
)
_BY_LOWER_CASE = {kind.partition(".")[0].lower(): kind for kind in TEMPLATE_PATHS}
_HOOK_ANNOTATION = "helm.sh/hook"

_Int32 = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Ordinals(Fields):
    start: _Int32 = 0


class _Partition(Fields):
    partition: _Int32 = 0


class _UpdateStrategy(Fields):
    type: Literal["RollingUpdate", "OnDelete"] = "RollingUpdate"
    rolling_update: _Partition = _Partition()


class _JobSpec(Fields):
    parallelism: _Int32 = 1
    completions: _Int32 | None = None
    suspend: bool = False

    def pods_at_once(self) -> int:
        most = self.parallelism if self.completions is None else min(self.parallelism, self.completions)
        return 0 if self.suspend else most


class _JobTemplate(Fields):
    spec: _JobSpec = _JobSpec()


class _Size(_JobSpec):
    replicas: _Int32 | None = None
    job_template: _JobTemplate = _JobTemplate()

    def size_of(self, kind: str) -> int | None:
        """How many pods it runs at one time. None where it does not say."""
        if kind == CRON_JOB:
            return 0 if self.suspend else self.job_template.spec.pods_at_once()
        return self.pods_at_once() if kind == JOB else self.replicas


class WorkloadSpec(_Size):
    """The fields of all the kinds of workload. No two kinds use one name in different ways."""

    paused: bool = False
    strategy: Strategy = Strategy()
    update_strategy: _UpdateStrategy = _UpdateStrategy()
    pod_management_policy: Literal["OrderedReady", "Parallel"] = "OrderedReady"
    ordinals: _Ordinals = _Ordinals()
    volume_claim_templates: tuple[ClaimObject, ...] = ()


class _WorkloadObject(ApiObject):
    spec: WorkloadSpec = WorkloadSpec()


class Workload(Record, eq=False):
    manifest: Manifest
    namespace: str
    name: str
    spec: WorkloadSpec
    template: Json
    hooks: str  # When Helm makes it anew, as in `pre-install,pre-upgrade`. Empty for most.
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
        replicas = next(count for count in (self.spec.size_of(self.kind), present, 1) if count is not None)
        return max(replicas, self.least_replicas) if replicas else 0

    @property
    def ends_before_the_rest(self) -> bool:
        return self.kind in (JOB, POD) and "pre-" in self.hooks and "post-" not in self.hooks

    def digest(self) -> str | None:
        return digest_of(self.template, self.kind in REVISION_LABELS)

    def unknown_fields(self) -> Iterator[str]:
        """Of the pod's spec, and of the levels above it, where a wrong indent would put a field."""
        yield from unknown_fields(self.template["spec"])
        if self.kind != POD:
            yield from (f"spec.{name}" for name in self.manifest.item["spec"] if name not in _SPEC_FIELDS.split())
            yield from (f"template.{name}" for name in self.template if name not in ("metadata", "spec"))


class _Target(Fields):
    kind: str = ""
    name: str = ""


class _AutoscalerSpec(Fields):
    scale_target_ref: _Target = _Target()
    min_replicas: _Int32 = 1


class _AutoscalerObject(ApiObject):
    spec: _AutoscalerSpec = _AutoscalerSpec()


def is_applied(manifest: Manifest) -> bool:
    """False for a hook that Helm runs only for a test, a rollback or an uninstall."""
    hooks = manifest.read(ApiObject).metadata.annotations.get(_HOOK_ANNOTATION)
    return not hooks or "install" in hooks or "upgrade" in hooks


def workloads_in(manifests: Sequence[Manifest]) -> list[Workload]:
    """Raises ManifestError."""
    workloads = {workload.subject: workload for workload in _workloads(manifests)}
    for autoscaler in objects_of(manifests, "HorizontalPodAutoscaler.autoscaling", _AutoscalerObject).values():
        target = autoscaler.spec.scale_target_ref
        if (subject := f"{target.kind.lower()}/{autoscaler.metadata.namespace}/{target.name}") in workloads:
            workloads[subject] = replace(workloads[subject], least_replicas=autoscaler.spec.min_replicas)
    return list(workloads.values())


def _workloads(manifests: Iterable[Manifest]) -> Iterator[Workload]:
    for manifest in manifests:
        group, _, version = manifest.item["apiVersion"].rpartition("/")
        meant = _BY_LOWER_CASE.get(manifest.short_kind.lower())
        if manifest.kind in TEMPLATE_PATHS and version == "v1":
            yield _workload(manifest)
        elif meant and "." not in group:  # The group of a custom resource has a dot.
            kind, _, right_group = meant.partition(".")
            api_version = f"{right_group}/v1".lstrip("/")
            raise manifest.error(("kind",), f"write `kind: {kind}` with `apiVersion: {api_version}`")
        elif group in ("apps", "batch") and manifest.short_kind != "ControllerRevision":
            raise manifest.error(("kind",), f"{group}/{version} has no kind {manifest.short_kind}")


def _workload(manifest: Manifest) -> Workload:
    item, path = manifest.read(_WorkloadObject), TEMPLATE_PATHS[manifest.kind]
    metadata, template = item.metadata, manifest.item
    if not is_dns_name(metadata.name):
        raise manifest.error(("metadata", "name"), "expected a name of lower-case letters, digits, dashes and dots")
    if item.spec.strategy.type not in ("RollingUpdate", "Recreate"):
        raise manifest.error(("spec", "strategy", "type"), "expected RollingUpdate or Recreate")
    for depth, step in enumerate(path, start=1):
        template = manifest.read_part(template.get(step, {}), Json, path[:depth])
    manifest.read_part(template, PodObject, path)
    if not manifest.read_part(template, SubmittedPod, path).spec.containers:
        raise manifest.error((*path, "spec", "containers"), "a pod needs a container")
    hooks = metadata.annotations.get(_HOOK_ANNOTATION, "")
    return Workload(manifest, metadata.namespace, metadata.name, item.spec, template, hooks)


class _JobCondition(Fields):
    status: str = ""


class _Progress(Fields):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    start_time: datetime | None = None
    succeeded: int = 0
    conditions: tuple[_JobCondition, ...] = ()

    def pods_due(self, job: _JobSpec) -> int:
        """How many pods a Job wants now. It has a true condition only if it ends, or is suspended."""
        if self.start_time is None or any(condition.status == "True" for condition in self.conditions):
            return 0
        if job.completions is None:
            return 0 if self.succeeded else job.parallelism
        return max(0, min(job.parallelism, job.completions - self.succeeded))


class PresentObject(ApiObject):
    metadata: OwnedMetadata = OwnedMetadata()
    spec: _Size = _Size()
    status: _Progress = _Progress()


class Present(Record):
    """A workload in the cluster."""

    size: int | None
    digest: str | None  # Of its pod template. None where that is not known.
    has_old_pods: bool  # Its rollout has not ended, or is held back.
    pods_due: int = 0  # Of a Job.


def read_present(kind: str, item: Json) -> Present:
    present, rolls, template = typed(item, PresentObject), kind in REVISION_LABELS, item
    for step in TEMPLATE_PATHS[kind]:
        template = template.get(step, {}) if isinstance(template, dict) else {}
    digest = digest_of(template, rolls) or present.metadata.annotations.get(DIGEST_ANNOTATION) or None
    status = present.status
    has_old_pods = rolls and status.observed_generation > 0 and status.updated_replicas < status.replicas
    return Present(present.spec.size_of(kind), digest, has_old_pods, status.pods_due(present.spec))
