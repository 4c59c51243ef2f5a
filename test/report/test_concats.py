"""Each of the source's concats is listed once, with what became of it."""

from pathlib import Path

import pytest

import ongrain

SQUEEZENET = Path(__file__).resolve().parents[3] / "shared" / "models" / "squeezenet.tosa.mlir"
PIECES = "%a: <6x64>, %b: <6x128>"
A, B, AB = 6 * 64 * 4, 6 * 128 * 4, 6 * 192 * 4
JOIN = "stablehlo.concatenate {}, {}, dim = 1 : (<6x64>, <6x128>) -> <6x192>"
COMPUTED = f"""%0 = stablehlo.negate %a : <6x64>
    %1 = stablehlo.abs %b : <6x128>
    %2 = {JOIN.format("%0", "%1")}
    return %2 : <6x192>"""


def fates(report):
    return [(c.lowering, c.launches_saved, c.bytes_saved) for c in report.concats]


def test_a_concat_is_described_as_the_source_has_it(report):
    [concat] = report(PIECES, COMPUTED).concats
    assert (concat.shape, concat.axis, concat.operands, concat.bytes) == ([6, 192], 1, 2, AB)
    assert concat.location.split(":")[-2] == "4"


@pytest.mark.parametrize(("layout", "outermost"), [((1, 0), False), ((0, 1), True)])
def test_outermost_follows_the_layout(report, layout, outermost):
    layouts = {"input_layouts": [layout] * 2, "output_layouts": [layout]}
    assert report(PIECES, COMPUTED, **layouts).concats[0].outermost == outermost


@pytest.mark.parametrize(
    ("fusion", "lowering"), [("tiled", "one kernel"), ("off", "strided writes")]
)
def test_computed_pieces_save_everything(report, fusion, lowering):
    assert fates(report(PIECES, COMPUTED, fusion=fusion)) == [(lowering, 1, 2 * AB)]


def test_a_piece_that_is_an_argument_is_still_copied(report):
    body = f"%0 = stablehlo.negate %a : <6x64>\n%1 = {JOIN.format('%0', '%b')}\nreturn %1 : <6x192>"
    assert fates(report(PIECES, body)) == [("one kernel", 1, 2 * A)]


def test_a_concat_of_arguments_saves_nothing(report):
    found = report(PIECES, f"%0 = {JOIN.format('%a', '%b')}\nreturn %0 : <6x192>")
    assert fates(found) == [("one kernel", 0, 0)]
    assert "concatenates argument 'a' and argument 'b' into result" in found.copies[0].cause


def test_a_concat_that_two_kernels_read_is_listed_once(report):
    body = f"""%0 = {JOIN.format("%a", "%b")}
        %1 = stablehlo.dot_general %0, %v, contracting_dims = [1] x [0]
          : (<6x192>, <192x9>) -> <6x9>
        %apart = stablehlo.optimization_barrier %1 : <6x9>
        %2 = stablehlo.dot_general %apart, %0, contracting_dims = [0] x [0]
          : (<6x9>, <6x192>) -> <9x192>
        return %2 : <9x192>"""
    found = report(f"{PIECES}, %v: <192x9>", body)
    assert sum("stablehlo.concatenate" in kernel.ops for kernel in found.kernels) == 2
    assert fates(found) == [("read in place", 1, 2 * AB)]


def test_an_inner_concat_is_flattened(report):
    body = f"""%0 = {JOIN.format("%a", "%b")}
        %1 = stablehlo.concatenate %0, %c, dim = 1 : (<6x192>, <6x32>) -> <6x224>
        return %1 : <6x224>"""
    found = report(f"{PIECES}, %c: <6x32>", body)
    assert fates(found) == [("flattened", 1, 2 * AB), ("one kernel", 0, 0)]
    assert [concat.operands for concat in found.concats] == [2, 2]


def test_both_concats_of_a_roll_along_two_axes_are_views(report):
    body = """%0 = stablehlo.slice %x [0:6, 128:192] : (<6x192>) -> <6x64>
        %1 = stablehlo.slice %x [0:6, 0:128] : (<6x192>) -> <6x128>
        %2 = stablehlo.concatenate %0, %1, dim = 1 : (<6x64>, <6x128>) -> <6x192>
        %3 = stablehlo.slice %2 [2:6, 0:192] : (<6x192>) -> <4x192>
        %4 = stablehlo.slice %2 [0:2, 0:192] : (<6x192>) -> <2x192>
        %5 = stablehlo.concatenate %3, %4, dim = 0 : (<4x192>, <2x192>) -> <6x192>
        %6 = stablehlo.negate %5 : <6x192>
        return %6 : <6x192>"""
    assert fates(report("%x: <6x192>", body)) == [("view", 1, 2 * AB)] * 2


def test_a_concat_that_a_slice_undoes_is_folded(report):
    body = f"""%0 = {JOIN.format("%a", "%b")}
        %1 = stablehlo.slice %0 [0:6, 64:192] : (<6x192>) -> <6x128>
        %2 = stablehlo.negate %1 : <6x128>
        return %2 : <6x128>"""
    assert fates(report(PIECES, body)) == [("folded", 1, 2 * AB)]


def test_a_pad_is_no_concat(report):
    body = """%0 = stablehlo.pad %a, %v, low = [1, 2], high = [0, 3], interior = [0, 0]
          : (<6x64>, tensor<f32>) -> <7x69>
        return %0 : <7x69>"""
    found = report("%a: <6x64>, %v: tensor<f32>", body)
    assert found.concats == []
    assert found.copies[0].cause.startswith("pads or updates argument")


def test_inserts_that_cover_their_destination_are_a_concat(report):
    body = """%0 = tensor.empty() : <6x192>
        %1 = tensor.insert_slice %b into %0[0, 64] [6, 128] [1, 1] : <6x128> into <6x192>
        %2 = tensor.insert_slice %a into %1[0, 0] [6, 64] [1, 1] : <6x64> into <6x192>
        return %2 : <6x192>"""
    [concat] = report(PIECES, body).concats
    assert (concat.axis, concat.operands, concat.lowering) == (1, 2, "one kernel")


@pytest.mark.slow
@pytest.mark.skipif(not SQUEEZENET.exists(), reason="shared/models is absent")
def test_squeezenet_pays_for_none_of_its_concats():
    concats = ongrain.compile(SQUEEZENET, target="cuda").report.concats
    assert len(concats) == SQUEEZENET.read_text().count("tosa.concat") == 8
    assert all((each.launches_saved, each.bytes_saved) == (1, 2 * each.bytes) for each in concats)
