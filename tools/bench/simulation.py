"""Every seeded history of the simulation."""

from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor

from tests.lab.simulation.histories import SEEDS, mixed, mixed_without_rescue
from tools.bench import report


def all_histories():
    """Plays every seed of each family of histories, and counts the histories with a miss, by its cause.

    The real learning and rescue code runs against a model of Kubernetes and of a cloud, on a simulated clock. In
    tests/lab/simulation/histories.py, each family's function says what happens, and `mixed` says what counts as a harm.
    """
    with ProcessPoolExecutor() as pool:
        for family, seeds in SEEDS.items():
            results = list(pool.map(family, seeds))
            clean = sum(not result.misses for result in results)
            report(f"{family.__name__} histories with no miss", f"{clean} of {len(results)}", clean == len(results))
            for cause, count in Counter(cause for each in results for cause in dict(each.misses)).most_common():
                report(f"  with a miss where {cause}", count)
            (_report_totals if family in (mixed, mixed_without_rescue) else _report_highest)(results)


def _report_totals(results):
    for what, total in sum((Counter(result.figures) for result in results), Counter()).items():
        report(f"  {what}", total)


def _report_highest(results):
    figures = defaultdict(list)
    for result in results:
        for what, figure in result.figures.items():
            figures[what, result.setting.count_changes].append(figure)
    for (what, count_changes), found in sorted(figures.items()):
        report(f"  the most {what}, in {len(found)} histories of the kind {count_changes}", max(found))
