import pytest

import ongrain
from ongrain.compiler import assemble


@pytest.fixture(autouse=True)
def _turn():
    ongrain.register_custom_call("turn", lambda array: array.T)


@pytest.fixture
def builds(monkeypatch):
    """Grows by one each time that the pipeline runs."""
    modules, build = [], assemble.build
    monkeypatch.setattr(assemble, "build", lambda *given: modules.append(1) or build(*given))
    return modules
