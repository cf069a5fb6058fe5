"""A pod's status, and what it shows of how far the scheduler and the kubelet have come."""

import re
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from nodeagent.base.schema import Condition, Fields, condition_of
from nodeagent.base.text import brief
from nodeagent.fleet.model.constraints import Container, Quantity, Resources

ENDED_PHASES = ("Succeeded", "Failed")
_AFTER_THE_REASONS = re.compile(r"\.* (no new claims to deallocate|preemption:)")
NOT_CREATED = ("CreateContainerConfigError", "CreateContainerError")
_BEFORE_MOUNTS = ("", "ContainerCreating", "PodInitializing")  # The reasons for which a container waits until then.


class _Waiting(Fields):
    reason: str = ""
    message: str = ""


class _ContainerState(Fields):
    waiting: _Waiting = _Waiting()
    running: Fields | None = None
    terminated: Fields | None = None


class ContainerStatus(Fields):
    name: str = ""
    state: _ContainerState = _ContainerState()
    last_state: _ContainerState = _ContainerState()
    restart_count: int = 0
    container_id: str = msgspec.field(default="", name="containerID")
    resources: Resources | None = None

    def has_started(self) -> bool:
        has_run = any(state.running or state.terminated for state in (self.state, self.last_state))
        return has_run or bool(self.restart_count or self.container_id)

    def is_running(self) -> bool:
        return self.state.running is not None

    def is_past_the_mounts(self) -> bool:
        return self.state.waiting.reason not in _BEFORE_MOUNTS

    def creation_error(self) -> str:
        waiting = self.state.waiting
        return brief(f"{waiting.reason}: {waiting.message}") if waiting.reason in NOT_CREATED else ""


class _RequestMapping(Fields):
    resource_name: str = ""


class _ExtendedResourceClaim(Fields):
    request_mappings: tuple[_RequestMapping, ...] = ()


class PodStatus(Fields):
    phase: str = ""
    reason: str = ""
    message: str = ""
    nominated_node_name: str | None = None
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}
    extended_resource_claim_status: _ExtendedResourceClaim | None = None

    def is_past_its_mounts(self, containers: Iterable[ContainerStatus]) -> bool:
        """Whether the kubelet has gone on to the sandbox or the containers, which it does once all is mounted."""
        return self.sandbox().status == "True" or any(map(ContainerStatus.is_past_the_mounts, containers))

    def sandbox(self) -> Condition:
        return condition_of(self.conditions, "PodReadyToStartContainers")

    def containers(self) -> tuple[ContainerStatus, ...]:
        return self.init_container_statuses + self.container_statuses + self.ephemeral_container_statuses

    def has_lost_its_sandbox(self) -> bool:
        """Whether the pod has run, and its kubelet must mount its volumes and make a sandbox again."""
        if self.sandbox().status != "False" or self.phase in ENDED_PHASES:
            return False
        has_run = any(map(ContainerStatus.has_started, self.containers()))
        return has_run and not any(map(ContainerStatus.is_running, self.containers()))

    def container_errors(self) -> tuple[str, ...]:
        """Why the kubelet cannot create containers. The pod runs without its ephemeral containers."""
        containers = self.init_container_statuses + self.container_statuses
        return tuple(filter(None, map(ContainerStatus.creation_error, containers)))

    def is_starting_again(self) -> bool:
        """Whether the pod has run, and needs a new sandbox, or a new container that the kubelet cannot create."""
        return self.has_lost_its_sandbox() or (self.phase == "Running" and bool(self.container_errors()))

    def interruption(self) -> Condition:
        """The condition that turned false when the pod had to start again."""
        return self.sandbox() if self.has_lost_its_sandbox() else condition_of(self.conditions, "ContainersReady")

    def as_they_run(self, containers: Iterable[Container]) -> list[Container]:
        """The containers with the requests that are in force, which differ from the spec's during a resize."""
        in_force = {
            container.name: container.resources for container in self.init_container_statuses + self.container_statuses
        }
        return [
            replace(container, resources=in_force.get(container.name) or container.resources)
            for container in containers
        ]

    def scheduler_says(self) -> str:
        return without_preemption(condition_of(self.conditions, "PodScheduled").message)


def without_preemption(verdict: str) -> str:
    """Cuts the scheduler's message down to its reasons against nodes. The rest says that preemption did not help."""
    return _AFTER_THE_REASONS.split(verdict, maxsplit=1)[0]
