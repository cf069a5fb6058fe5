"""What `fit -f` shows: whether the pods of some manifests would run, and what would go wrong afterwards."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import to_builtins
from msgspec.structs import replace

from nodeagent.base.gaps import Gap, Weight, one_for_each_cause
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject
from nodeagent.base.text import plural
from nodeagent.fleet.manifests.admission import Admission
from nodeagent.fleet.manifests.changes import MOST_PODS, Change, ChangeKind, Controllers
from nodeagent.fleet.manifests.files import Manifest, Source, objects_of
from nodeagent.fleet.manifests.operators import daemon_sets_not_judged, objects_of_operators
from nodeagent.fleet.manifests.rollouts import ROLLOUT
from nodeagent.fleet.manifests.storage import applied_to
from nodeagent.fleet.manifests.trial import ADMISSION, EARLIER_POD, OUTDATED_POD, QUOTA, CheckQuota, Trial
from nodeagent.fleet.manifests.workloads import DAEMON_SET, DEPLOYMENT, Present, Workload
from nodeagent.fleet.model.ignoring import kinds_ignored_on
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.ignoring import Ignore
from nodeagent.fleet.problems.problem import Problem, sentences
from nodeagent.fleet.reports.fit import Plan, plan_of, with_new_nodes
from nodeagent.fleet.reports.parts import Selection, document_of_findings
from nodeagent.fleet.scheduling import shortage
from nodeagent.fleet.scheduling.filters import AFFINITY, ANTI_AFFINITY, SHARED_CLAIM, SPREAD
from nodeagent.fleet.scheduling.growth import Template
from nodeagent.fleet.scheduling.outcome import FitVerdict, NotJudged, worst_of
from nodeagent.fleet.scheduling.placement import Move
from nodeagent.fleet.scheduling.shortage import Shortage

MAY_HAVE_CHANGED = "a rolling update. The pods look unchanged, but their workload's present template was not read"
SCALED_DOWN = "which pods a scale-down removes, and so where it makes room"

_POD_SECURITY = "pod-security.kubernetes.io/enforce"
# By what decided. `{where}` is the zone, if only one will do.
_REMEDIES = {
    shortage.SLOTS: "Add nodes{where}, or free some slots",
    shortage.NODE_AFFINITY: "Correct its nodeSelector or node affinity, or add a node that matches",
    shortage.VOLUME_TOPOLOGY: "Add a node{where} that it can use, or give it a volume where its nodes are",
    shortage.DRIVER: "Run the CSI driver on the nodes that it selects",
    shortage.TAINTS: "Give it a toleration, or add or uncordon a node{where}",
    shortage.NO_OTHER_NODE: "Add a node",
    shortage.NODE_FEATURES: "Upgrade the nodes that it selects, or do without the feature",
    shortage.CLAIM: "See its problem below",
    "pods": "Add nodes{where}",
    "hostPorts": "Choose another host port, or add nodes{where}",
    AFFINITY.name: "Run the pods that its affinity asks for where there is room, or make the affinity preferred",
    ANTI_AFFINITY.name: "Add nodes where its anti-affinity allows, or make the anti-affinity preferred",
    SPREAD.name: "Add nodes where it has the fewest pods, or relax its topology spread",
    SHARED_CLAIM.name: "Give it a claim of its own, or make room on the node that has the claim",
    ADMISSION: "Correct the manifest, or create the object that it names",
    OUTDATED_POD: "Delete the waiting pod once the manifest is applied",
    QUOTA: "Raise the quota, or ask for less",
}
_FOR_A_RESOURCE = "Add nodes{where} that have the {resource}, or lower its request"
_FOR_A_ROLLOUT = "Or let an old pod stop first, with `maxUnavailable: 1` or the strategy Recreate"


class Surroundings(Record):
    """What the cluster has, beside the fleet, that bears on some manifests."""

    present: Mapping[str, Present]  # By subject.
    admission: Admission
    check_quota: CheckQuota
    gaps: Sequence[Gap] = ()


class WorkloadAnswer(Record):
    workload: str  # As findings name it.
    file: str
    line: int
    template: str | None
    change: ChangeKind
    pods: int  # That need a node.
    waiting: int
    unplaced: Sequence[str]
    decided_by: Sequence[str]
    remedy: str | None

    @property
    def lacks_nodes(self) -> bool:
        return self.waiting > 0 and not {ADMISSION, OUTDATED_POD, QUOTA, shortage.CLAIM}.intersection(self.decided_by)

    @property
    def source(self) -> str:
        return str(Source(self.file, self.line, self.template))


class ManifestFit(Record):
    plan: Plan
    workloads: Sequence[WorkloadAnswer]
    problems: Sequence[Problem]
    ignored: Sequence[Problem] = ()
    passed_over: Mapping[str, int] = {}  # By kind, the objects that make no pods.

    @property
    def verdict(self) -> FitVerdict:
        has_problem = any(not problem.is_warning for problem in self.problems)
        return FitVerdict.DOES_NOT_FIT if has_problem else self.plan.verdict

    def with_doubts(self, items: Sequence[NotJudged]) -> "ManifestFit":
        return replace(self, plan=replace(self.plan, outcome=self.plan.outcome.with_doubts(items)))

    def document(self) -> Json:
        own = {"verdict": self.verdict.value, "workloads": to_builtins(self.workloads), "passedOver": self.passed_over}
        return self.plan.document() | own | document_of_findings(self.problems, self.ignored, None)


class ManifestsInFleet(Record):
    fleet: Fleet
    manifests: Sequence[Manifest]
    workloads: Sequence[Workload]
    surroundings: Surroundings
    move: Move = Move()
    template: Template | None = None
    ignores: tuple[Ignore, ...] = ()

    def fit(self) -> ManifestFit:
        snapshot, around = self.fleet.snapshot, self.surroundings
        controllers = Controllers(snapshot, self.workloads, around.present, around.admission)
        changes = controllers.changes()
        answer = self._of_a_release(changes)
        unsure = [change for change in changes if change.may_have_changed]
        if unsure and answer.verdict is FitVerdict.FITS:
            if_changed = self._of_a_release(controllers.changes({change.workload for change in unsure}))
            if if_changed.verdict is not FitVerdict.FITS:
                keys = tuple(pod.key for change in unsure for pod in change.staying)
                answer = answer.with_doubts([NotJudged(MAY_HAVE_CHANGED, keys)])

        of_operators = objects_of_operators(self.manifests, snapshot)
        daemon_sets = [workload for workload in self.workloads if workload.kind == DAEMON_SET]
        doubts = [NotJudged(f"the pods that come of {each.subject} ({each.source})") for each in of_operators]
        doubts += [*daemon_sets_not_judged(daemon_sets, controllers, around.admission), *self._not_read()]
        named = {*of_operators, *(workload.manifest for workload in self.workloads)}
        others = Counter(manifest.short_kind for manifest in self.manifests if manifest not in named)
        return replace(answer.with_doubts(doubts), passed_over=dict(sorted(others.items())))

    def _not_read(self) -> Iterator[NotJudged]:
        for gap in one_for_each_cause(self.surroundings.gaps):
            yield NotJudged(str(gap), may_change_verdict=gap.weight is not Weight.NOTE)
        known, declared = self.fleet.snapshot.namespaces, objects_of(self.manifests, "Namespace", ApiObject)
        for name in sorted({workload.namespace for workload in self.workloads}):
            if known and name not in known and name not in declared:
                yield NotJudged(f"any quota of the namespace {name}, which does not exist", may_change_verdict=False)
            if (level := known.get(name, {}).get(_POD_SECURITY)) in ("baseline", "restricted"):
                yield NotJudged(f"the Pod Security level {level} of the namespace {name}", may_change_verdict=False)

    def _of_a_release(self, changes: Sequence[Change]) -> ManifestFit:
        """Helm waits for some hooks to end, so their pods need not fit beside the others."""
        together = self._of_any_scale_down(changes)
        hooks = [change for change in changes if change.workload.ends_before_the_rest]
        if together.verdict is FitVerdict.FITS or not hooks:
            return together
        first = self._of_any_scale_down(hooks)
        rest = self._of_any_scale_down([change for change in changes if change not in hooks])
        deciding = rest if worst_of([first.verdict, rest.verdict]) is rest.verdict else first
        plan = replace(deciding.plan, pods=together.plan.pods, other_pods=together.plan.other_pods)
        problems = list(dict.fromkeys([*first.problems, *rest.problems]))
        return ManifestFit(plan, [*first.workloads, *rest.workloads], problems, together.ignored)

    def _of_any_scale_down(self, changes: Sequence[Change]) -> ManifestFit:
        """The controller chooses which pods go. So this takes first none of them to make room, and then all."""
        at_worst = self._of(changes)
        if at_worst.plan.verdict is FitVerdict.FITS or not any(change.surplus for change in changes):
            return at_worst
        at_best = self._of([change.without_any_pods() if change.surplus else change for change in changes])
        worst, best = at_worst.plan.outcome, at_best.plan.outcome
        if worst.is_best_case or len(worst.unplaced.shortages) != len(best.unplaced.shortages):
            outcome = replace(best, is_best_case=True).with_doubts([*worst.not_judged, NotJudged(SCALED_DOWN)])
            return replace(at_best, plan=replace(at_best.plan, outcome=outcome))
        return at_best if worst.is_impossible else at_worst

    def _of(self, changes: Sequence[Change]) -> ManifestFit:
        applied = applied_to(self.fleet.snapshot, self.manifests, changes)
        trial = Trial(applied, self.surroundings.admission, self.surroundings.check_quota)
        fleet, new_nodes = trial.fleet, None
        if self.template:
            if huge := next((change for change in changes if change.not_made), None):
                raise huge.workload.manifest.error(("spec",), f"--add-like places at most {MOST_PODS} new pods")
            arriving = [*trial.arriving, *(pod for change in changes for pod in change.surge())]
            fleet, new_nodes = with_new_nodes(
                replace(self.template, fleet=fleet), replace(self.move, arriving=arriving)
            )
        pods, outcome = trial.place(fleet, self.move)
        plan = replace(plan_of(fleet, self.move, pods, outcome), new_nodes=new_nodes)
        for change in changes:
            if change.not_made and change.arriving[0].volumes:
                plan = replace(plan, pods=plan.pods + change.not_made)
            elif change.not_made:
                plan = replace(plan, other_pods=plan.other_pods + change.not_made)
        answers = [_answer(change, outcome.unplaced.shortages, trial.unlisted.get(change, 0)) for change in changes]
        return ManifestFit(plan, answers, *self._findings(trial.problems))

    def _findings(self, found: Sequence[Problem]) -> tuple[list[Problem], list[Problem]]:
        """Each says where its workload stands. The manifest's annotation accepts findings, as the object's would."""
        manifests = {workload.subject: workload.manifest for workload in self.workloads}
        accepted = {
            subject: kinds_ignored_on(each.read(ApiObject)) or frozenset() for subject, each in manifests.items()
        }
        located = (
            replace(problem, detail=sentences(problem.detail, f"See {manifests[problem.subject].source}"))
            if problem.subject in manifests
            else problem
            for problem in found
        )
        snapshot = replace(self.fleet.snapshot, ignored_kinds=accepted)
        return Selection(ignores=self.ignores).findings(snapshot, located)


def _answer(change: Change, shortages: Mapping[str, Shortage], unlisted: int) -> WorkloadAnswer:
    source, unplaced = change.workload.manifest.source, [pod.key for pod in change.arriving if pod.key in shortages]
    pods, waiting = len(change.arriving) + change.not_made, len(unplaced) + unlisted
    causes = [shortages[key] for key in unplaced if shortages[key].decided_by != (EARLIER_POD,)]
    remedies = list(dict.fromkeys(_remedy(change, cause) for cause in causes))
    if unlisted and not causes:
        remedies.append("Add nodes")
    if 0 < waiting < change.replicas and change.kind in (ChangeKind.NEW, ChangeKind.SCALED):
        remedies.append(f"As it is, there is room for {plural(change.replicas - waiting, 'replica')}")
    decided_by = list(dict.fromkeys(name for cause in causes for name in cause.decided_by))
    return WorkloadAnswer(
        change.workload.subject,
        source.file,
        source.line,
        source.template,
        change.kind,
        pods,
        waiting,
        unplaced,
        decided_by,
        sentences(*remedies) or None,
    )


def _remedy(change: Change, cause: Shortage) -> str:
    name = next(name for name in cause.decided_by if name != ROLLOUT)
    remedy = _REMEDIES.get(name, _FOR_A_RESOURCE).format(where=f" in {cause.zone}" if cause.zone else "", resource=name)
    is_surging = ROLLOUT in cause.decided_by and change.workload.kind == DEPLOYMENT
    return sentences(remedy, _FOR_A_ROLLOUT) if is_surging else remedy
