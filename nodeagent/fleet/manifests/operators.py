"""The objects that make pods which `fit` cannot foresee."""

from collections.abc import Iterable, Iterator

from nodeagent.fleet.manifests.admission import Admission
from nodeagent.fleet.manifests.changes import Controllers
from nodeagent.fleet.manifests.files import Manifest
from nodeagent.fleet.manifests.workloads import TEMPLATE_PATHS, Workload
from nodeagent.fleet.model.constraints import POD_COUNT
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.scheduling.outcome import NotJudged
from nodeagent.rules.owners import built_in_kinds

# These make pods through other objects, so they are not in owners.yaml. By API group.
_KINDS_THAT_MAKE_PODS = {
    "": "ReplicationController",
    "acid.zalan.do": "postgresql",
    "apps.openshift.io": "DeploymentConfig",
    "argoproj.io": "Application ApplicationSet CronWorkflow Rollout",
    "cassandra.datastax.com": "CassandraDatacenter",
    "ceph.rook.io": "CephCluster",
    "clickhouse.altinity.com": "ClickHouseInstallation",
    "elasticsearch.k8s.elastic.co": "Elasticsearch",
    "helm.cattle.io": "HelmChart",
    "helm.toolkit.fluxcd.io": "HelmRelease",
    "k8s.mariadb.com": "MariaDB",
    "kafka.strimzi.io": "Kafka KafkaConnect KafkaNodePool",
    "keda.sh": "ScaledJob",
    "kubevirt.io": "VirtualMachine",
    "minio.min.io": "Tenant",
    "mongodbcommunity.mongodb.com": "MongoDBCommunity",
    "monitoring.coreos.com": "Alertmanager Prometheus PrometheusAgent ThanosRuler",
    "mysql.oracle.com": "InnoDBCluster",
    "operator.victoriametrics.com": "VMAgent VMCluster VMSingle",
    "postgres-operator.crunchydata.com": "PostgresCluster",
    "psmdb.percona.com": "PerconaServerMongoDB",
    "pxc.percona.com": "PerconaXtraDBCluster",
    "rabbitmq.com": "RabbitmqCluster",
    "serving.knative.dev": "Service",
}


def objects_of_operators(manifests: Iterable[Manifest], snapshot: Snapshot) -> list[Manifest]:
    """The objects of the kinds that are known to make pods, or that own a pod of this cluster."""
    kinds = {f"{kind}.{group}".rstrip(".") for group, own in _KINDS_THAT_MAKE_PODS.items() for kind in own.split()}
    kinds.update(built_in_kinds())
    kinds.update(pod.owner.kind for pod in snapshot.every_pod() if pod.owner and "." in pod.owner.kind)
    return [manifest for manifest in manifests if manifest.kind in kinds and manifest.kind not in TEMPLATE_PATHS]


def daemon_sets_not_judged(
    daemon_sets: Iterable[Workload], controllers: Controllers, admission: Admission
) -> Iterator[NotJudged]:
    """One whose pods take no room, or no more than they do now, leaves the verdict as it is."""
    for daemon_set in daemon_sets:
        admitted, new = controllers.template_of(daemon_set)
        old = next(iter(controllers.pods_of(daemon_set)), None)
        requests, ports = (dict(old.constraints.requests), old.constraints.host_ports) if old else ({POD_COUNT: 1}, ())
        asks_more = any(amount > requests.get(resource, 0) for resource, amount in new.constraints.requests)
        takes_more = (
            asks_more or new.constraints.host_ports != ports or len(new.volumes) > (len(old.volumes) if old else 0)
        )
        what = f"the pods of {daemon_set.subject} ({daemon_set.manifest.source}), one on each node"
        yield NotJudged(what, may_change_verdict=takes_more or any(admission.refusals(admitted)))
