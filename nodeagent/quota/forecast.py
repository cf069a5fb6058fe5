"""Which pods of some manifests a namespace's ResourceQuotas would refuse, by Kubernetes's own keys and by slot keys."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from msgspec.structs import replace

from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.schema import typed
from nodeagent.fleet.manifests.changes import Change, ChangeKind
from nodeagent.fleet.manifests.storage import Applied
from nodeagent.fleet.manifests.trial import QUOTA, QuotaRefusals, refusal
from nodeagent.fleet.manifests.workloads import DEPLOYMENT
from nodeagent.fleet.model.pods import STATEFUL_SET, Pod, PodObject
from nodeagent.fleet.model.storage import ClaimObject, default_class_among
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, Remedy, kubectl
from nodeagent.fleet.scheduling.outcome import NotJudged
from nodeagent.quota.native import WHOLE, Charge, LimitedPod, charge_of_claim, charge_of_pod, keys_left_unset
from nodeagent.quota.objects import ResourceQuota
from nodeagent.quota.projects import amount_text, read_amounts
from nodeagent.quota.slots import PodUse, ScopedPod, SlotCounter, counted_volumes, read_use, slot_quotas_in
from nodeagent.quota.verdicts import PodAdmission, judge

Limit = tuple[str, str]  # The name of a ResourceQuota, and one of its keys.

_A_REPLICA_SET = Charge({"count/replicasets.apps": WHOLE}, {})


class NamespaceUse(Record):
    """A namespace's quotas, and what they charge for."""

    name: str
    quotas: Sequence[ResourceQuota]
    pods: Mapping[str, Json]  # That have not ended, by key.
    claims: Mapping[str, ClaimObject]


def quota_refusals(namespaces: Sequence[NamespaceUse], applied: Applied) -> QuotaRefusals:
    forecasts = [_Forecast(namespace, applied) for namespace in namespaces]
    return QuotaRefusals(
        pods={key: refusal(why, QUOTA) for forecast in forecasts for key, why in forecast.refused.items()},
        problems=[problem for forecast in forecasts for problem in forecast.problems()],
        is_exact=all(forecast.is_exact() for forecast in forecasts),
        not_judged=[item for forecast in forecasts for item in forecast.not_judged],
    )


