"""tools/upstream_passes.txt names the passes of the pinned MLIR. With a new MLIR, write it again:

    python -m ongrain.test.tools.test_upstream_passes

The bindings cannot list their registry, so every word in their libraries is tried as a name.
"""

import re
from pathlib import Path

import pytest

from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.mlir import passmanager, stablehlo
from ongrain.tools.pass_pipeline import UPSTREAM_PASSES, upstream_passes


def is_pass(name):
    try:
        passmanager.PassManager.parse(f"any({name})")
    except ValueError as failure:
        return "does not refer to a registered pass" not in str(failure)
    return True


def registered():
    libraries = Path(stablehlo.__file__).parent.glob("*.so")
    words = {w for path in libraries for w in re.findall(rb"[a-z][\w-]{1,80}\0", path.read_bytes())}
    # A linker stores a string that ends another only once.
    endings = {word[start:-1].decode() for word in words for start in range(len(word) - 2)}
    with mlir_context():
        return sorted(filter(is_pass, endings))


def test_each_is_a_pass():
    with mlir_context():
        assert all(map(is_pass, upstream_passes())) and not is_pass("canonicalise")


@pytest.mark.slow
def test_none_is_missing():
    assert upstream_passes() == registered()


if __name__ == "__main__":
    UPSTREAM_PASSES.write_text("".join(f"{name}\n" for name in registered()))
