"""Whole models, against the outputs of LiteRT and ONNX Runtime."""

from pathlib import Path

import numpy as np
import pytest

MODELS = Path(__file__).resolve().parents[3] / "shared" / "models"


@pytest.mark.skipif(not MODELS.is_dir(), reason="shared/models is absent")
@pytest.mark.parametrize("name", ["resnet8", "wake_words", "squeezenet"])
def test_model(run, name):
    with np.load(MODELS / f"{name}.npz") as data:
        image, expected = data["input"], data["expected"]
    (output,) = run(MODELS / f"{name}.tosa.mlir", image, example_inputs=[image])
    np.testing.assert_allclose(output, expected, rtol=1e-3, strict=True)
