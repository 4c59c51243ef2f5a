import pytest

from ongrain.compiler.runtime import driver

from .programs import CUDA

DRIVERS = ["stand_in", pytest.param("real_driver", marks=pytest.mark.gpu)]


@pytest.fixture
def stand_in(monkeypatch):
    pytest.importorskip("cuda.bindings.driver")
    from .stand_in import StandIn

    api = StandIn()
    monkeypatch.setattr(driver, "load_bindings", lambda: api)
    driver.open_driver.cache_clear()
    yield api
    driver.open_driver.cache_clear()
    assert not api.contexts, "a context was left current"
    assert api.mode.name.endswith("GLOBAL"), "the capture mode was left relaxed"
    with api.lock:  # Work that nothing waited for must be sound too.
        api._drain(list(api.queues.values()))


@pytest.fixture
def real_driver():
    if driver.visible_architecture() is None:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(params=DRIVERS)
def device(request):
    """GPU 0, once on the stand-in and once for real."""
    request.getfixturevalue(request.param)
    return driver.open_device()


@pytest.fixture(params=["cpu", *DRIVERS])
def target(request):
    """Every target on which a program can be called."""
    if request.param == "cpu":
        return "cpu"
    request.getfixturevalue(request.param)
    return CUDA
