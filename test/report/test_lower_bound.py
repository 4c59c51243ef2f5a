"""The least bytes of a graph and of its kernels, and the naming of those that are off grain."""

import pytest


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize(
    ("ranges", "shape"),
    [("0:300, 0:700", "300x700"), ("10:110, 5:8", "100x3"), ("0:300:3, 1:700:2", "100x350")],
)
def test_a_slice_needs_only_what_it_takes(report, target, ranges, shape):
    body = f"""%0 = stablehlo.slice %a [{ranges}] : (<300x700>) -> <{shape}>
        %1 = stablehlo.negate %0 : <{shape}>
        return %1 : <{shape}>"""
    found, (rows, columns) = report("%a: <300x700>", body, target=target), shape.split("x")
    assert found.least_bytes == found.kernels[0].least_bytes == 2 * 4 * int(rows) * int(columns)


def test_slices_that_overlap_count_once(report):
    body = """%0 = stablehlo.slice %a [0:900] : (<5000>) -> <900>
        %1 = stablehlo.slice %a [100:1000] : (<5000>) -> <900>
        %2 = stablehlo.add %0, %1 : <900>
        return %2 : <900>"""
    assert report("%a: <5000>", body).least_bytes == 4 * (1000 + 900)


def test_temporaries_count_for_kernels_and_not_for_the_graph(report):
    body = """%0 = stablehlo.tanh %a : <96x160>
        %1 = stablehlo.add %0, %a : <96x160>
        return %1 : <96x160>"""
    found, tensor = report("%a: <96x160>, %unused: <77>", body, fusion="off"), 4 * 96 * 160
    assert [kernel.least_bytes for kernel in found.kernels] == [2 * tensor, 3 * tensor]
    assert [kernel.distance for kernel in found.kernels] == [1, 1]
    assert found.least_bytes == 2 * tensor


def test_an_update_in_place_needs_only_its_part(report):
    body = """%at = stablehlo.constant dense<7> : tensor<i32>
        %0 = stablehlo.dynamic_update_slice %a, %b, %at, %at
          : (<96x160>, <3x50>, tensor<i32>, tensor<i32>) -> <96x160>
        return %0 : <96x160>"""
    assert report("%a: <96x160>, %b: <3x50>", body, donate=[0]).least_bytes == 2 * 4 * 3 * 50


def test_a_gather_needs_only_its_rows(report):
    body = """%0 = "stablehlo.gather"(%a, %rows) <{dimension_numbers = #stablehlo.gather<
          offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0],
          index_vector_dim = 1>, slice_sizes = array<i64: 1, 40>}>
          : (<1000x40>, tensor<9x1xi32>) -> <9x40>
        return %0 : <9x40>"""
    found = report("%a: <1000x40>, %rows: tensor<9x1xi32>", body)
    assert found.least_bytes == 4 * (9 + 2 * 9 * 40)


@pytest.mark.parametrize(("rows", "is_named"), [(768, True), (32, False)])
def test_a_large_kernel_that_is_off_grain_is_named(report, rows, is_named):
    body = f"%0 = stablehlo.add %a, %b : <{rows}x512>\nreturn %0 : <{rows}x512>"
    arguments, layouts = f"%a: <{rows}x512>, %b: <{rows}x512>", [(1, 0), (0, 1)]
    found = report(arguments, body, fusion="blind", input_layouts=layouts)
    [kernel] = found.kernels
    assert not kernel.predicted.on_grain
    assert any(miss.startswith("load efficiency is 0.") for miss in kernel.misses) == is_named
    assert (
        "off grain</mark>" in found._repr_html_().replace("&lt;", "<").replace("&gt;", ">")
    ) == is_named
    assert report(arguments, body, input_layouts=layouts).kernels[0].misses == []
