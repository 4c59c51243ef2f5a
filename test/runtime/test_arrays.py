"""NumPy, DLPack producers on the host, torch and JAX."""

import gc
import warnings
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain import RunError
from ongrain.compiler.runtime import dlpack
from ongrain.compiler.runtime.arrays import describe
from ongrain.compiler.runtime.view import numpy_view

from . import programs
from .programs import CUDA, ROTATED, ROW_MAJOR, SHAPE, chain_results, counting, spec, strided

A, B = counting(), counting(1000)
DTYPES = ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float32", "float64"]


class Producer:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def test_describe():
    assert describe(strided(A, ROTATED)) == (SHAPE, np.int32, ROTATED, "cpu")
    assert describe(A[::-1, :, ::2]).strides == (-20, 5, 2)
    assert describe(np.broadcast_to(A[0], SHAPE)).strides == (0, 5, 1)
    assert describe(A.astype(">i4")).dtype == np.int32
    assert describe(ml_dtypes.bfloat16(1)) == ((), ml_dtypes.bfloat16, (), "cpu")
    records = np.zeros(4, "i4, u1")["f0"]
    assert describe(records).strides is None
    assert describe(records[:1]).strides is not None
    with pytest.raises(RunError, match="a list is not an array"):
        describe([1, 2])


@pytest.mark.parametrize("producer", [Producer, OldProducer])
def test_a_producers_memory_is_borrowed_and_returned(producer):
    b = strided(B, (-1, 15, 3))
    assert describe(producer(b)) == (SHAPE, np.int32, (-1, 15, 3), "cpu")
    out = np.zeros_like(A)
    programs.mix("cpu")(producer(A), producer(b), out=producer(out))
    assert_array_equal(out, A + 2 * B)
    alive = weakref.ref(b)
    del b
    assert alive() is None


def test_a_producers_read_only_flag():
    with pytest.raises(RunError, match="read-only"):
        programs.mix("cpu")(A, B, out=Producer(np.broadcast_to(A.copy(), SHAPE)))


def test_a_byte_offset_and_absent_strides():
    capsule = A.__dlpack__()
    tensor, _ = dlpack._open(capsule)
    tensor.data, tensor.byte_offset, tensor.strides = tensor.data - 24, 24, None
    producer = Producer(A)
    producer.__dlpack__ = lambda **_: capsule
    assert_array_equal(programs.mix("cpu")(producer, B), A + 2 * B)


def test_producers_that_cannot_be_used():
    elsewhere, broken = Producer(A), Producer(A)
    elsewhere.__dlpack_device__ = lambda: (10, 0)
    broken.__dlpack__ = lambda **_: "a capsule"
    for producer, message in [
        (elsewhere, "device type 10"),
        (broken, "unused DLPack capsule"),
        (Producer(A.astype(np.complex64)), "its dtype is complex64"),
        (Producer(A.astype(">i4")), "cannot be shared through DLPack"),
    ]:
        with pytest.raises(RunError, match=f"argument 'a': .*{message}"):
            programs.mix("cpu")(producer, B)


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_a_consumer_holds_what_was_lent_until_it_is_done(max_version):
    array = strided(A.astype(np.float32), ROTATED)
    alive = weakref.ref(array)
    capsules = [dlpack.lend(numpy_view(array), max_version)]
    producer = Producer(A)
    producer.__dlpack__ = lambda **_: capsules.pop()
    consumed = np.from_dlpack(producer)
    assert consumed.ctypes.data == array.ctypes.data
    del array
    gc.collect()
    assert alive() is not None
    assert_array_equal(consumed, A.astype(np.float32), strict=True)
    del consumed
    assert alive() is None


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def test_torch_in_gives_torch_out(torch, target):
    b = torch.tensor(B).permute(1, 2, 0).contiguous().permute(2, 0, 1)
    assert describe(b) == (SHAPE, np.int32, ROTATED, "cpu")
    results = programs.chain(target)(A, b)
    assert [result.stride() for result in results] == [ROTATED, ROW_MAJOR]
    assert_array_equal([result.numpy() for result in results], chain_results(A, B))
    a = torch.tensor(A)
    assert programs.mix(target, donate=True)(a, b) is a
    assert_array_equal(a.numpy(), A + 2 * B)


