"""--from, on files as they reach people: wrapped, joined, re-encoded, thinned or broken."""

import contextlib
import gc
import io
import json
import re
import socket
import weakref

import pytest
import yaml

from nodeagent.base import names
from nodeagent.base.objects import dig
from nodeagent.kube.saved import parse
from nodeagent.kube.saved.parse import CHUNK, objects_in
from tests.lab.golden import assert_golden
from tests.lab.healthy import HealthyCluster
from tests.lab.saving import not_checked, report_from
from tests.lab.troubled import TroubledCluster
from tests.unit.helpers import cli
from tests.unit.kube.saved_objects import (
    FLEET,
    KINDS,
    OBJECTS,
    RELEASED_DUMP,
    answers,
    as_json,
    as_yaml,
    listed,
    named,
    typed_list,
    written,
)


def parsed(text):
    return list(objects_in(io.BufferedReader(io.BytesIO(text.encode()))))


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    status, drain = answers(written(tmp_path_factory.mktemp("clean"), as_json(listed(OBJECTS))))
    assert len(status["limits"]) == len(FLEET.nodes)
    assert drain["pods"]
    assert not any(not_checked(status).values())
    return [status, drain]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text_of", [as_json, as_yaml])
def test_line_ends_and_byte_order_marks_change_nothing(tmp_path, expected, text_of, newline, encoding):
    assert answers(written(tmp_path, text_of(listed(OBJECTS)), encoding=encoding, newline=newline)) == expected


def as_kyaml(document):
    """As `kubectl -o kyaml` writes it: in braces, with bare keys, and a comma after each value."""
    text = re.sub(r'^( *)"([a-zA-Z]{4,})":', r"\1\2:", as_json(document), flags=re.MULTILINE)
    return re.sub(r"(?<![,{\[])\n(?= *[}\]])", ",\n", text)


