"""What all the tests share."""

import gc
import shutil
import zlib
from collections import defaultdict
from dataclasses import replace

import pytest

from ongrain.compiler.runtime.driver import visible_architecture
from ongrain.dialects.targets import CPU, TARGETS
from ongrain.dialects.targets.processors import PROCESSORS, host_processor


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


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    sweeps = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sweep") and not item.get_closest_marker("slow"):
            sweeps[item.function].append(item)
    for cases in sweeps.values():
        cases.sort(key=lambda item: zlib.crc32(item.name.encode()))
        for item in cases[-(-len(cases) // 3) :]:
            item.add_marker(pytest.mark.slow)
    on_hardware = [item for item in items if item.get_closest_marker("gpu")]
    if on_hardware and visible_architecture() is None:
        for item in on_hardware:
            item.add_marker(pytest.mark.skip(reason="no NVIDIA GPU is visible"))


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """The frameworks' millions of objects would add seconds to each `gc.collect()` of a test."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def host_like(monkeypatch):
    """A target that is planned as the named architecture is, in the host's own instructions."""

    def target(architecture):
        host, name = host_processor(), f"like-{architecture}"
        own = {key: getattr(host, key) for key in ("triple", "name", "features")}
        own |= {key: getattr(host, key) for key in ("has_fma", "converts_f16", "streams")}
        monkeypatch.setitem(PROCESSORS, name, replace(PROCESSORS[architecture], **own))
        monkeypatch.setitem(TARGETS, f"cpu:{name}", replace(CPU, name=f"cpu:{name}"))
        return f"cpu:{name}"

    return target


@pytest.fixture(params=["x86-64-v3", "x86-64-v4"], ids=["8 lanes", "16 lanes"])
def lanes_target(request, host_like):
    return host_like(request.param)


@pytest.fixture(
    params=[
        *("x86-64-v3", "x86-64-v4+vnni+bf16", "aarch64+dotprod+bf16"),
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("x86-64-v3+vnni", "x86-64-v4")),
    ]
)
def dots_target(request, host_like):
    """Each family of dot instructions. Those that the host lacks are emulated."""
    return host_like(request.param)