class _Forecast:
    """Admits the namespace's new claims and pods one by one."""

    def __init__(self, namespace: NamespaceUse, applied: Applied) -> None:
        self.refused: dict[str, str] = {}  # By pod, why.
        self.not_judged: list[NotJudged] = []
        self._namespace, self._applied = namespace, applied
        self._changes = [change for change in applied.changes if change.workload.namespace == namespace.name]
        self._default_class = default_class_among(applied.snapshot.classes)
        self._hard = _by_limit({quota.metadata.name: quota.spec.hard for quota in namespace.quotas})
        self._gone = {pod.key: pod for change in self._changes for pod in change.gone_in_the_end}
        self._used = self._present_use()
        self._wanted = self._used.copy()  # If nothing were refused.
        self._askers: defaultdict[Limit, set[str]] = defaultdict(set)  # As subjects.
        self._exceeded: dict[tuple[str, Limit], bool] = {}  # By subject and limit, whether the quota only warns.
        self._refused_claims: dict[str, str] = {}
        without_new_pods = self._used.copy()

        for key, claim in applied.declared_claims.items():
            if claim.metadata.namespace == namespace.name:
                self._admit_claim(f"pvc/{key}", key, claim)
        for change in self._changes:
            self._admit_pods(change)
        for change in self._changes:
            self._admit_rollout(change, without_new_pods)
        self._admit_slots()

    def _amounts(self, charge: Charge) -> Counter[Limit]:
        applying = (quota.metadata.name for quota in self._namespace.quotas if charge.is_in(quota.scopes))
        limits = ((name, key) for name in applying for key in charge.amounts)
        return Counter({limit: charge.amounts[limit[1]] for limit in limits if limit in self._hard})

    def _of_a_claim(self, claim: ClaimObject) -> Counter[Limit]:
        return self._amounts(charge_of_claim(claim, self._default_class))

    def _of_a_present_pod(self, item: Json) -> Counter[Limit]:
        requests, limits = typed(item, PodObject).constraints().requests, typed(item, LimitedPod).limits()
        return self._amounts(charge_of_pod(requests, limits, typed(item, ScopedPod).scopes()))

    def _present_use(self) -> Counter[Limit]:
        """What the quotas' status says, less the pods that go. For a key that has no status yet, the objects count."""
        namespace, used = self._namespace, Counter[Limit]()
        recorded = _by_limit({quota.metadata.name: quota.status.used for quota in namespace.quotas})
        if self._hard.keys() - recorded.keys():
            for amounts in (
                *map(self._of_a_claim, namespace.claims.values()),
                *map(self._of_a_present_pod, namespace.pods.values()),
            ):
                used.update(amounts)
        used = Counter({**used, **recorded})
        for pod in self._gone.values():
            used.subtract(self._freed_by(pod))
        return used

    def _freed_by(self, pod: Pod) -> Counter[Limit]:
        """Its ephemeral volumes go with it."""
        pods, claims = self._namespace.pods, self._namespace.claims
        own = (claims[entry.claim] for entry in pod.volumes if entry.template and entry.claim in claims)
        return sum(map(self._of_a_claim, own), self._of_a_present_pod(pods[pod.key]) if pod.key in pods else Counter())

    def _why(self, limit: Limit) -> str:
        return f"the ResourceQuota {limit[0]} allows only {_text(self._hard[limit])} of {limit[1]}"

    def _admit(self, subject: str, amounts: Counter[Limit], is_attempted: bool = True) -> str | None:
        """Charges the amounts, or returns why they are refused."""
        self._wanted.update(amounts)
        for limit in amounts:
            self._askers[limit].add(subject)
        exceeded = [limit for limit, amount in (+amounts).items() if self._used[limit] + amount > self._hard[limit]]
        self._exceeded |= {(subject, limit): False for limit in exceeded}
        if exceeded:
            return self._why(exceeded[0])
        if is_attempted:
            self._used.update(amounts)
        return None

    def _admit_claim(self, subject: str, key: str, claim: ClaimObject) -> None:
        """A claim that exists is charged for what it grows by. Its pods run even if that is refused."""
        present = None if key in self._applied.new_claims else self._namespace.claims.get(key)
        if present:
            grown = replace(present, spec=replace(present.spec, resources=claim.spec.resources))
            self._admit(subject, self._of_a_claim(grown) - self._of_a_claim(present))
        elif key in self._applied.new_claims and (why := self._admit(subject, self._of_a_claim(claim))):
            self._refused_claims[key] = why

    def _admit_pods(self, change: Change) -> None:
        subject, charge = change.workload.subject, _charge_of_a_new_pod(change)
        unset_keys = keys_left_unset(change.read_pod_as(PodObject), change.read_pod_as(LimitedPod))
        amounts, unset = (
            self._amounts(charge),
            list(self._amounts(replace(charge, amounts=dict.fromkeys(unset_keys, 1)))),
        )
        is_a_new_revision = change.workload.kind == DEPLOYMENT and change.kind in (ChangeKind.NEW, ChangeKind.CHANGED)
        if is_a_new_revision and (why := self._admit(subject, self._amounts(_A_REPLICA_SET))):
            self.refused |= {pod.key: why for pod in change.arriving}
            return
        for pod in change.arriving:
            for entry in pod.volumes:
                is_its_own = entry.claim in change.claims and entry.claim not in self._applied.declared_claims
                if is_its_own and entry.claim in self._applied.new_claims:
                    self._admit_claim(subject, entry.claim, change.claims[entry.claim])
            for_a_claim = next(filter(None, (self._refused_claims.get(entry.claim) for entry in pod.volumes)), None)
            is_made = not (for_a_claim and change.workload.kind == STATEFUL_SET)
            if why := self._admit(subject, amounts, is_made) or for_a_claim:
                self.refused[pod.key] = why
            elif unset:
                self.refused[pod.key] = f"the ResourceQuota {unset[0][0]} asks each container to set {unset[0][1]}"

    def _admit_rollout(self, change: Change, without_new_pods: Counter[Limit]) -> None:
        """Each new pod must be admitted while some of the old pods still count."""
        if not (change.rolling and change.arriving):
            return
        ephemeral = (change.claims[entry.claim] for entry in change.arriving[0].volumes if entry.template)
        each_pod = sum(map(self._of_a_claim, ephemeral), self._amounts(_charge_of_a_new_pod(change)))
        freed = list(map(self._freed_by, change.rolling))
        for limit, amount in each_pod.items():
            held = list(itertools.accumulate((amounts[limit] for amounts in freed), initial=0))
            old_pods = (min(len(freed), change.at_once - made) for made in range(1, len(change.arriving) + 1))
            steps = [made * amount + held[kept] for made, kept in enumerate(old_pods, start=1) if kept > 0]
            room = self._hard[limit] - without_new_pods[limit]
            of_the_others = self._used[limit] - without_new_pods[limit] - len(change.arriving) * amount
            if (stop := next((index for index, step in enumerate(steps) if step > room), None)) is not None:
                self.refused |= {pod.key: self._why(limit) for pod in change.arriving[stop:]}
                self._exceeded[change.workload.subject, limit] = False
                self._wanted[limit] = max(self._wanted[limit], without_new_pods[limit] + max(steps))
            elif steps and max(steps) + of_the_others > room:
                what = f"whether the rolling update gets its share before other new pods do: {self._why(limit)}"
                self.not_judged.append(NotJudged(what, tuple(pod.key for pod in change.arriving)))

    def _admit_slots(self) -> None:
        """By the code of the controller's webhook."""
        counter = SlotCounter(
            slot_quotas_in(self._namespace.quotas), self._applied.snapshot.storage, self._default_class
        )
        if not counter.quotas:
            return
        gone = self._gone.keys() - {change.rolling[0].key for change in self._changes if change.surge()}
        staying = [use for key, item in self._namespace.pods.items() if key not in gone and (use := read_use(item))]
        new = [(change, pod, use) for change in self._changes for pod, use in _uses_of(change)]
        wanted = counter.charges([*staying, *(use for _, _, use in new)])
        for quota in counter.quotas:
            self._wanted[quota.name, quota.key] = WHOLE * len(wanted[quota])

        attempted = [(change, pod, use) for change, pod, use in new if pod.key not in self.refused]
        admissions = [PodAdmission(use, dry_run=False) for _, _, use in attempted]
        verdicts, _ = judge(counter, counter.charges(staying), [], admissions)
        for (change, pod, use), verdict in zip(attempted, verdicts, strict=True):
            for quota in counter.charges([use]):
                limit, subject = (quota.name, quota.key), change.workload.subject
                self._askers[limit].add(subject)
                is_over = len(wanted[quota]) > quota.hard
                if is_over and (quota.name in verdict.warnings if quota.only_warns else verdict.denial):
                    self._exceeded[subject, limit] = quota.only_warns
                    if not quota.only_warns:
                        self.refused[pod.key] = self._why(limit)

    def problems(self) -> Iterator[Problem]:
        namespace = self._namespace.name
        has_more = any(change.not_made for change in self._changes)
        for (subject, (name, key)), only_warns in self._exceeded.items():
            hard, wanted = _text(self._hard[name, key]), _text(self._wanted[name, key])
            cause = (
                f"The ResourceQuota {namespace}/{name} allows {hard} of {key}, and the namespace would need {wanted}"
            )
            remedy = Remedy(
                "Ask for less, or raise the quota", (kubectl("edit", "resourcequota", "-n", namespace, name),)
            )
            yield Problem(
                Kind.QUOTA_EXCEEDED,
                f"{cause} or more" if has_more else cause,
                remedy,
                subject=subject,
                only_warns=only_warns,
            )

    def is_exact(self) -> bool:
        """False where workloads race for a quota, or where a controller may stop before it comes to a pod that fits."""
        limits = {limit for (_, limit), only_warns in self._exceeded.items() if not only_warns}
        if len({subject for limit in limits for subject in self._askers[limit]}) > 1:
            return False
        for change in self._changes:
            refused = [pod.key in self.refused for pod in change.arriving]
            races_itself = len(change.claims) > len(change.arriving) and not change.is_ordered
            if any(refused) and not all(refused) and (races_itself or change.has_gaps(self.refused)):
                return False
        return True


def _charge_of_a_new_pod(change: Change) -> Charge:
    limits, scopes = change.read_pod_as(LimitedPod).limits(), change.read_pod_as(ScopedPod).scopes()
    return charge_of_pod(change.sample.constraints.requests, limits, scopes)


def _by_limit(by_quota: Mapping[str, Mapping[str, str]]) -> dict[Limit, int]:
    return {
        (name, key): int(WHOLE * amount) for name, own in by_quota.items() for key, amount in read_amounts(own).items()
    }


def _text(amount: int) -> str:
    return amount_text(Decimal(amount) / WHOLE)


def _uses_of(change: Change) -> Iterator[tuple[Pod, PodUse]]:
    scopes = change.read_pod_as(ScopedPod).scopes()
    for pod in change.arriving:
        yield pod, PodUse(pod.key, pod.name, scopes, counted_volumes(pod.volumes))
