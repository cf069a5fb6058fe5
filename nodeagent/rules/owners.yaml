# What each kind of owner does when one of its pods is evicted before it has started. A kind is written Kind.group.
# The first four were measured, and the others read in each project's source. A kind that is not here gets no promise.
#
#   replaces         It makes the pod again, and nothing is lost.
#   loss             What an eviction costs, where it does not.
#   keepsName        The replacement has the old pod's name, and so is made only once that is gone.
#   isOrdered        It makes no pod while one with a lower number is not ready.
#   waitsForPending  It makes no pod while any of its pods is Pending.
version: 1
owners:
  StatefulSet.apps: {replaces: true, keepsName: true}  # Its own spec says whether it is ordered.
  ReplicaSet.apps: {replaces: true}
  Job.batch: {replaces: true}  # Its own spec says whether it counts a failure.
  DaemonSet.apps: {loss: its replacement can run only on the same node}
  Cluster.postgresql.cnpg.io: {replaces: true, keepsName: true, waitsForPending: true}
  StrimziPodSet.core.strimzi.io: {replaces: true, keepsName: true}
  StatefulSet.apps.kruise.io: {replaces: true, keepsName: true, isOrdered: true}
  EphemeralRunner.actions.github.com: {replaces: true, keepsName: true}
  CloneSet.apps.kruise.io: {loss: its claims may be deleted}
  DataUpload.velero.io: {loss: the backup may fail}
  DataDownload.velero.io: {loss: the restore may fail}
  Workflow.argoproj.io: {loss: the step fails unless it has retries}
  TaskRun.tekton.dev: {loss: the task fails unless it has retries}
  SparkApplication.sparkoperator.k8s.io: {loss: the application may fail}
  VirtualMachineInstance.kubevirt.io: {loss: the instance ends and may not come back}