WRAPPINGS = {
    "typed lists of JSON, appended": lambda: "".join(as_json(typed_list(kind)) for kind in KINDS),
    "typed lists of YAML, appended": lambda: "".join(as_yaml(typed_list(kind)) for kind in KINDS),
    "appended, each with a byte-order mark": lambda: "".join("\ufeff" + as_json(listed([each])) for each in OBJECTS),
    "bare objects of YAML, appended": lambda: "".join(map(as_yaml, OBJECTS)),
    "YAML documents": lambda: "# Saved\n---\n" + yaml.safe_dump_all(OBJECTS) + "---\n",
    "one object a line": lambda: "\n".join(map(json.dumps, OBJECTS)),
    "KYAML": lambda: "---\n" + as_kyaml(listed(OBJECTS)),
    "KYAML without its first line": lambda: as_kyaml(listed(OBJECTS)),
    "YAML with aliases": lambda: as_yaml(listed(OBJECTS * 2)),
    "an array": lambda: as_json(OBJECTS),
    "slurped lists": lambda: as_json([typed_list(kind) for kind in KINDS]),
    "twice, and backwards": lambda: as_json(listed(OBJECTS[::-1] * 2)),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_any_wrapping_gives_the_same(tmp_path, expected, wrapping):
    assert answers(written(tmp_path, WRAPPINGS[wrapping]())) == expected


@pytest.mark.parametrize("chunk", [1, 7, 100])
def test_json_may_be_cut_into_chunks_anywhere(tmp_path, expected, monkeypatch, chunk):
    monkeypatch.setattr(parse, "CHUNK", chunk)
    assert answers(written(tmp_path, as_json({"size": 1234567} | listed(OBJECTS)))) == expected


def test_json_values_keep_their_types_and_digits():
    item = {"kind": "A", "values": [0.1, 1e300, 2**63, -(10**30), True, None, {}, [], "\ufeffné\u2028😀"]}
    text = "\ufeff".join([json.dumps(item, ensure_ascii=False)] * 2)
    assert repr(parsed(text)) == repr([item, item])


def test_a_large_integer_may_be_written_as_a_float():
    assert repr(parsed("a: 2e+09\nb: 2.000001e+09\nhash: 5e47")) == repr(
        [{"a": 2 * 10**9, "b": 2000001000, "hash": "5e47"}]
    )
    assert repr(parsed('{"a": 2e+09}')) == repr([{"a": 2 * 10**9}])


def test_anchors_and_merge_keys_are_applied():
    text = "a: &a {b: &b [1, '2'], c: x}\nd: {<<: *a, c: y}\ne: *b"
    assert parsed(text) == [yaml.safe_load(text)]


def test_a_fault_far_into_a_file_of_json_is_placed_within_a_few_lines():
    with pytest.raises(ValueError, match="not valid JSON") as raised:
        parsed("[\n" + f'"{"x" * 100}",\n' * 5000 + "oops,\n" + f'"{"x" * 100}",\n' * 5000)
    first, last = map(int, re.match(r"lines (\d+) to (\d+):", str(raised.value)).groups())
    assert last - 200 < first <= 5002 <= last


@pytest.mark.parametrize("chunk", [7, parse.CHUNK])
def test_json_that_is_cut_off_anywhere_names_its_last_line_and_quotes_nothing(monkeypatch, chunk):
    monkeypatch.setattr(parse, "CHUNK", chunk)
    text = as_json(listed([{"kind": "A", "data": ["hush", -1.5e-9, True]}])).strip()
    for length in range(1, len(text)):
        line = text.count("\n", 0, length) + 1
        with pytest.raises(ValueError, match=rf"^line {line}: not valid JSON: .+\. Is the file cut off\?$") as raised:
            parsed(text[:length])
        assert "hush" not in str(raised.value)


def test_a_folder_is_searched_and_other_files_are_passed_over(tmp_path, expected):
    for position, kind in enumerate(KINDS):
        name = f"part{position % 2}/{kind}.{('json', 'YAML', 'yml', 'kyaml')[position % 4]}"
        written(tmp_path, (as_json, as_yaml, as_yaml, as_kyaml)[position % 4](typed_list(kind)), name)
    written(tmp_path, as_yaml(named("longhorn.io/v1beta2", "Node", "not-a-node")), "longhorn.yaml")
    written(tmp_path, as_yaml({"replicas": 2}), "values.yaml")
    written(tmp_path, "42", "answer.json")
    written(tmp_path, "", "empty.yaml")
    written(tmp_path, "{ a log", "kubelet.log")
    written(tmp_path, "\0\5\26", "._nodes.json")
    assert answers(tmp_path) == expected


def test_standard_input_is_read_and_no_socket_is_opened(expected, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    done = cli("status", "--from=-", "-o", "json", input=as_json(listed(OBJECTS)))
    assert json.loads(done.stdout) == expected[0]


def test_the_newest_past_timestamp_is_now(tmp_path):
    def node(name, **times):
        return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, **times}}

    nodes = [
        node("a", creationTimestamp="2024-05-01T10:00:00Z", deletionTimestamp="2024-05-03T10:00:00Z"),
        node("b", creationTimestamp="2024-05-02T11:30:00Z"),
        node("c", creationTimestamp="2999-01-01T00:00:00Z"),
    ]
    assert "as of 2024-05-02 11:30 UTC" in cli("status", f"--from={written(tmp_path, as_yaml(nodes))}").stderr


def test_a_string_may_have_any_number_of_digits():
    item = {"kind": "ConfigMap", "data": {"a": "\x01" + "1234567890" * CHUNK}}
    assert parsed(json.dumps(item)) == [item]


