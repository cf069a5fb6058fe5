"""Fuzzes what reads users' files, with atheris: `python -m tools.fuzz rules|saved|reports [libFuzzer's flags]`.

Any exception but a clear refusal is a fault. libFuzzer stops at the first, and writes its input to a file.
"""

import contextlib
import gzip
import io
import json
import random
import sys
import tarfile
import tempfile
import zipfile
from collections import defaultdict
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nodeagent.rules", "nodeagent.base", "nodeagent.kube.saved"]):
    from nodeagent.kube.errors import ClusterError
    from nodeagent.kube.saved.cluster import SavedCluster
    from nodeagent.kube.saved.store import Store
    from nodeagent.rules.datafile import FileError
    from nodeagent.rules.rule import NodeIdentity, parse_rules
    from tests.lab.troubled import TroubledCluster
    from tests.unit.helpers import cli
    from tests.unit.kube.saved_objects import RELEASED_DUMP, as_json, as_yaml, listed, small_cluster

CAPS = ["-max_total_time=600", "-timeout=10", "-rss_limit_mb=1024", "-max_len=16384"]
RULES = """
rules:
- &a {driver: ebs.csi.aws.com, nodes: ["db-*"], instanceTypes: [m5.large], limit: 5, capacity: 1Ti}
- <<: *a
  nodeSelector: {matchLabels: {a: b}, matchExpressions: [{key: a/b, operator: In, values: [1]}]}
- {driver: a.example, reserve: 2, slots: 9, reserveInterfaces: max, source: host, nodeSelector: {a: b}}
"""
ODD_VALUES = [None, "", "null", "x/y", "\0\n", 0, -1, 2**70, 0.5, True, [], [None], [[]], {}, {"a": []}, "9" * 5000]
ODD_VALUES += ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "2026-01-01T00:00:00", "1e999999", "²"]
QUESTIONS = [
    ["audit", "-owide"],
    ["status", "-ohtml"],
    ["audit", "-ovalues"],
    ["fit", "--each=node"],
    ["status", "-nshop"],
]


def rules(data):
    with contextlib.suppress(FileError):
        for rule in parse_rules(data):
            rule.matches(NodeIdentity("db-1", {"a": "b"}, "m5.large"))


def saved(data):
    (path := FOLDER / "saved").write_bytes(data)
    with contextlib.closing(Store()) as store, contextlib.suppress(ClusterError):
        store.read(path, lambda _: None)
        SavedCluster(store)


def reports(data):
    """Random bytes seldom get past the parser. So these only seed a cluster, and the fields that get an odd value."""
    rng = random.Random(data)
    cluster = TroubledCluster(rng.randrange(1000), rng.random() < 0.5)
    last_pod = [item["metadata"]["name"] for item in cluster.objects if item["kind"] == "Pod"][-1]
    document = json.loads(cluster.save(FOLDER / "dump").read_text())
    by_kind = defaultdict(list)
    for position, item in enumerate(document["items"]):
        by_kind[item["kind"]].append(position)
    for _ in range(rng.randint(1, 8)):
        parent, key = document["items"], rng.choice(rng.choice(list(by_kind.values())))
        while isinstance(child := parent[key], dict | list) and child and rng.random() < 0.9:
            parent, key = child, rng.choice(list(child) if isinstance(child, dict) else range(len(child)))
        parent[key] = json.loads(json.dumps(rng.choice(ODD_VALUES)))
    text = json.dumps(rng.choice([document, document["items"]]))
    about = [["explain", "node", cluster.settled[0].name], ["explain", "pod", last_pod, "-nshop"]]
    cli(*rng.choice(QUESTIONS + about), "--from=-", input=text)


def samples_of_saved_files():
    objects = small_cluster()
    record = json.loads(RELEASED_DUMP.read_text()) | {"items": objects[:4]}
    texts = [as_json(listed(objects)), as_yaml(listed(objects[:5] * 2)), json.dumps(record), "{a: 1, items: [],}"]
    as_tar, as_zip = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=as_tar, mode="w") as archive:
        member = tarfile.TarInfo("ü/pods.json")
        member.size = len(texts[2])
        archive.addfile(member, io.BytesIO(texts[2].encode()))
    with zipfile.ZipFile(as_zip, "w") as archive:
        archive.writestr("pods.yaml", texts[1])
        archive.writestr("nodes.json", texts[0], zipfile.ZIP_DEFLATED)
    packed = [as_tar.getvalue(), gzip.compress(as_tar.getvalue()), as_zip.getvalue(), texts[1].encode("utf-16")]
    return [*map(str.encode, texts), *packed]


TARGETS = {"rules": (rules, [RULES.encode()]), "saved": (saved, samples_of_saved_files()), "reports": (reports, [b"1"])}

with tempfile.TemporaryDirectory() as temporary:
    FOLDER = Path(temporary)
    target, samples = TARGETS[sys.argv[1]]
    (corpus := FOLDER / "corpus").mkdir()
    for number, sample in enumerate(samples):
        (corpus / str(number)).write_bytes(sample)
    atheris.Setup([sys.argv[0], *CAPS, *sys.argv[2:], str(corpus)], target)
    atheris.Fuzz()
