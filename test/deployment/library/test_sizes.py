"""One library for all sizes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ongrain import Dim, Strides

from ...runtime.test_sizes import counting, negation
from ...runtime.varying import SIZES, arguments, check, step
from .binding import BAD_ARGUMENT, OUT_OF_MEMORY, Context, Failure, exported, integers, tensor


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    with Context(exported(step("cpu"), tmp_path_factory.mktemp("step"))) as context:
        yield context


def run(context, inputs):
    described, sizes = context.describe(inputs)
    outputs = [np.full(each.shape[: each.ndim], 77, np.int32) for each in described]
    assert sizes == [each.nbytes for each in outputs]
    return context.run(inputs, outputs)


def test_each_size_as_it_lies_or_staged(context):
    spec = context.library.input(0).contents
    assert (spec.shape[:3], spec.strides[:3]) == ([3, -1, 8], [-1, 8, 1])
    for sizes in *SIZES, (5000, 70):
        inputs = arguments(*sizes)
        check(run(context, inputs), *inputs)
        check(run(context, [np.asfortranarray(each) for each in inputs]), *inputs)


def test_a_description_outlasts_a_run_at_other_sizes(context):
    [described, _], _ = context.describe(arguments(5, 2))
    results = [np.empty((3, 4, 8), np.int32), np.empty(3, np.int32)]
    context.run(arguments(3, 1), results)
    assert (described.shape[:3], described.strides[:3]) == ([3, 7, 8], [56, 8, 1])
    with pytest.raises(Failure, match=r"output .* shape\[1\] is 7, and the program needs 4"):
        context.run(arguments(3, 1), [described, results[1]])


@pytest.mark.parametrize(
    ("past", "new", "total", "message"),
    [
        (5, 2, 6, "'mask'.* is 6, and the program needs 7; here new = 2 by input 'rows', past = 5"),
        (100_001, 0, 100_001, "needs that past is at most 100000"),
        (5, -1, 4, "needs that new is at least 0"),
        (5, 2**63 - 1, 4, "needs that new is at most"),
    ],
)
def test_shapes_that_break_a_condition(context, past, new, total, message):
    shapes = (3, past, 8), (3, new, 8), (total,)
    inputs = [tensor(x, shape=integers(n)) for x, n in zip(arguments(1, 1), shapes, strict=True)]
    with pytest.raises(Failure, match=message) as failure:
        context.describe(inputs)
    assert failure.value.status == BAD_ARGUMENT


def test_strides_that_are_symbols_and_absurd_sizes(tmp_path):
    a, b, c = map(Dim, "abc")
    options = {"dynamic_shapes": [[a, b, c]], "input_layouts": [Strides(Dim("pitch"), c, 1)]}
    cache = counting(3, 50, 8)
    with Context(exported(negation("tensor<?x?x?xi32>", **options), tmp_path)) as context:
        for x in cache[:, :7], cache[::-1, :9], cache[:, :0], cache[:1, :, ::2], cache:
            assert_array_equal(run(context, [x])[0], -x)
        [y] = context.run([tensor(cache, strides=None)], [np.empty_like(cache)])
        assert_array_equal(y, -cache)
        with pytest.raises(Failure, match="too large to address"):
            context.describe([tensor(cache, shape=integers([2**31 - 1, 2**15, 2**15]))])
        shape = integers([2**27, 2**15, 2**15])
        huge = tensor(cache, shape=shape, strides=integers([0, 0, 0]))
        with pytest.raises(Failure) as failure:
            context.run([huge], [tensor(cache, shape=shape, strides=None)])
        assert failure.value.status == OUT_OF_MEMORY
        assert_array_equal(run(context, [cache])[0], -cache)