BROKEN = {
    "JSON that is cut off": (lambda: as_json(listed(OBJECTS))[:5000], "not valid JSON"),
    "YAML that is cut off": (lambda: as_yaml(listed(OBJECTS)).partition("\nkind: List")[0], "the file is cut off"),
    "a missing comma": (lambda: '{"items": [\n{}\n{}]}', "line 3: not valid JSON"),
    "a huge exponent": (lambda: '{"a":\n1e99999999999999999999}', "line 2: a number is out of range"),
    "a huge integer": (lambda: '{"a":\n' + "9" * 5000 + "}", "line 2: a number is out of range"),
    "a huge integer before more": (lambda: '{"a":\n' + "9" * 5000 + ',\n"b": [1]}', "line 2: a number is out of range"),
    "a huge integer in two chunks": (lambda: "[" + " " * (CHUNK - 1999) + "9" * 5000 + "]", "a number is out of range"),
    "a tab": (lambda: "items:\n\t- a", "line 2: not valid YAML"),
    "no name": (lambda: as_json({"apiVersion": "v1", "kind": "Node"}), "a Node has no name"),
    "no text": (lambda: "\x28\xb5\x2f\0\0", "not a text file"),
    "deep nesting": (lambda: "[" * 100_000, "nested more than 100 levels deep"),
    "aliases that explode": (
        lambda: "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
        "its aliases expand to more than 1 MiB",
    ),
    "a later format": (lambda: as_json({"volumeLimitsDump": {"version": 2}}), "Upgrade volume-limits"),
    "a table": (lambda: "NAME   STATUS\nnode-1   Ready\n", "has no Kubernetes object that the reports read"),
    "nothing": (lambda: "", "it is empty"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_file_is_an_error_that_names_it(tmp_path, fault):
    text_of, words = BROKEN[fault]
    path = written(tmp_path, text_of(), "broken.yaml")
    refused = cli("audit", f"--from={written(tmp_path, as_json(OBJECTS))}", f"--from={path}")
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert refused.stderr.startswith(f"Error: {path}")
    assert words in refused.stderr


def test_a_dump_of_the_first_format_opens():
    kinds = {each["kind"] for each in report_from(RELEASED_DUMP, "status")["problems"]}
    assert kinds >= {"PodStuck", "HolderMissing", "ControllerDown", "RulesUnlabelled"}
    assert "NotChecked" not in kinds
    assert_golden("explain-saved.txt", cli("explain", "pod/team-3/pod1", f"--from={RELEASED_DUMP}").output)


@pytest.mark.parametrize(
    ("kind", "field", "odd"),
    [
        ("Pod", ("metadata", "name"), "9" * 5000),
        ("Deployment", ("spec", "strategy"), {"rollingUpdate": {"maxUnavailable": "9" * 5000 + "%"}}),
        ("MutatingAdmissionPolicy", ("spec",), None),
        ("MutatingAdmissionPolicyBinding", ("spec", "policyName"), []),
        ("MutatingWebhookConfiguration", ("webhooks",), [None, 1]),
    ],
    ids=lambda given: str(given)[:30],
)
def test_an_odd_value_crashes_no_report(tmp_path, kind, field, odd):
    clusters = (TroubledCluster(seed, has_agents=True) for seed in range(99))
    pinned = (each for each in clusters if names.PIN_PREFIX in str([machine.csinode for machine in each.settled]))
    cluster = next(each for each in pinned if any(item["kind"] == kind for item in each.objects))
    cluster.refused_attach()
    item = [item for item in cluster.objects if item["kind"] == kind][-1]
    dig(item, *field[:-1])[field[-1]] = odd
    assert report_from(cluster.save(tmp_path / "dump.json"), "status")["limits"]


def test_a_broken_file_of_json_leaves_nothing_in_memory():
    file = io.BufferedReader(io.BytesIO(b'{"items": [oops, 1,\n2]}'))
    reference = weakref.ref(file)
    with contextlib.suppress(ValueError):
        list(objects_in(file))
    del file
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("namespace", ["", "x/y"])
def test_a_namespace_that_cannot_be_is_an_error(tmp_path, namespace):
    cluster = HealthyCluster(1, has_agents=True)
    next(item for item in cluster.objects if item["kind"] == "DaemonSet")["metadata"]["namespace"] = namespace
    done = cli("status", "-nshop", f"--from={written(tmp_path, as_json(cluster.objects))}")
    assert "whose namespace is empty or has a slash" in done.stderr
