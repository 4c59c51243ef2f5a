import re

import pytest

import ongrain


@pytest.fixture
def report():
    """The report on a function's body. In it, `<2x3>` is short for `tensor<2x3xf32>`."""

    def compile_body(arguments, body, **options):
        results = body.rpartition(":")[2]
        text = f"func.func @main({arguments}) -> ({results.strip()}) {{\n{body}\n}}"
        text = re.sub(r"(?<!\w)<((?:\d+x)*\d+)>", r"tensor<\1xf32>", text)
        return ongrain.compile(text, **{"target": "cuda"} | options).report

    return compile_body
