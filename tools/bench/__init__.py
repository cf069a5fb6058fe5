"""`make bench`: each figure beside its baseline, from the same run. `ONLY="latency idle"` picks parts."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from nodeagent.agent.cluster import AgentOptions
from tests.lab.chart import path_of

NORMAL_RESCAN = f"--rescan-interval={AgentOptions().rescan_interval}"
MIB = 2**20


def report(what, figures, is_met=None):
    print(f"{ {True: 'met', False: 'MISSED', None: ''}[is_met]:<7}{what}: {figures}", flush=True)


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def median_and_p95(seconds):
    return 1000 * statistics.median(seconds), 1000 * statistics.quantiles(seconds, n=20)[-1]


def create_all(api, items):
    """For a control plane that is thrown away whole."""
    with ThreadPoolExecutor(8) as pool:
        for _ in pool.map(lambda item: api.create(path_of(item), item) and None, items):
            pass