@pytest.mark.parametrize("name", DTYPES)
def test_torchs_element_types(torch, name):
    x = torch.tensor(A % 7).to(getattr(torch, name))
    move = programs.move("cpu", spec("x", ROTATED, dtype=name), spec("y", dtype=name))
    assert move(x).dtype == x.dtype
    assert move(x).tolist() == x.tolist()
    assert describe(Producer(x)).dtype == np.dtype(name)


def test_torch_tensors_that_are_more_than_memory(torch):
    move = programs.move("cpu", spec("x", dtype="f4"), spec("y", dtype="f4"))
    x = torch.tensor(A, dtype=torch.float32)
    negated = torch.complex(x, x).conj().imag
    assert_array_equal(move(negated).numpy(), -A)
    parameter = torch.nn.Parameter(x.clone())
    assert_array_equal(move(parameter).numpy(), A)
    for out in (negated, parameter):
        with pytest.raises(RunError, match="read-only"):
            move(x, out=out)
    for wrong in (x.to("meta"), x.to_sparse(), x.to(torch.complex64)):
        with pytest.raises(RunError, match="argument 'x'"):
            move(wrong)


def test_torch_tensors_that_are_no_strided_elements(torch):
    class Scaled(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *_):
            return NotImplemented

    move = programs.move("cpu", spec("x", dtype="f4"), spec("y", dtype="f4"))
    x = torch.tensor(A, dtype=torch.float32)
    with warnings.catch_warnings(action="ignore"):  # Several are prototypes, or deprecated.
        wrong = [
            torch.Tensor._make_subclass(Scaled, x),
            torch.masked.masked_tensor(x, x > 3),
            torch.quantize_per_tensor(x, 0.5, 0, torch.qint32),
            torch.nested.nested_tensor([*x]),
            torch.nested.nested_tensor([*x], layout=torch.jagged),
            x[0].to_sparse_csr(),
        ]
    for tensor in wrong:
        move(x)
        with pytest.raises(RunError, match="argument 'x'"):
            move(tensor)


class Metres(np.ndarray):
    def __array_ufunc__(self, *_, **__):
        return NotImplemented


@pytest.mark.parametrize(
    ("array", "reason"),
    [(np.ma.masked_less(A, 9), "mask would be lost"), (A.view(Metres), "arithmetic of its own")],
)
def test_numpy_subclasses_that_are_more_than_their_elements(array, reason):
    mix = programs.mix("cpu")
    with pytest.raises(RunError, match=f"argument 'a': .*{reason}"):
        mix(array, B)
    with pytest.raises(RunError, match=f"argument 'b': .*{reason}"):
        programs.mix(CUDA).simulate(A, array)
    with pytest.raises(RunError, match=f"`out` for 'y': .*{reason}"):
        mix(A, B, out=array)
    kind = "tensor<3x4x5xi32>"
    source = f"func.func @main(%x: {kind}) -> {kind} {{ return %x : {kind} }}"
    ongrain.compile(source, "cpu", constants={0: A})
    with pytest.raises(ongrain.CompileError, match=reason):
        ongrain.compile(source, "cpu", constants={0: array})


def test_a_numpy_subclass_that_is_only_its_elements(tmp_path):
    mapped = np.memmap(tmp_path / "a", A.dtype, "w+", shape=SHAPE)
    mapped[...] = A
    assert_array_equal(programs.mix("cpu")(mapped, B), A + 2 * B)


