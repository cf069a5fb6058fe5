"""Reads what bears on some manifests, beside the fleet: their present workloads, admission's objects and quotas."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.objects import dig, key_of
from nodeagent.base.schema import Schema
from nodeagent.fleet.manifests.admission import Admission, LimitRangeObject, PriorityClassObject, RuntimeClassObject
from nodeagent.fleet.manifests.files import Manifest, objects_of
from nodeagent.fleet.manifests.workloads import DAEMON_SET, POD, Present, Workload, read_present
from nodeagent.fleet.model.pod_status import ENDED_PHASES
from nodeagent.fleet.model.storage import ClaimObject
from nodeagent.fleet.reports.fit_manifests import Surroundings
from nodeagent.kube.api import PRIORITY_CLASSES, RUNTIME_CLASSES, ApiReader, in_namespace, noting_gap
from nodeagent.kube.errors import NoAccessError
from nodeagent.kube.lists import decoder_of
from nodeagent.quota.forecast import NamespaceUse, quota_refusals
from nodeagent.quota.objects import ResourceQuota


def read_surroundings(api: ApiReader, manifests: Sequence[Manifest], workloads: Sequence[Workload]) -> Surroundings:
    """The manifests' own objects take the place of the cluster's."""
    gaps: list[Gap] = []
    limit_ranges, uses = dict[str, LimitRangeObject](), []
    declared_quotas = objects_of(manifests, "ResourceQuota", ResourceQuota)
    for namespace in sorted({workload.namespace for workload in workloads}):
        quotas = {}
        with noting_gap(Missing.LIMIT_RANGES, gaps):
            limit_ranges |= _listed(api, in_namespace(namespace, "limitranges"), LimitRangeObject)
        with noting_gap(Missing.QUOTAS, gaps):
            quotas = _listed(api, in_namespace(namespace, "resourcequotas"), ResourceQuota)
        quotas |= {key: quota for key, quota in declared_quotas.items() if quota.metadata.namespace == namespace}
        if quotas:
            uses.append(_use_of(api, namespace, list(quotas.values())))
    admission = Admission(
        limit_ranges | objects_of(manifests, "LimitRange", LimitRangeObject),
        _classes(
            api,
            PRIORITY_CLASSES,
            objects_of(manifests, "PriorityClass.scheduling.k8s.io", PriorityClassObject),
            PriorityClassObject,
        ),
        _classes(
            api,
            RUNTIME_CLASSES,
            objects_of(manifests, "RuntimeClass.node.k8s.io", RuntimeClassObject),
            RuntimeClassObject,
        ),
    )
    return Surroundings(dict(_present(api, workloads)), admission, functools.partial(quota_refusals, uses), gaps)


def _listed(api: ApiReader, path: str, schema: type[Schema]) -> dict[str, Schema]:
    return {item.metadata.key: item for item in api.items(path, decoder_of(schema))}


def _classes(api: ApiReader, path: str, declared: dict[str, Schema], schema: type[Schema]) -> dict[str, Schema] | None:
    with contextlib.suppress(NoAccessError):
        return _listed(api, path, schema) | declared
    return None


def _use_of(api: ApiReader, namespace: str, quotas: Sequence[ResourceQuota]) -> NamespaceUse:
    pods = (
        pod for pod in api.items(in_namespace(namespace, "pods")) if dig(pod, "status", "phase") not in ENDED_PHASES
    )
    claims = _listed(api, in_namespace(namespace, "persistentvolumeclaims"), ClaimObject)
    return NamespaceUse(namespace, quotas, {key_of(pod): pod for pod in pods}, claims)


def _present(api: ApiReader, workloads: Sequence[Workload]) -> Iterator[tuple[str, Present]]:
    """A workload that may not be read is known only by its pods."""
    subjects = {workload.subject for workload in workloads}
    for kind, namespace in {
        (workload.kind, workload.namespace) for workload in workloads if workload.kind not in (POD, DAEMON_SET)
    }:
        name, _, group = kind.lower().partition(".")
        with contextlib.suppress(NoAccessError):
            for item in api.items(f"/apis/{group}/v1/namespaces/{namespace}/{name}s"):
                if (subject := f"{name}/{key_of(item)}") in subjects:
                    yield subject, read_present(kind, item)
