import platform

import pytest


@pytest.fixture(autouse=True, scope="session")
def _can_load_libraries():
    pytest.importorskip("ziglang")
    name, version = platform.libc_ver()
    if name != "glibc" or tuple(map(int, version.split(".")[:2])) < (2, 34):
        pytest.skip("needs Linux with glibc 2.34")
