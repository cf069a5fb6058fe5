"""The waits that only Events explain: a claim gets no volume, or a volume does not mount."""

from nodeagent.base.text import brief
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.storage import SELECTED_NODE, Claim
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import USUAL_MOVE_SECONDS, Problem, Remedy, kubectl, quoted
from nodeagent.fleet.problems.waits.wait import DOES_NOT_END
from nodeagent.rules.attach_errors import AttachCause, cause_in

_BEGUN = ("Provisioning", "ExternalProvisioning")

_FAILED = ("FailedMount", "FailedMapVolume")
_AFTER_MOUNTS = ("Pulling", "Pulled", "FailedCreatePodSandBox")  # A pod's status shows none of these steps at once.
_WAITED_TOO_LONG = "Unable to attach or mount volumes"  # Older kubelets say so of a slow attach too.


def claim_unbound(fleet: Fleet, pod: Pod, key: str) -> Problem | None:
    snapshot = fleet.snapshot
    claim = snapshot.claims.get(key)
    if claim is None:
        return _unusable(key, "does not exist", Remedy("Create the claim, or correct its name in the pod's workload"))
    if key in snapshot.deleted_claims:
        risk = "It goes once no running pod uses it, and its data may go too"
        return _unusable(key, "is being deleted", Remedy("Save the data, then make a new claim", risk=risk))
    if not claim.volume_name:
        return _unprovisioned(fleet, pod, key, claim)
    if claim.volume_name not in snapshot.volumes:
        lack = f"names the PersistentVolume {claim.volume_name}, which does not exist"
        return _unusable(key, lack, Remedy("Restore the PersistentVolume, or make a new claim"))
    return None


def see_the_claim(key: str) -> Remedy:
    namespace, _, name = key.partition("/")
    describe = kubectl("describe", "pvc", "-n", namespace, name)
    return Remedy(f"See {quoted(describe)}, and the log of the provisioner", (describe,))


def _unusable(key: str, lack: str, remedy: Remedy) -> Problem:
    cause = brief(f"its claim {key.partition('/')[2]} {lack}")
    return Problem(Kind.CLAIM_UNBOUND, f"{cause}. {DOES_NOT_END}", remedy, shared_cause=key)


def _unprovisioned(fleet: Fleet, pod: Pod, key: str, claim: Claim) -> Problem | None:
    snapshot, name = fleet.snapshot, key.partition("/")[2]
    storage_class, node = snapshot.classes.get(claim.storage_class or ""), snapshot.selected_nodes.get(key)
    if node and node not in fleet.nodes:
        let_go = kubectl("annotate", "pvc", "-n", pod.namespace, name, f"{SELECTED_NODE}-")
        remedy = Remedy(f"Have another chosen: run {quoted(let_go)}", (let_go,))
        return _unusable(key, f"waits for provisioning on {node}, which is gone", remedy)
    if node and not pod.node and pod.key not in fleet.provisioning:  # That node has no slot for it.
        return None
    driver = storage_class.driver if storage_class else None
    events = snapshot.events.get(key, ())
    failures = [event for event in events if event.is_warning]
    waits_for_a_node = storage_class is not None and storage_class.waits_for_a_node
    if waits_for_a_node and not node and not failures:
        if pod.node is None:  # Something else keeps the pod from a node.
            return None
        lack = "gets a volume only when a scheduler places its pod, and this pod names its node itself"
        return _unusable(key, lack, Remedy("Select the node with a nodeSelector, not with nodeName"))

    opening = f"it waits for provisioning on {node}" if node else "it waits for provisioning"
    cause = f"{opening}, as its claim {name} has no volume"
    remedy = see_the_claim(key)
    if failures:
        error_cause = cause_in(driver or "", failures[-1].message)
        if error_cause is AttachCause.ACCOUNT_QUOTA:
            remedy = Remedy("The cloud account's quota is used up, so another node will not help. Have it raised")
        cause += f". The latest warning of the claim is {failures[-1]}. Retries help only once that is mended"
        shared = (claim.storage_class, error_cause if error_cause is not AttachCause.OTHER else failures[-1].message)
        return Problem(Kind.CLAIM_UNBOUND, cause, remedy, driver, shared_cause=shared)

    # The pod may have waited for a node until just now, and only the claim's Events say when it got one.
    begun_at = min((event.first_at for event in events if event.reason in _BEGUN), default=pod.created)
    if node and (key not in snapshot.events or snapshot.taken_at < begun_at + USUAL_MOVE_SECONDS):
        cause += ". That should end by itself within two minutes"
        return Problem(
            Kind.VOLUME_DELAYED, cause, remedy, driver, ends_by_itself=True, shared_cause=driver, only_warns=True
        )
    cause += ", and no provisioner has reported an error. Unless a volume is being filled, it does not end by itself"
    return Problem(Kind.CLAIM_UNBOUND, cause, remedy, driver, shared_cause=(claim.storage_class, None))


def awaits_only_mounts(fleet: Fleet, pod: Pod) -> bool:
    usage = fleet.nodes.get(pod.node or "")
    if usage is None:
        return False
    return all(
        fleet.is_attached(usage, volume) for volume in fleet.volumes_of(pod) if fleet.needs_attach(volume.driver)
    )


def mount_failing(fleet: Fleet, pod: Pod) -> Problem | None:
    steps = [event for event in fleet.snapshot.events[pod.uid] if event.reason in _FAILED + _AFTER_MOUNTS]
    if not steps or steps[-1].reason not in _FAILED or not awaits_only_mounts(fleet, pod):
        return None
    if steps[-1].message.startswith(_WAITED_TOO_LONG) and steps[-1].last_at < _attached_at(fleet, pod):
        return None
    drivers = {volume.driver for volume in fleet.volumes_of(pod)}
    return Problem(
        Kind.MOUNT_FAILING,
        f'no attach is pending, but a volume does not mount on {pod.node}. The kubelet says: "'
        f'{brief(steps[-1].message)}". It tries again every two minutes, which helps only once that is mended',
        Remedy(f"Mend what it names. For a CSI volume, the log of the driver's node plugin on {pod.node} says more"),
        drivers.pop() if len(drivers) == 1 else None,
        shared_cause=(pod.namespace, steps[-1].message),
    )


def _attached_at(fleet: Fleet, pod: Pod) -> float:
    attachments = (fleet.attachment_of(fleet.nodes[pod.node or ""], volume) for volume in fleet.volumes_of(pod))
    return max((attachment.attached_at for attachment in attachments if attachment), default=0)
