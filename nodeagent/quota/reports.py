"""What `quota` shows: the cluster's projects and slot quotas, one namespace's, or a namespace's prospects."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, Remedy, by_severity, kubectl
from nodeagent.fleet.problems.search import controller_down
from nodeagent.quota.objects import ProjectQuota, ResourceQuota, only_warns
from nodeagent.quota.projects import Prospect, amount_text
from nodeagent.quota.slots import PodUse, SlotCounter, misspelling_hint, slot_keys

GUESSED = "Volumes may not be read, so a claim that does not name its provisioner is listed under every quota."


class SlotQuotas(Record):
    """Some ResourceQuotas' slot keys, and what is wrong with them."""

    quotas: Sequence[ResourceQuota]
    outage: str | None  # Why the controller is down. `used` is then old, and so is left out.
    has_projects: bool = False

    @property
    def rows(self) -> list[Json]:
        rows: list[Json] = []
        for quota in self.quotas:
            shared = {"namespace": quota.metadata.namespace, "name": quota.metadata.name}
            if only_warns(quota):
                shared["mode"] = names.WARN
            hard, used = quota.spec.hard, {} if self.outage else quota.status.used
            rows += (shared | {"key": key, "hard": hard[key], "used": used.get(key)} for key in slot_keys(quota))
        return rows

    @property
    def problems(self) -> list[Problem]:
        problems = []
        if self.outage:  # A project's grants wait for the controller whatever its mode.
            all_warn = not self.has_projects and all(only_warns(quota) for quota in self.quotas if slot_keys(quota))
            problems.append(controller_down(self.outage, "controller", all_warn))
        for quota in self.quotas:
            hints = filter(None, map(misspelling_hint, quota.spec.hard))
            edit = kubectl("edit", "resourcequota", "-n", quota.metadata.namespace, quota.metadata.name)
            remedy, subject = Remedy("Correct the key", (edit,)), f"resourcequota/{quota.metadata.key}"
            problems += (Problem(Kind.QUOTA_KEY_MISSPELT, f"The key {hint}", remedy, subject=subject) for hint in hints)
        return problems

    def document(self) -> Json:
        return {"slotQuotas": self.rows} | by_severity(self.problems)


class ClusterQuotas(Record):
    project_quotas: Sequence[ProjectQuota]
    slot_quotas: SlotQuotas
    is_of_one_project: bool

    @property
    def projects(self) -> list[Json]:
        """Each project's name and status."""
        projects = []
        for project in self.project_quotas:
            status = project.status
            if self.slot_quotas.outage:
                members = tuple(replace(member, used={}) for member in status.namespaces)
                status = replace(status, used={}, namespaces=members)
            shown = {
                "name": project.metadata.name,
                "budget": status.budget or {},
                "granted": status.granted,
                "used": status.used,
                "namespaces": msgspec.to_builtins(list(status.namespaces)),
                "conditions": status.conditions,
            }
            projects.append(shown)
        return projects

    def document(self) -> Json:
        return {"projects": self.projects} | self.slot_quotas.document()


class NamespaceQuotas(Record):
    name: str
    slot_quotas: SlotQuotas
    pods: Sequence[Json]  # One entry for each pod and quota that it is charged to.
    knows_volumes: bool

    @property
    def notes(self) -> list[str]:
        return [GUESSED] if self.pods and not self.knows_volumes else []

    def document(self) -> Json:
        return self.slot_quotas.document() | {"pods": list(self.pods), "notes": self.notes}


def charges_by_pod(counter: SlotCounter, pods: Iterable[PodUse]) -> list[Json]:
    charges = {pod.name: counter.charges([pod]) for pod in pods}
    return [
        {"pod": pod, "quota": quota.name, "key": quota.key, "slots": len(volumes)}
        for pod, charged in sorted(charges.items())
        for quota, volumes in charged.items()
    ]


class JoiningPreview(Record):
    namespace: str
    project: str
    only_warns: bool
    prospects: Sequence[Prospect]

    @property
    def resources(self) -> list[Json]:
        return [
            {
                "key": prospect.key,
                "asked": amount_text(prospect.asked),
                "granted": amount_text(prospect.granted),
                "used": None if prospect.used is None else amount_text(prospect.used),
                "belowUse": prospect.falls_short,
            }
            for prospect in self.prospects
        ]

    def document(self) -> Json:
        return {"namespace": self.namespace, "project": self.project, "resources": self.resources}
