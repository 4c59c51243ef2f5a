"""What all the tests share."""

import os

import pytest

from ongrain.compiler.runtime.driver import visible_architecture


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Keeps the tests, and the processes that they start, out of the user's cache."""
    os.environ["ONGRAIN_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


def pytest_collection_modifyitems(items):
    on_hardware = [item for item in items if item.get_closest_marker("gpu")]
    if on_hardware and visible_architecture() is None:
        for item in on_hardware:
            item.add_marker(pytest.mark.skip(reason="no NVIDIA GPU is visible"))