def test_jax_in_gives_jax_out(jax, target):
    a = jax.device_put(A, jax.devices("cpu")[0])
    assert describe(a) == (SHAPE, np.int32, ROW_MAJOR, "cpu")
    results = programs.chain(target)(a, B)
    assert all(isinstance(result, jax.Array) for result in results)
    assert_array_equal([result + 0 for result in results], chain_results(A, B))
    with pytest.raises(RunError, match="donated but read-only"):
        programs.mix(target, donate=True)(a, B)


@pytest.mark.parametrize("name", DTYPES)
def test_jaxs_element_types(jax, name):
    values = (A % 7).astype(name)
    with jax.enable_x64(True):
        x = jax.device_put(values, jax.devices("cpu")[0])
    move = programs.move("cpu", spec("x", ROTATED, dtype=name), spec("y", dtype=name))
    assert_array_equal(np.asarray(move(x)), values, strict=True)


def test_a_jax_array_with_no_memory(jax):
    a = jax.numpy.array(A)
    with pytest.raises(RunError, match="argument 'a'"):
        jax.jit(programs.mix("cpu"))(a, B)
    a.delete()
    with pytest.raises(RunError, match="argument 'a'"):
        programs.mix("cpu")(a, B)


@pytest.mark.gpu
def test_torch_on_a_gpu(real_driver, torch):
    if not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        results = programs.chain(CUDA)(torch.tensor(A).cuda(), torch.tensor(B).cuda())
        assert all(result.is_cuda for result in results)
        assert_array_equal([result.cpu().numpy() for result in results], chain_results(A, B))
        ours = programs.mix(CUDA)(Producer(torch.tensor(A).cuda()), B)
        assert_array_equal(torch.from_dlpack(ours).cpu().numpy(), A + 2 * B)


@pytest.mark.gpu
def test_jax_on_a_gpu(real_driver, jax):
    if jax.default_backend() != "gpu":
        pytest.skip("this build of JAX has no CUDA")
    results = programs.chain(CUDA)(jax.numpy.array(A), jax.numpy.array(B))
    assert all(result.device.platform == "gpu" for result in results)
    assert_array_equal([result + 0 for result in results], chain_results(A, B))


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_byte_floats_cross_dlpack_both_ways(torch, name):
    tensor = torch.tensor([0.5, 2, 8]).to(getattr(torch, f"float8_{name}"))
    view = dlpack.borrow(tensor, 1)
    assert (view.dtype.name, view.as_numpy().tolist()) == (f"float8_{name}", [0.5, 2, 8])
    assert torch.from_dlpack(dlpack.lend(view, (1, 1))).dtype == tensor.dtype


def test_a_result_of_a_type_that_torch_lacks(torch):
    x, y = spec("x", dtype=np.uint8), spec("y", dtype=ml_dtypes.uint4)
    with pytest.raises(RunError, match="'y' is of uint4, which torch does not have"):
        programs.move("cpu", x, y)(torch.tensor(A % 7, dtype=torch.uint8))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn])
def test_jax_arrays_of_four_bits(dtype):
    jax, values = pytest.importorskip("jax"), (A % 5).astype(dtype)
    move = programs.move("cpu", spec("x", dtype=dtype), spec("y", ROTATED, dtype=dtype))
    result = move(jax.numpy.asarray(values))
    assert isinstance(result, jax.Array)
    assert_array_equal(np.asarray(result), values, strict=True)
    with pytest.raises(BufferError, match="cannot be shared"):
        dlpack.lend(numpy_view(values), (1, 1))


@pytest.mark.parametrize("donate", [False, True])
def test_autograd_learns_that_a_tensor_it_saved_was_overwritten(torch, donate):
    mix, b = programs.mix("cpu", donate), torch.from_numpy(strided(B, ROTATED))
    for _ in range(2):  # The second call takes the fast path.
        saved = torch.tensor(A)
        loss = (torch.ones(A.shape, requires_grad=True) * saved).sum()
        mix(saved, b) if donate else mix(torch.tensor(A), b, out=saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
