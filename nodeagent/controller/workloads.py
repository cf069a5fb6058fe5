"""The schema of a StatefulSet, a ReplicaSet or a Job, as rescue and quota read a pod's owner."""

from nodeagent.base.objects import dig
from nodeagent.base.schema import (
    ApiObject,
    Condition,
    Fields,
    ManagedFieldsEntry,
    OwnedMetadata,
    Reader,
    reader_of,
    unix_time,
)
from nodeagent.fleet.model.pods import JOB, REPLICA_SET, STATEFUL_SET, Owner, owner_among
from nodeagent.kube.api import Api

# Other kinds of owner are not read, since each would need a permission of its own.
WORKLOAD_PATHS = {
    STATEFUL_SET: "/apis/apps/v1/namespaces/{}/statefulsets",
    REPLICA_SET: "/apis/apps/v1/namespaces/{}/replicasets",
    JOB: "/apis/batch/v1/namespaces/{}/jobs",
}


class ManagedMetadata(OwnedMetadata):
    uid: str = ""
    generation: int = 0
    managed_fields: tuple[ManagedFieldsEntry, ...] = ()

    @property
    def owner(self) -> Owner | None:
        return owner_among(self.owner_references)

    def last_written(self, *path: str) -> float:
        """When a manager of that field last changed the object, or 0. The change may have been to another field."""
        keys = [f"f:{step}" for step in path]
        entries = (entry for entry in self.managed_fields if dig(entry.fields_v1, *keys) is not None)
        return max((unix_time(entry.time) for entry in entries), default=0)


class ManagedObject(ApiObject):
    """Any object, of which only the metadata is read."""

    metadata: ManagedMetadata = ManagedMetadata()


class _Selector(Fields):
    match_labels: dict[str, str] = {}


class _PodSpec(Fields):
    node_name: str = ""


class _PodTemplate(Fields):
    spec: _PodSpec = _PodSpec()


class _Ordinals(Fields):
    start: int = 0


class _RollingUpdate(Fields):
    partition: int = 0


class _UpdateStrategy(Fields):
    type: str = ""
    rolling_update: _RollingUpdate | None = None


class _OnPodCondition(Fields):
    type: str = ""
    status: str = "True"


class _OnExitCodes(Fields):
    operator: str = ""
    values: tuple[int, ...] = ()


class _FailureRule(Fields):
    action: str = ""
    on_pod_conditions: tuple[_OnPodCondition, ...] = ()
    on_exit_codes: _OnExitCodes | None = None


class _PodFailurePolicy(Fields):
    rules: tuple[_FailureRule, ...] = ()


class _WorkloadSpec(Fields):
    selector: _Selector = _Selector()
    template: _PodTemplate = _PodTemplate()
    replicas: int = 1
    # A StatefulSet's:
    ordinals: _Ordinals = _Ordinals()
    pod_management_policy: str = ""
    update_strategy: _UpdateStrategy = _UpdateStrategy()
    # A Job's:
    parallelism: int = 1
    completions: int | None = None
    pod_failure_policy: _PodFailurePolicy = _PodFailurePolicy()


class _WorkloadStatus(Fields):
    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()
    replicas: int = 0
    # A StatefulSet's:
    current_replicas: int = 0
    current_revision: str = ""
    update_revision: str = ""
    # A Job's:
    active: int = 0
    succeeded: int = 0


class Workload(ManagedObject):
    spec: _WorkloadSpec = _WorkloadSpec()
    status: _WorkloadStatus = _WorkloadStatus()


@reader_of(ManagedObject)
def read_metadata(item: ManagedObject) -> ManagedMetadata:
    return item.metadata


read_workload = Reader(Workload, lambda workload: workload)


def find_workload(api: Api, namespace: str, owner: Owner) -> Workload | None:
    """Reads the workload that has the owner's kind and name. Its uid may be another."""
    item = api.find_named(WORKLOAD_PATHS[owner.kind].format(namespace), owner.name)
    return read_workload(item) if item else None
