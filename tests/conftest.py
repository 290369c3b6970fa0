import os

import pytest

import daskode as dk


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Keep the tests' kernels out of the user's cache."""
    os.environ["DASKODE_CACHE_DIR"] = str(tmp_path_factory.mktemp("kernels"))


@pytest.fixture(params=[f"{d.kind}:{d.index}" for d in dk.devices() if d.float64])
def device(request):
    """A test that takes this is part of the conformance suite, and runs on each device."""
    return request.param


def pytest_collection_modifyitems(items):
    for item in items:
        if "device" in item.fixturenames:
            item.add_marker(pytest.mark.conformance)
