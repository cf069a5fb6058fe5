"""A list of more than one page is whole and current, whatever the API server's cache does."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodeagent.base.schema import ApiObject
from nodeagent.kube.api import PAGE_SIZE, Api, in_namespace
from nodeagent.kube.lists import decoder_of
from tests.lab.control_plane import WITH_CURRENT_CACHE, WITHOUT_KUBELET, ControlPlane
from tests.lab.waiting import wait_for

REQUEST_TIMEOUT = 4


def create_config_maps(api, path, names, size=0):
    def create(name):
        api.create(path, {"metadata": {"name": name}, "data": {"noise": secrets.token_urlsafe(size)}})

    with ThreadPoolExecutor(8 if size == 0 else 2) as pool:
        list(pool.map(create, names))
    return names


def more_than_a_page(api, path):
    return create_config_maps(api, path, [f"a{number:03}" for number in range(PAGE_SIZE + 2)])


def recent_names(api, path):
    return (item.metadata.name for _, item in api.recent_items(path, decoder_of(ApiObject)))


def selected_names(api, path, name):
    return [item.metadata.name for item in api.recent_selection(path, decoder_of(ApiObject), f"metadata.name={name}")]


def client_with_errors(plane):
    api, errors = Api(str(plane.kubeconfig), patient=True), []
    api.on_error = lambda error: errors.append(str(error))
    return api, errors


@pytest.mark.slow
def test_a_list_that_outlasts_the_request_timeout_goes_on_in_pages(tmp_path):
    flags = [*WITHOUT_KUBELET, f"--request-timeout={REQUEST_TIMEOUT}s"]
    with ControlPlane(tmp_path, server_flags=flags, etcd_flags=WITH_CURRENT_CACHE) as plane:
        path, (api, errors) = in_namespace("default", "configmaps"), client_with_errors(plane)
        names = more_than_a_page(plane.api, path)
        assert (sorted(recent_names(api, path)), errors) == (names, [])
        assert (selected_names(api, path, "a007"), selected_names(api, path, "none"), errors) == (["a007"], [], [])

        # More than the sockets' buffers hold, so that the server must wait for its reader.
        names += create_config_maps(plane.api, path, [f"b{number:02}" for number in range(24)], size=700_000)
        items = recent_names(api, path)
        first, deadline = next(items), time.monotonic() + REQUEST_TIMEOUT
        wait_for(lambda: time.monotonic() > deadline)
        assert sorted([first, *items]) == names
        assert ["broke off" in error for error in errors] == [True]


def test_a_cache_that_is_behind_the_first_page_is_not_believed(lab):
    path, (api, errors) = in_namespace(lab.workloads.namespace, "configmaps"), client_with_errors(lab.plane)
    lab.cleanup.callback(lab.api.delete, path)
    names = more_than_a_page(lab.api, path)
    lab.node()  # With the lab's etcd, the cache of ConfigMaps does not get as far as this write.
    for _ in range(2):  # Only the first list waits for the cache.
        assert sorted(recent_names(api, path)) == names
        assert ["Too large resource version" in error for error in errors] == [True]
    api, errors = client_with_errors(lab.plane)
    assert (selected_names(api, path, "a007"), len(errors)) == (["a007"], 1)
