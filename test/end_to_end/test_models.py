"""Whole models, against the outputs of LiteRT and ONNX Runtime."""

from pathlib import Path

import numpy as np
import pytest

import ongrain

MODELS = Path(__file__).resolve().parents[3] / "shared" / "models"


LAUNCHES = {"resnet8": 12, "wake_words": 30, "squeezenet": 24}
"""Without those that finish a split-K."""

pytestmark = [
    pytest.mark.skipif(not MODELS.is_dir(), reason="shared/models is absent"),
    pytest.mark.parametrize(
        "name", ["resnet8", "wake_words", pytest.param("squeezenet", marks=pytest.mark.slow)]
    ),
]


def test_model(run, name):
    with np.load(MODELS / f"{name}.npz") as data:
        image, expected = data["input"], data["expected"]
    (output,) = run(MODELS / f"{name}.tosa.mlir", image, example_inputs=[image])
    np.testing.assert_allclose(output, expected, rtol=1e-3, strict=True)


def test_no_kernel_only_moves_data(name):
    with np.load(MODELS / f"{name}.npz") as data:
        source, image = MODELS / f"{name}.tosa.mlir", data["input"]
    report = ongrain.compile(source, target="cuda", example_inputs=[image]).report
    finishing = sum("is split" in kernel.reason for kernel in report.kernels)
    assert len(report.kernels) - finishing <= LAUNCHES[name]
    assert finishing <= 8
    assert report.copies == []
    assert not any(kernel.moves_only for kernel in report.kernels)
    # Each kernel does the model's own work, so none is there to join or to fill.
    assert all(set(kernel.ops) - {"tosa.concat", "tosa.const"} for kernel in report.kernels)
    assert [concat.lowering for concat in report.concats] == ["one kernel"] * 8 * (
        name == "squeezenet"
    )
