"""--from, on files as they reach people: wrapped, joined, re-encoded, thinned or broken."""

import io
import json
import socket

import pytest
import yaml

from nodeagent.base import names
from nodeagent.kube.saved import parse
from nodeagent.kube.saved.parse import CHUNK, objects_in
from tests.lab import REPOSITORY
from tests.lab.golden import assert_golden
from tests.lab.pod_specs import container
from tests.lab.random_fleet import RandomFleet
from tests.lab.saving import not_checked, report_from, saved
from tests.lab.workloads import claim_object, pod_object, volume_object
from tests.unit.helpers import cli

RELEASED_DUMP = REPOSITORY / "tests/released/9aa0af2/dump-v1.json"


def named(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


RULES = named("v1", "ConfigMap", "rules", data={"a": "rules: [{driver: a.example, nodes: [gone], limit: 1}]"})
RULES["metadata"] |= {"namespace": "volume-limits", "labels": {names.OVERRIDES_LABEL: "", "née": "0123"}}
FLEET = RandomFleet(5)
OBJECTS = [
    *FLEET.objects,
    RULES,
    named("storage.k8s.io/v1", "CSIDriver", names.EBS),
    named("storage.k8s.io/v1", "StorageClass", "gp3", provisioner=names.EBS),
]
KINDS = sorted({item["kind"] for item in OBJECTS})


def listed(items):
    return {"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"resourceVersion": ""}}


def typed_list(kind):
    """As the API server answers: the items have no kind."""
    own = [item for item in OBJECTS if item["kind"] == kind]
    bare = [{field: given for field, given in item.items() if field not in ("apiVersion", "kind")} for item in own]
    return {"apiVersion": own[0]["apiVersion"], "items": bare, "kind": f"{kind}List"}


def as_json(document):
    return json.dumps(document, indent=4, ensure_ascii=False) + "\n"


def as_yaml(document):
    return yaml.safe_dump(document, allow_unicode=True)


def written(folder, text, name="saved", **options):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, **{"encoding": "utf-8"} | options)
    return path


def answers(path):
    return [report_from(path, *question) for question in (["status"], ["fit", "--drain", *FLEET.drained])]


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


WRAPPINGS = {
    "typed lists of JSON, appended": lambda: "".join(as_json(typed_list(kind)) for kind in KINDS),
    "typed lists of YAML, appended": lambda: "".join(as_yaml(typed_list(kind)) for kind in KINDS),
    "appended, each with a byte-order mark": lambda: "".join("\ufeff" + as_json(listed([each])) for each in OBJECTS),
    "bare objects of YAML, appended": lambda: "".join(map(as_yaml, OBJECTS)),
    "YAML documents": lambda: "# Saved\n---\n" + yaml.safe_dump_all(OBJECTS) + "---\n",
    "one object a line": lambda: "\n".join(map(json.dumps, OBJECTS)),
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
    item = {"kind": "A", "values": [0.1, 1.0, 1e300, 2**63, -(10**30), True, None, {}, [], "\ufeffné\u2028😀"]}
    text = "\ufeff".join([json.dumps(item, ensure_ascii=False)] * 2)
    assert repr(list(parse.objects_in(io.BytesIO(text.encode())))) == repr([item, item])


@pytest.mark.parametrize("chunk", [7, parse.CHUNK])
def test_json_that_is_cut_off_anywhere_names_its_last_line_and_quotes_nothing(monkeypatch, chunk):
    monkeypatch.setattr(parse, "CHUNK", chunk)
    text = as_json(listed([{"kind": "A", "data": ["hush", -1.5e-9, True]}])).strip()
    for length in range(1, len(text)):
        line = text.count("\n", 0, length) + 1
        with pytest.raises(ValueError, match=rf"^line {line}: not valid JSON: .+\. Is the file cut off\?$") as raised:
            list(parse.objects_in(io.BytesIO(text[:length].encode())))
        assert "hush" not in str(raised.value)


def test_a_folder_is_searched_and_other_files_are_passed_over(tmp_path, expected):
    for position, kind in enumerate(KINDS):
        name = f"part{position % 2}/{kind}.{('json', 'YAML', 'yml')[position % 3]}"
        written(tmp_path, (as_yaml if position % 3 else as_json)(typed_list(kind)), name)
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


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"RuntimeClass"}))
def test_a_missing_kind_is_never_a_clean_bill(tmp_path, kind):
    path = written(tmp_path, as_json(listed([item for item in OBJECTS if item["kind"] != kind])))
    status = report_from(path, "status")
    messages = [each["message"] for each in status["problems"] + status["warnings"] if each["kind"] == "NotChecked"]
    assert any(f"the files have no {kind}" in message for message in messages)
    assert any(not_checked(status).values()) == (kind != "Namespace")  # Only pod affinity needs those.
    if kind in ("Node", "CSINode", "Pod", "PersistentVolume", "PersistentVolumeClaim"):
        refused = cli("fit", "--each=node", f"--from={path}")
        assert (refused.exit_code, refused.stdout) == (1, "")
        assert f"the files have no {kind}." in refused.stderr


def test_pods_of_one_namespace_say_nothing_of_the_agents(tmp_path):
    kept = [item for item in OBJECTS if item["kind"] != "Pod" or "shop" in item["metadata"]["namespace"]]
    status = report_from(written(tmp_path, as_json(kept)), "status")
    assert "other namespaces" in not_checked(status)
    assert "NoAgent" not in {each["kind"] for each in status["problems"]}


