"""Which text a dump takes for the id of an account, a subscription or a project."""

import json

import pytest

from nodeagent.kube.saved.masks import Masks

ACCOUNT, PROJECT, UUID, HEX = "481516234207", "acme-prod", "3f2a9c1e-77b0-4d5e-9a41-0c6de2f1b8a3", "3f2a9c1e" * 4


def masked(item):
    masks, text = Masks(), json.dumps(item, separators=(",", ":"))
    masks.notice(text)
    return masks.in_text(text)


@pytest.mark.parametrize(
    ("secret", "field", "text"),
    [
        (ACCOUNT, "cluster", "arn:aws:eks:eu-west-1:{}:cluster/prod"),
        (ACCOUNT, "key", "arn:aws-us-gov:kms:us-gov-west-1:{}:key/a"),
        (ACCOUNT, "image", "{}.dkr.ecr.eu-west-1.amazonaws.com/a"),
        (ACCOUNT, "example.com/account-id", "{}"),
        (ACCOUNT, "message", "The volume is owned by {}."),
        (ACCOUNT, "message", "The owner is\n{}"),
        (ACCOUNT, "message", "Quota exceeded for consumer 'project_number:{}'"),
        (ACCOUNT, "user", "{}-compute@developer.gserviceaccount.com"),
        (PROJECT, "handle", "projects/{}/regions/a/disks/b"),
        (PROJECT, "handle", "projects/example.com:{}/zones/a/disks/b"),
        (PROJECT, "url", "https://example.com/?a=projects%2F{}%2Fzones%2Fa"),
        (PROJECT, "providerID", "gce://{}/a/b"),
        (PROJECT, "cluster", "gke_{}_europe-west1-b_prod"),
        (PROJECT, "name", "node-1.europe-west1-b.c.{}.internal"),
        (PROJECT, "user", "csi@{}.iam.gserviceaccount.com"),
        (PROJECT, "user", "serviceAccount:{}.svc.id.goog[a/b]"),
        (PROJECT, "project_id", "{}"),
        (PROJECT, "message", 'Project "{}" has been deleted'),
        (PROJECT, "message", "The API has not been used in project {} before"),
        (PROJECT, "message", "The resource 'projects/{}' was not found"),
        ("production", "handle", "projects/{}/zones/a/disks/b"),
        (UUID, "handle", "/subscriptions/{}/resourceGroups/a"),
        (UUID.upper(), "handle", "/SUBSCRIPTIONS/{}/RESOURCEGROUPS/a"),
        (UUID, "message", "Subscription '{}' is disabled"),
        (UUID, "message", "The client '{}' does not have authorization"),
        (UUID, "tenantId", "{}"),
        (UUID, "kubernetes.azure.com/kubelet-identity-client-id", "{}"),
        (UUID, "message", "POST https://login.example/{}/oauth2/v2.0/token"),
        (UUID, "message", "GET https://example/token?a=b&client_id={}"),
        (UUID, "message", "Application with identifier '{}' was not found"),
        (UUID, "issuer", "sts.windows.net/{}/"),
        (HEX, "message", "POST https://nova.example/v2.1/{}/servers"),
        (HEX, "message", "POST https://cinder.example/v3/{}/volumes"),
        (HEX, "crn", "crn:v1:bluemix:public:is:eu-de-1:a/{}::volume:a"),
        ("a" * 8 + HEX, "id", "ocid1.compartment.oc1..{}"),
        ("4815162342074815", "role", "acs:ram::{}:role/a"),
    ],
)
def test_an_id_that_shows_itself_once_is_masked_everywhere(secret, field, text):
    result = json.loads(masked({"bare": secret, field: text.format(secret)}))
    assert result["bare"].startswith("masked")
    assert result[field] == text.format(result["bare"])


@pytest.mark.parametrize(
    "item",
    [
        {"message": "requested 107374182400 bytes, and 500000000000 are free"},
        {"message": "pvc-3f2a9c1e-77b0-4d5e-9a41-481516234207 is in use", "memory": "104845292123"},
        {"handle": "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/a"},
        {"labels": {"project": "billing-app", "project-id": "volume-limits", "account": "100000"}},
        {"message": "cannot mount nas:/export/projects/kubernetes/data, nor /srv/projects/instance-type/data"},
        {"message": "the project quota is used up"},
    ],
)
def test_sizes_uids_and_other_words_stay(item):
    assert json.loads(masked(item)) == item


def test_a_project_that_is_named_by_a_plain_word_spoils_no_field():
    item = {"apiVersion": "storage.k8s.io/v1", "storageClassName": "a", "storage": "1Gi"}
    result = json.loads(masked(item | {"handle": "projects/storage/zones/a"}))
    assert result.pop("handle").startswith("projects/masked")
    assert result == item
