"""The C interface of an exported library, on good tensors and bad ones."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain

from ...end_to_end.text import assert_same_bits, counted, function
from ...runtime.programs import strided
from ...runtime.test_control_flow import SWAPPING
from . import binding, models
from .binding import Context, Failure, Type, exported, integers, poisoned, tensor, tensors

ROWS = 6000


@pytest.fixture(scope="module")
def program():
    return ongrain.compile(models.source(ROWS), "cpu", constants={"w": models.WEIGHTS})


@pytest.fixture(scope="module")
def library(program, tmp_path_factory):
    return exported(program, tmp_path_factory.mktemp("library"))


@pytest.fixture
def context(library):
    with Context(library, threads=3) as context:
        yield context


@pytest.mark.parametrize("trips", range(4))
def test_it_gives_the_bits_that_python_gets(program, context, trips):
    assert max(kernel.grid[0] for kernel in program.kernels) > 1
    inputs = models.inputs(ROWS, trips)
    results = context.run(inputs, poisoned(program))
    models.assert_right(results, *inputs)
    for result, expected in zip(results, program(*inputs), strict=True):
        assert_same_bits(result, expected)


def test_it_tells_its_signature(library, context):
    assert (library.input_count(), library.output_count()) == (2, 3)
    assert not library.input(ctypes.c_size_t(2)) and not library.output(ctypes.c_size_t(3))
    x = library.input(ctypes.c_size_t(0)).contents
    assert (x.name, x.shape[: x.ndim], x.strides[: x.ndim]) == (b"x", [ROWS, 24], [24, 1])
    assert (x.dtype.code, x.dtype.bits, x.dtype.lanes, x.is_donated) == (2, 32, 1, 0)
    outputs, sizes = context.describe([tensor(x, data=None) for x in models.inputs(ROWS, 0)])
    assert [y.shape[: y.ndim] for y in outputs] == [[ROWS, 24], [3, 3], [3, 3]]
    assert [y.dtype.bits for y in outputs] == [32, 32, 64]
    assert sizes == [ROWS * 24 * 4, 36, 72]


def test_a_failed_check_gives_its_message_and_leaves_the_context_usable(program, context):
    with pytest.raises(Failure) as failure:
        context.run(models.inputs(ROWS, 9), poisoned(program))
    assert failure.value.status == binding.CHECK_FAILED
    assert str(failure.value).splitlines()[0] == 'an assertion failed: trop de "tours" — 100%s'
    inputs = models.inputs(ROWS, 2)
    models.assert_right(context.run(inputs, poisoned(program)), *inputs)


@pytest.mark.parametrize(
    ("strides", "offset"), [((1, ROWS), 0), ((-24, -1), 0), ((60, 2), 4), ((24, 1), 1)]
)
def test_tensors_may_lie_in_any_way(program, context, strides, offset):
    (x, trips), outputs = models.inputs(ROWS, 1), poisoned(program)
    outputs[0] = strided(outputs[0], strides, offset)
    models.assert_right(context.run([strided(x, strides, offset), trips], outputs), x, trips)
    outputs[0].view("u4")[...] = 0xEEEEEEEE
    assert (outputs[0].base == 0xEE).all(), "a gap was written"


def test_no_strides_and_an_offset(program, context):
    x, trips = models.inputs(ROWS, 1)
    given = tensor(x, strides=None, data=x.ctypes.data - 40, byte_offset=40)
    models.assert_right(context.run([given, trips], poisoned(program)), x, trips)


@pytest.mark.parametrize("shift", [0, 5])
def test_an_output_may_overlap_an_input(program, context, shift):
    (x, trips), outputs = models.inputs(ROWS, 3), poisoned(program)
    memory = np.concatenate([x, x[:shift]])
    outputs[0] = memory[shift:]
    models.assert_right(context.run([memory[:ROWS], trips], outputs), x, trips)


@pytest.mark.parametrize("role", ["input", "output"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": None}, "its data is NULL"),
        ({"shape": None}, "its shape is NULL"),
        ({"shape": integers([ROWS, -24])}, r"its shape\[1\] is -24, and .* for 24"),
        ({"ndim": 1 << 30}, "its ndim is 1073741824, and .* for 2"),
        ({"dtype": Type(0, 32, 1)}, r"its dtype .* is \{0, 32, 1\}, and .* \{2, 32, 1\}"),
        ({"dtype": Type(2, 32, 0)}, "its dtype"),
        ({"device_type": 2}, "its device_type is 2"),
        ({"strides": integers([1 << 62, 1])}, "its strides"),
        ({"strides": integers([24, -(1 << 56)])}, "its strides"),
        ({"byte_offset": 2**64 - 8}, "its strides or its byte_offset"),
    ],
)
def test_a_bad_tensor_is_named_and_nothing_runs(program, context, role, change, message):
    arrays = {"input": models.inputs(ROWS, 1), "output": poisoned(program)}
    given = {side: list(each) for side, each in arrays.items()}
    given[role][0] = tensor(given[role][0], **change)
    name = getattr(program, f"{role}s")[0].name
    with pytest.raises(Failure, match=f"{role} '{name}': {message}") as failure:
        context.run(*given.values())
    assert failure.value.status == binding.BAD_ARGUMENT
    assert all((output == 77).all() for output in arrays["output"])


def test_other_bad_calls(program, library, context):
    inputs, outputs = models.inputs(ROWS, 1), poisoned(program)
    with pytest.raises(Failure, match="inputs: got 1, and the program has 2"):
        context.describe(inputs[:1])
    with pytest.raises(Failure, match="outputs: got 2, and the program has 3"):
        context.run(inputs, outputs[:2])
    with pytest.raises(Failure, match="overlap one another"):
        context.run(inputs, [tensor(outputs[0], strides=integers([23, 1])), *outputs[1:]])
    with pytest.raises(Failure, match=r"options\.threads cannot be -1"):
        Context(library, threads=-1)
    with pytest.raises(Failure, match="are for a GPU"):
        Context(library, gpu=1)
    with Context(library, size=binding.Options.gpu.offset, gpu=1):  # From an older header.
        pass
    for size in 0, 1000:
        with pytest.raises(Failure, match=r"options\.size"):
            Context(library, size=size)
    bad = binding.BAD_ARGUMENT
    assert library.run(context.handle, None, ctypes.c_size_t(2), *tensors(outputs)) == bad
    assert library.run(None, *tensors(inputs), *tensors(outputs)) == bad
    assert library.create(None, None) == bad
    assert library.error(None) == b"the context is NULL"
    library.destroy(None)


def test_threads_may_have_a_context_each_or_share_one(program, library, context):
    def work(trips):
        inputs = models.inputs(ROWS, trips)
        with Context(library, threads=trips) as own:
            for each in [own, context] * 5:
                outputs = poisoned(program)
                assert library.run(each.handle, *tensors(inputs), *tensors(outputs)) == binding.OK
                models.assert_right(outputs, *inputs)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


def test_a_long_counted_loop_goes_on_after_each_pause(tmp_path):
    counting = SWAPPING.replace("dense<5>", "dense<301>").replace("%i, %n", "%i, %five")
    source = function("%x: <3x3>", f"{counting}\n return %r#1, %r#2 : <3x3>, <3x3>", "i32")
    program = ongrain.compile(source, "cpu")
    a = b = x = np.arange(9, dtype=np.int32).reshape(3, 3)
    for _ in range(301):
        a, b = b.T, a + b + x
    with Context(exported(program, tmp_path)) as context:
        assert_array_equal(context.run([x], poisoned(program)), [a, b])


UPDATE = function(
    "%cache: <5x3>, %row: <1x3>, %at: tensor<i32>, %scale: tensor<2x3xbf16>, %flags: tensor<4xi1>,"
    " %none: <0x3>",
    """%zero = stablehlo.constant dense<0> : tensor<i32>
    %new = stablehlo.dynamic_update_slice %cache, %row, %at, %zero
      : (<5x3>, <1x3>, tensor<i32>, tensor<i32>) -> <5x3>
    %twice = stablehlo.add %scale, %scale : tensor<2x3xbf16>
    %others = stablehlo.not %flags : tensor<4xi1>
    return %new, %twice, %others, %none : <5x3>, tensor<2x3xbf16>, tensor<4xi1>, <0x3>""",
)


@pytest.fixture(scope="module")
def updater(tmp_path_factory):
    layouts = {"input_layouts": {"scale": ongrain.Strides(0, 1)}, "output_layouts": {1: (0, 1)}}
    program = ongrain.compile(UPDATE, "cpu", donate=["cache"], **layouts)
    with Context(exported(program, tmp_path_factory.mktemp("library"))) as context:
        yield context, program


def update(updater, cache, row, result, scale=((1, 2, 3),) * 2):
    context, program = updater
    flags, none = np.uint8([0, 1, 2, 0]).view(bool), tensor(np.empty((0, 3), "f4"), data=None)
    inputs = [cache, row, np.array(3, np.int32), np.array(scale, ml_dtypes.bfloat16), flags, none]
    _, twice, others, _ = context.run(inputs, [result, *poisoned(program)[1:3], none])
    assert (twice.tolist(), others.tolist()) == ([[2, 4, 6]] * 2, [True, False, False, True])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("is_in_place", [True, False])
@pytest.mark.parametrize("is_row_inside", [True, False])
def test_a_donated_input(updater, order, is_in_place, is_row_inside):
    before, row = counted((5, 3), (1, 3))
    cache = before.copy(order)
    row = cache.reshape(-1, order=order)[None, 7:10] if is_row_inside else row
    expected = np.concatenate([before[:3], row, before[4:]])
    update(updater, cache, row, result := cache if is_in_place else np.empty_like(cache))
    assert_array_equal(result, expected)
    assert is_in_place or (cache == before).all()


def test_the_signature_tells_of_donation_and_layouts(updater):
    library, first = updater[0].library, ctypes.c_size_t(0)
    assert (library.input(first).contents.is_donated, library.output(first).contents.donor) == (
        1,
        0,
    )
    twice = library.output(ctypes.c_size_t(1)).contents
    assert (twice.donor, twice.strides[:2]) == (-1, [1, 2])


def test_compiled_strides_that_repeat_need_equal_elements(updater):
    cache, row = counted((5, 3), (1, 3))
    with pytest.raises(Failure, match=r"input 'scale': .* several elements in one place"):
        update(updater, cache, row, cache, scale=[[1, 2, 3], [1, 2, 4]])
    assert_array_equal(cache, *counted((5, 3)))


def test_another_librarys_context_is_refused(program, library, updater):
    given = *tensors(models.inputs(ROWS, 1)), *tensors(poisoned(program))
    assert library.run(updater[0].handle, *given) == binding.BAD_ARGUMENT
    assert b"not one of this library's" in library.error(updater[0].handle)


@pytest.mark.slow
def test_complex_tensors(tmp_path):
    source = """func.func @main(%z: tensor<3x5xcomplex<f64>>) -> tensor<3x5xcomplex<f64>> {
      %r = stablehlo.multiply %z, %z : tensor<3x5xcomplex<f64>>
      return %r : tensor<3x5xcomplex<f64>>
    }"""
    program, z = ongrain.compile(source, target="cpu"), np.arange(15).reshape(5, 3).T * (2 - 1j)
    with Context(exported(program, tmp_path)) as context:
        assert_array_equal(context.run([z], poisoned(program))[0], z * z)
