"""`fit -f` on random fleets and manifests, beside what the real controllers and scheduler then do.

Each fleet gets two releases. Each release is judged live and from a dump, and then applied with kubectl. The quota
webhook is real too. The provisioner and the kubelets are simulated, and no volume is attached. No two replicas share a
ReadWriteOnce claim.
"""

from collections import Counter

import pytest

from tests.lab.applying import Release, create_fleet
from tests.lab.lab import Lab
from tests.lab.random_manifests import RandomManifests
from tests.lab.waiting import wait_for

FEW, ALL = 3, 120
SEEDS = [
    pytest.param(range(FEW), id="a few"),
    pytest.param(range(ALL), id="all", marks=[pytest.mark.slow, pytest.mark.timeout(3600)]),
]


def judged_and_applied(release, manifests):
    """Returns the answer, and how many replicas then do not run."""
    answer = release.fit(manifests)
    dump = release.lab.folder / "dump.json"
    dump.write_text(release.lab.cli("dump").stdout)
    assert release.fit(manifests, f"--from={dump}") == answer
    if answer["verdict"] == "fits":
        release.runs_whole(manifests)
        return answer, 0
    release.apply(manifests)
    said = sum(each["waiting"] for each in answer["workloads"])
    if answer["verdict"] == "doesNotFit" and not answer["bestCase"]:
        wait_for(lambda: release.waiting_for_good(manifests), said, timeout=90)
        return answer, said
    return answer, release.waiting_for_good(manifests)


@pytest.mark.parametrize("seeds", SEEDS)
def test_what_fits_runs_whole_and_what_does_not_fit_does_not(applying_lab, seeds):
    tally = Counter()
    for seed in seeds:
        with Lab(applying_lab.plane) as lab:
            fleet = RandomManifests(seed, lab.unique("f"))
            create_fleet(lab, fleet)
            release = Release(lab, fleet.setting)
            for manifests in (fleet.first, fleet.second):
                print(f"seed {seed}")
                answer, waiting = judged_and_applied(release, manifests)
                verdict = answer["verdict"]
                assert waiting or verdict != "doesNotFit"
                tally.update([verdict, *(each["change"] for each in answer["workloads"])])
                tally.update({name for each in answer["workloads"] for name in each["decidedBy"]})
                tally["doesNotFit, exactly"] += verdict == "doesNotFit" and not answer["bestCase"]
                tally["mayFit, and ran"] += verdict == "mayFit" and not waiting
    print(f"Of {2 * len(seeds)} releases: {dict(sorted(tally.items()))}")
    if len(seeds) == ALL:
        assert tally["doesNotFit"] >= 2 * ALL / 3
        assert tally["mayFit"] <= 2 * ALL / 10
        assert all(tally[name] for name in ("fits", "new", "scaled", "changed", "unchanged", "slots", "quota"))
