"""Mistakes with compiled programs: each gets a clear error, and changes no array."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain

from .programs import CUDA

T = "tensor<6x6xf32>"
BODIES = {
    "update": f"""%row = stablehlo.slice %b [0:1, 0:6] : ({T}) -> tensor<1x6xf32>
      %at = stablehlo.constant dense<2> : tensor<i32>
      %0 = stablehlo.dynamic_update_slice %a, %row, %at, %at
        : ({T}, tensor<1x6xf32>, tensor<i32>, tensor<i32>) -> {T}""",
    "unused donation": f"""%t = stablehlo.transpose %a, dims = [1, 0] : ({T}) -> {T}
      %0 = stablehlo.add %t, %b : {T}""",
}
VALUES = np.arange(72, dtype=np.float32).reshape(12, 6)


@pytest.fixture(params=["cpu", "simulate", "stand_in"])
def build(request):
    if request.param == "stand_in":
        request.getfixturevalue("stand_in")

    def compiled(body, signature=f"(%a: {T}, %b: {T}) -> {T}", **options):
        source = f"func.func @main{signature} {{\n{body}\nreturn %0 : {signature.split()[-1]}\n}}"
        program = ongrain.compile(source, "cpu" if request.param == "cpu" else CUDA, **options)
        return program.simulate if request.param == "simulate" else program

    return compiled


@pytest.mark.parametrize("body", BODIES)
def test_a_donated_array_must_be_writable_and_alone(build, body):
    call, memory = build(BODIES[body], donate=["a"]), VALUES.copy()
    a, frozen = memory[:6], memory[:6]
    frozen.flags.writeable = False
    with pytest.raises(ongrain.RunError, match="'a' is donated but read-only; pass a copy"):
        call(frozen, memory[6:])
    for b in a, a.T, memory[5:11]:
        with pytest.raises(ongrain.RunError, match="'a' is donated but overlaps argument 'b'"):
            call(a, b)
    assert_array_equal(memory, VALUES)


@pytest.mark.parametrize("piece", ["tensor<6x5xf32>", "tensor<6x6xi32>", "tensor<6xf32>"])
@pytest.mark.parametrize(
    "concat", ["stablehlo.concatenate %a, %b, dim = 0", "tensor.concat dim(0) %a, %b"]
)
def test_pieces_that_do_not_match(build, concat, piece):
    whole = "tensor<12x6xf32>"
    with pytest.raises(ongrain.CompileError, match=r"(?s):2:\d+.*concat"):
        build(f"%0 = {concat} : ({T}, {piece}) -> {whole}", f"(%a: {T}, %b: {piece}) -> {whole}")


def test_an_array_that_does_not_match_its_piece(build):
    call, memory = build(BODIES["update"], donate=["a"]), VALUES.copy()
    with pytest.raises(ongrain.RunError, match=r"argument 'b': its shape is \(5, 6\)"):
        call(memory[:6], memory[7:])
    assert_array_equal(memory, VALUES)
