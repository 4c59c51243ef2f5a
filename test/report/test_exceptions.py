"""The report names the accesses that the graph scatters, and no others."""

import pytest

from ongrain import Strides

SKIPS = "a slice or window skips bytes of argument 'x'"


@pytest.fixture
def exceptions(report):
    def of(*source, **options):
        return [text for kernel in report(*source, **options).kernels for text in kernel.exceptions]

    return of


@pytest.mark.parametrize(
    ("cut", "shape", "named"),
    [
        ("0:48, 0:400:2", "48x200", True),
        ("0:48, 5:8", "48x3", True),
        ("0:48, 15:33", "48x18", True),  # 72 bytes, in three units.
        ("0:48, 7:8", "48x1", True),
        ("0:48, 16:32", "48x16", False),  # One whole unit.
        ("0:48, 1:398", "48x397", False),
        ("0:48:3, 0:400", "16x400", False),
        ("3:4, 15:18", "1x3", False),  # One run is not scattered.
    ],
)
def test_slices(exceptions, cut, shape, named):
    body = f"""%0 = stablehlo.slice %x [{cut}] : (<48x400>) -> <{shape}>
        return %0 : <{shape}>"""
    assert exceptions("%x: <48x400>", body) == [SKIPS] * named


def test_a_slice_is_found_behind_a_reshape_that_does_not_divide(exceptions):
    body = """%0 = stablehlo.slice %x [0:49, 0:3] : (<49x400>) -> <49x3>
        %1 = stablehlo.reshape %0 : (<49x3>) -> <147>
        %2 = stablehlo.slice %1 [1:147] : (<147>) -> <146>
        return %2 : <146>"""
    assert exceptions("%x: <49x400>", body) == [SKIPS]


def test_slices_that_use_every_byte_between_them_are_no_exception(exceptions):
    body = """%0 = stablehlo.slice %x [0:48, 0:400:2] : (<48x400>) -> <48x200>
        %1 = stablehlo.slice %x [0:48, 1:400:2] : (<48x400>) -> <48x200>
        %2 = stablehlo.add %0, %1 : <48x200>
        return %2 : <48x200>"""
    assert exceptions("%x: <48x400>", body) == []


@pytest.mark.parametrize(("stride", "length", "named"), [(2, 199, False), (5, 80, True)])
def test_windows(exceptions, stride, length, named):
    body = f"""%zero = stablehlo.constant dense<0.0> : tensor<f32>
        %0 = "stablehlo.reduce_window"(%x, %zero) ({{
        ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %sum = stablehlo.add %a, %b : tensor<f32>
          stablehlo.return %sum : tensor<f32>
        }}) {{window_dimensions = array<i64: 1, 3>, window_strides = array<i64: 1, {stride}>}}
          : (<48x400>, tensor<f32>) -> <48x{length}>
        return %0 : <48x{length}>"""
    assert exceptions("%x: <48x400>", body) == [SKIPS] * named


@pytest.mark.parametrize(
    ("strides", "named"),
    [((40, 2), True), ((48, 1), True), ((1, 64), False), ((20, 1), False), ((0, 1), False)],
)
def test_strides(exceptions, strides, named):
    body = "%0 = stablehlo.negate %x : <64x20>\nreturn %0 : <64x20>"
    found = exceptions("%x: <64x20>", body, input_layouts=[Strides(strides)])
    assert found == ["the strides of argument 'x' leave gaps"] * named


def test_a_gather_is_named_and_not_predicted(report):
    body = """%0 = "stablehlo.gather"(%table, %at) {slice_sizes = array<i64: 1>,
        dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0],
        index_vector_dim = 1>} : (<500>, tensor<70x1xi32>) -> <70>
        return %0 : <70>"""
    [kernel] = report("%table: <500>, %at: tensor<70x1xi32>", body).kernels
    assert kernel.exceptions == ["data decides where argument 'table' is read"]
    assert kernel.predicted is None


def test_a_window_that_data_only_moves_is_no_exception(exceptions):
    body = """%0 = stablehlo.dynamic_slice %x, %at, sizes = [200] : (<500>, tensor<i32>) -> <200>
        return %0 : <200>"""
    assert exceptions("%x: <500>, %at: tensor<i32>", body) == []