def small_cluster():
    """The node `old` has the only pod with a volume. The node `new` has slots, and a pod that takes all its CPU."""

    def running(namespace, name, node, claims=()):
        pod = pod_object(namespace, name, claims, nodeName=node, containers=[container(cpu="1")])
        return pod | {"status": {"phase": "Running"}, "metadata": pod["metadata"] | {"managedFields": [{}]}}

    def bound(claim):
        source = {"csi": {"driver": names.EBS, "volumeHandle": claim}, "claimRef": {"namespace": "shop"}}
        return [
            each | {"status": {"phase": "Bound"}}
            for each in (volume_object(claim, source), claim_object("shop", claim, claim))
        ]

    entry = {"name": names.EBS, "allocatable": {"count": 5}}
    attached = {"attacher": names.EBS, "nodeName": "old", "source": {"persistentVolumeName": "data"}}
    return [
        *OBJECTS[-2:],
        *(named("v1", "Node", name, status={"allocatable": {"cpu": "1", "pods": "9"}}) for name in ("old", "new")),
        *(named("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [entry]}) for name in ("old", "new")),
        named("storage.k8s.io/v1", "VolumeAttachment", "attachment", spec=attached, status={"attached": True}),
        *bound("data"),
        *bound("spare"),
        running("shop", "db", "old", ["data"]),
        running("web", "web", "new"),
        running("kube-system", "dns", "old"),
    ]


@pytest.mark.parametrize(
    ("left_out", "subject"),
    [
        ([], None),
        ([("Pod", "db")], "namespaces"),
        ([("Node", "old")], "nodes"),
        ([("Node", "old"), ("CSINode", "old")], "nodes"),
        ([("PersistentVolumeClaim", "data")], "claims"),
        ([("PersistentVolume", "data")], "volumes"),
    ],
)
def test_some_objects_of_a_kind_are_never_a_clean_bill_nor_a_reason_to_detach(tmp_path, left_out, subject):
    kept = [item for item in small_cluster() if (item["kind"], item["metadata"]["name"]) not in left_out]
    path = written(tmp_path, as_json(kept))
    audit = report_from(path, "audit")
    assert [each["subject"] for each in audit["problems"]] == ([subject] if subject else [])
    assert saved(path, "fit", "--each=node", "--exit-code=3")[0] == (1 if subject else 3)
    if subject in ("namespaces", "nodes"):
        assert {each["kind"] for each in audit["warnings"]} == {"NotChecked"}


def test_room_that_other_namespaces_pods_may_take_is_no_yes(tmp_path):
    kept = [item for item in small_cluster() if item["metadata"].get("namespace") in (None, "shop")]
    path = written(tmp_path, as_json(kept))
    status, text = saved(path, "fit", "--drain", "old", "--exit-code=3")
    assert (status, "Not judged: other namespaces" in text) == (1, True)


def test_no_values_are_offered_for_a_fleet_that_was_not_read(tmp_path):
    path = written(tmp_path, as_json(without("CSINode")))
    assert saved(path, "audit", "-o", "values") == (1, "")
    page = saved(path, "audit", "-o", "html")[1]
    assert ("Not everything was checked" in page, "allowSwap" in page + saved(path, "audit")[1]) == (True, False)
    values = saved(written(tmp_path, as_json(without("CSIDriver"))), "audit", "-o", "values")[1]
    assert values.startswith("# Not checked: CSIDrivers, since the files have no CSIDriver.")
    assert "Add --show-managed-fields" in " ".join(values.replace("#", "").split())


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
    assert list(objects_in(io.BytesIO(json.dumps(item).encode()))) == [item]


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
    "no text": (lambda: "PK\3\4\0\0\0", "not a text file"),
    "deep nesting": (lambda: "[" * 100_000, "nested too deeply"),
    "aliases that explode": (
        lambda: "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
        "too large once its aliases are expanded",
    ),
    "a later format": (lambda: as_json({"volumeLimitsDump": {"version": 2}}), "Upgrade volume-limits"),
    "a table": (lambda: "NAME   STATUS\nnode-1   Ready\n", "has no Kubernetes object that the reports read"),
    "nothing": (lambda: "", "has no Kubernetes object that the reports read"),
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


def test_objects_that_were_taken_out_of_a_dump_are_missed(tmp_path):
    document = json.loads(RELEASED_DUMP.read_text())
    document["items"].remove(next(item for item in document["items"] if item["kind"] == "Pod"))
    path = written(tmp_path, as_json(document))
    assert not_checked(report_from(path, "audit")) == {"Pod": True}
    assert saved(path, "fit", "--each=node") == (1, "")


def without(*kinds):
    return [item for item in OBJECTS if item["kind"] not in kinds]


@pytest.mark.parametrize(
    ("objects", "arguments", "status"),
    [
        (OBJECTS, ["status"], 0),
        (OBJECTS, ["status", "--check"], 1),
        (OBJECTS, ["status", "--exit-code=3"], 3),
        (OBJECTS, ["status", "--check", "--exit-code=0"], 0),
        (OBJECTS, ["status", "--exit-code=256"], 2),
        (without("ConfigMap"), ["audit", "--exit-code=3"], 0),
        (without("CSIDriver"), ["status", "--exit-code=3"], 3),
        (without("CSIDriver"), ["status", "--exit-code=0"], 1),
        (without("CSIDriver", "ConfigMap"), ["audit", "--exit-code=3"], 1),
        (OBJECTS, ["fit", "--drain", *FLEET.nodes], 1),
        (OBJECTS, ["fit", "--drain", *FLEET.nodes, "--exit-code=3"], 3),
        (OBJECTS, ["fit", "--drain", "no-such-node", "--exit-code=3"], 1),
        (OBJECTS, ["explain", "--local"], 2),
    ],
)
def test_a_finding_has_an_exit_status_of_its_own(tmp_path, objects, arguments, status):
    assert saved(written(tmp_path, as_json(objects)), *arguments)[0] == status
