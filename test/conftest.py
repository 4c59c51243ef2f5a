"""What all the tests share."""

import pytest

from ongrain.compiler.runtime.driver import visible_architecture


def pytest_collection_modifyitems(items):
    on_hardware = [item for item in items if item.get_closest_marker("gpu")]
    if on_hardware and visible_architecture() is None:
        for item in on_hardware:
            item.add_marker(pytest.mark.skip(reason="no NVIDIA GPU is visible"))
