"""Files as people really save them give the same result as clean ones."""

import os
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain.tools import cli, opt

TEXT = """\
func.func @main(%image: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %c = stablehlo.constant dense<[[1.5, -2.0], [0.25, 4.0], [1000.0, 6.0]]> : tensor<3x2xf32>
  %t = stablehlo.transpose %image, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %r = stablehlo.add %t, %c : tensor<3x2xf32>
  return %r : tensor<3x2xf32>
}
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
EXPECTED = X.T + np.array([[1.5, -2], [0.25, 4], [1000, 6]])
FENCED = f"Why is this slow? (It's [urgent.)\n\n```mlir\n{TEXT}```\n\nThanks!\n"
SAVED = {
    "in a fence": FENCED.encode(),
    "in a fence, from Windows": FENCED.replace("\n", "\r\n").encode("utf-16"),
    "in tildes": f"  ~~~\n{TEXT}  ~~~".encode(),
    "with the first fence only": f"```\n{TEXT}".encode(),
    "with the last fence only": f"{TEXT}```\n".encode(),
    "converted to CRLF twice": TEXT.replace("\n", "\r\r\n").encode("utf-8-sig"),
    "from a web page": TEXT.replace("  ", "\xa0 ").encode(),
    "in a module": f"module @jit_f attributes {{mhlo.num_replicas = 1}} {{\n{TEXT}}}".encode(),
    "under another name": TEXT.replace("@main", 'private @"forward pass"').encode(),
}


@pytest.fixture
def command(invoke):
    np.save("x.npy", X)
    return partial(invoke, cli.main)


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_contents(data):
    assert_array_equal(ongrain.compile(data, "cpu")(image=X), EXPECTED)


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (FENCED.replace("add %t", "add %u").encode(), "7:22: error: use of undeclared"),
        (2 * FENCED.encode(), "15:1: error: there is more than one Markdown code block"),
        (f"\n// Größe\n{TEXT}".encode("latin-1"), "2:6: error: the byte 0xf6 is not UTF-8"),
        ((TEXT + TEXT).replace("@main", "@a", 1).replace("@main", "@b").encode(), "has @a, @b"),
    ],
    ids=["a mistake in a fence", "two fences", "Latin-1", "two functions"],
)
def test_an_error_names_its_cause_and_line(data, error):
    with pytest.raises(ongrain.CompileError, match=error):
        ongrain.compile(data, "cpu")


@pytest.mark.parametrize("name", ["model", "A (1) {é}.ONNX", "m.npz", os.fsdecode(b"caf\xe9.txt")])
def test_file_names(command, invoke, name):
    try:
        Path(name).write_text(TEXT)
    except OSError:
        pytest.skip("this file system has no such names")
    assert command("run", name, "x.npy", "-o", "y.npy", "--target=cpu").status == 0
    assert_array_equal(np.load("y.npy"), EXPECTED)
    assert command("explain", name, "--target=cpu").status == 0
    assert invoke(opt.main, name, "--mlir-print-debuginfo").status == 0


def test_a_pipe_is_read_once(command):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=[TEXT], daemon=True).start()
    assert command("run", "pipe", "x.npy", "-o", "y.npy", "--target=cpu").status == 0
    assert_array_equal(np.load("y.npy"), EXPECTED)


def misaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


ARRAYS = {
    "Fortran": np.asfortranarray(X),
    "reversed": X[::-1, ::-1].copy()[::-1, ::-1],
    "misaligned": misaligned(X),
    "read-only": np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape),
    "big-endian": X.astype(">f4"),
}


@pytest.mark.parametrize("x", ARRAYS.values(), ids=ARRAYS)
def test_arrays_as_examples_arguments_constants_and_files(command, x):
    assert_array_equal(ongrain.compile(TEXT, "cpu", [x])(x), EXPECTED)
    assert_array_equal(ongrain.compile(TEXT, "cpu", constants={0: x})(), EXPECTED)
    assert_array_equal(ongrain.compile(TEXT, "cuda").simulate(x).outputs[0], EXPECTED)
    Path("m").write_text(TEXT)
    np.savez("both.npz", image=x, expected=EXPECTED.astype(x.dtype))
    assert command("run", "m", "both.npz", "--target=cpu").status == 0
