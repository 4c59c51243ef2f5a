import sys

import pytest


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch = sys.modules["torch"]
    from ongrain.compiler.frontends.pytorch import clear_history

    torch.compiler.reset()
    torch.manual_seed(0)
    clear_history()
