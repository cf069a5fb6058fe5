"""What it costs to read a large fleet from files and archives, and to show it as a page."""

import statistics
import subprocess
import tarfile
import zipfile

from tests.lab import binaries
from tests.lab.browser import chromium
from tests.lab.process import VOLUME_LIMITS
from tests.lab.saving import KUBECTL_KINDS
from tools.bench import MIB, create_all, report
from tools.bench.scale import copies_of, cost_of, lab_and_model

NODES, RUNS = 5000, 3
MOST_MEMORY = 1.25  # Of a live run's.
MOST_FOR_AN_ARCHIVE = 1.5  # Of the time for the file itself.
MOST_GROWTH = 11  # For ten times the objects.
MOST_PAGE_BYTES, MOST_OPENING_SECONDS = 5_000_000, 2


def _median_cost(*arguments):
    seconds, peaks = zip(*(cost_of(VOLUME_LIMITS, *arguments) for _ in range(RUNS)), strict=True)
    return statistics.median(seconds), max(peaks)


def _written(path, *command):
    with path.open("wb") as file:
        subprocess.run(command, stdout=file, check=True)
    return path


def _saved_files(lab):
    """Yields the name and the path of each form in which the fleet is saved."""
    config = f"--kubeconfig={lab.plane.kubeconfig}"
    kubectl = [binaries.program("kubectl"), "get", KUBECTL_KINDS, "-A", "--show-managed-fields"]
    writers = {
        "a dump": [VOLUME_LIMITS, "dump", config],
        "a dump in YAML": [VOLUME_LIMITS, "dump", "-oyaml", config],
        "kubectl's JSON": [*kubectl, "-ojson", config, f"--cache-dir={lab.folder}"],
    }
    for name, command in writers.items():
        yield name, _written(lab.folder / "saved.json", *command)


def _archives_of(path):
    for compression, level in (("gz", {"compresslevel": 6}), ("xz", {"preset": 1})):
        with tarfile.open(packed := path.with_suffix(f".tar.{compression}"), f"w:{compression}", **level) as archive:
            archive.add(path, path.name)
        yield packed
    with zipfile.ZipFile(packed := path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, path.name)
    yield packed


def _page(lab, config):
    page = _written(lab.folder / "page.html", VOLUME_LIMITS, "status", "-ohtml", config)
    report("the page's size", f"{page.stat().st_size / 1e6:.2f} MB", page.stat().st_size < MOST_PAGE_BYTES)
    with chromium() as browser:
        seconds = max(browser.open(page) for _ in range(RUNS))
    report("opening the page", f"{seconds:.2f} s at most", seconds < MOST_OPENING_SECONDS)


def files_and_page():
    """The cost of `dump`, of `status --from` each form of file and archive, and of the HTML page.

    The fleet is that of `scale.many_nodes`, at NODES nodes. Times are medians of RUNS runs, and the memory is the
    highest peak. The baselines are a live `status`, and the same files of a tenth of the fleet. The page's time is the
    slowest of RUNS, until headless Chromium has loaded and painted it.
    """
    with lab_and_model() as (lab, model):
        create_all(lab.api, copies_of(model, 0, NODES // 10))
        of_a_tenth = {name: _median_cost("status", f"--from={path}") for name, path in _saved_files(lab)}
        create_all(lab.api, copies_of(model, NODES // 10, NODES))
        config = f"--kubeconfig={lab.plane.kubeconfig}"
        seconds, live_peak = _median_cost("status", config)
        report("status, live", f"{seconds:.1f} s, {live_peak:.0f} MiB")
        report("dump", "{:.1f} s, {:.0f} MiB".format(*_median_cost("dump", config)))
        _page(lab, config)

        for name, path in _saved_files(lab):
            seconds, peak = _median_cost("status", f"--from={path}")
            figures = f"{seconds:.1f} s, {peak:.0f} MiB, from {path.stat().st_size / MIB:.0f} MiB"
            report(f"status from {name}", figures, peak <= MOST_MEMORY * live_peak)
            growth = seconds / of_a_tenth[name][0], peak / of_a_tenth[name][1]
            figures = "{:.1f} times the time, and {:.1f} times the memory".format(*growth)
            report("  beside a tenth of the fleet", figures, max(growth) <= MOST_GROWTH)
            for archive in _archives_of(path) if "YAML" not in name else ():
                times = _median_cost("status", f"--from={archive}")[0] / seconds
                report(f"  as {archive.name}", f"{times:.2f} times as long", times <= MOST_FOR_AN_ARCHIVE)
