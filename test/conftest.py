"""What all the tests share."""

import shutil

import pytest

from ongrain.compiler.runtime.driver import visible_architecture


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Keeps the tests, and the processes that they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONGRAIN_CACHE_DIR", str(folder := tmp_path_factory.mktemp("cache")))
        patch.delenv("ONGRAIN_CACHE_SIZE", raising=False)
        yield folder


@pytest.fixture(autouse=True)
def cache_folder(_private_cache):
    """Each test starts with an empty cache, so that none passes on another's work."""
    shutil.rmtree(_private_cache, ignore_errors=True)
    return _private_cache


def pytest_collection_modifyitems(items):
    on_hardware = [item for item in items if item.get_closest_marker("gpu")]
    if on_hardware and visible_architecture() is None:
        for item in on_hardware:
            item.add_marker(pytest.mark.skip(reason="no NVIDIA GPU is visible"))
