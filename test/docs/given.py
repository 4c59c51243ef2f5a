"""What the docs take their reader to have: a few files, and on some pages a few names."""

import re
from pathlib import Path

import numpy as np

import ongrain
from ongrain.compiler import simulator

DOCS = Path(__file__).resolve().parents[2] / "docs"
X = np.arange(15, dtype=np.float32).reshape(3, 5)
W = np.arange(15, dtype=np.float32).reshape(5, 3)
MODEL = """\
func.func @main(%x: tensor<3x5xf32>, %w: tensor<5x3xf32>) -> tensor<3x5xf32> {
  %t = stablehlo.transpose %w, dims = [1, 0] : (tensor<5x3xf32>) -> tensor<3x5xf32>
  %y = stablehlo.add %x, %t : tensor<3x5xf32>
  return %y : tensor<3x5xf32>
}
"""
DYNAMIC = """\
func.func @main(%x: tensor<?x32xf32>, %w: tensor<?x4xf32>) -> (tensor<?x32xf32>, tensor<?x4xf32>) {
  %y = stablehlo.negate %x : tensor<?x32xf32>
  return %y, %w : tensor<?x32xf32>, tensor<?x4xf32>
}
"""


def write_files():
    Path("model.mlir").write_text(MODEL)
    Path("other.mlir").write_text(MODEL)
    Path("dynamic.mlir").write_text(DYNAMIC)
    np.save("x.npy", X)
    np.save("w.npy", W)
    np.savez("inputs.npz", x=X, w=W, expected=X + W.T)


def shown_ir(page):
    return re.search(r"```mlir\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def custom_call():
    t = "tensor<2x3x5xf32>"
    call = shown_ir("runtime.md")
    Path("model.mlir").write_text(f"func.func @main(%x: {t}) -> {t} {{ {call} return %0 : {t} }}")


def updates():
    row, cache = "tensor<1x5xf32>", "tensor<3x5xf32>"
    update = f"%x, %at, %zero : ({cache}, {row}, tensor<i32>, tensor<i32>) -> {cache}"
    source = f"""
    func.func @main(%x: {row}, %keys: {cache}, %values: {cache}, %at: tensor<i32>)
        -> ({row}, {cache}, {cache}) {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %k = stablehlo.dynamic_update_slice %keys, {update}
      %v = stablehlo.dynamic_update_slice %values, {update}
      return %x, %k, %v : {row}, {cache}, {cache}
    }}"""
    arrays = {"x": X[:1], "keys": X.copy(), "values": X.copy(), "position": np.int32(1)}
    return {"source": source, **arrays}


def frontends():
    t = "tensor<?x32x32x3xf32>"
    body = f"%y = tosa.abs %x : ({t}) -> {t} return %y : {t}"
    Path("model.mlir").write_text(f"func.func @main(%x: {t}) -> {t} {{ {body} }}")
    return {}


def runtime():
    custom_call()
    program = ongrain.compile(MODEL.replace("%x", "%a").replace("%w", "%b"), "cuda")
    return {"program": program, "a": X, "b": W, **updates()}


GIVEN = {
    "frontends.md": frontends,
    "runtime.md": runtime,
    "simulator.md": lambda: {name: getattr(simulator, name) for name in simulator.__all__},
}
ON_A_GPU = {"runtime.md"}
"""These run on the stand-in for the driver."""
