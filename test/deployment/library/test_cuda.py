"""Libraries for a GPU, on the stand-in driver and on a real one."""

import ctypes
import itertools
import shutil
import subprocess
from functools import cache
from importlib.metadata import files
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain.compiler.export.linker import find_zig
from ongrain.compiler.runtime.device_array import DeviceArray
from ongrain.compiler.runtime.driver import open_device

from ...end_to_end.text import assert_same_bits, counted
from ...runtime import test_tensor_maps as hopper
from ...runtime import varying
from ...runtime.conftest import DRIVERS, real_driver, stand_in  # noqa: F401 (fixtures)
from ...runtime.programs import strided
from . import binding, models
from .binding import Context, Failure, Library, poisoned, tensor
from .test_calls import UPDATE

ROWS = 40
REAL, FORWARDING, ABSENT = "libcuda.so.1", "libforwarded", "libnot-there"
"""Of one length. A library is given another driver by a change of that name in its file."""
PROGRAMS = {
    "steps": lambda: ongrain.compile(
        models.source(ROWS), "cuda:sm_80", constants={"w": models.WEIGHTS}
    ),
    "update": lambda: ongrain.compile(
        UPDATE, "cuda:sm_80", donate=["cache"], input_layouts={"scale": ongrain.Strides(0, 1)}
    ),
    "sizes": lambda: varying.step("cuda:sm_80"),
    "hopper sizes": hopper.of_any_sizes,
    "hopper windows": hopper.convolution_of_any_batch,
    "hopper": lambda: ongrain.compile(
        hopper.LAYERS, hopper.HOPPER, constants={1: hopper.V, 2: hopper.W}
    ),
}


@pytest.fixture(scope="module")
def forwarding_driver(tmp_path_factory):
    [header] = (path.locate() for path in files("nvidia-cuda-runtime") if path.name == "cuda.h")
    command = [find_zig(), "build-lib", "-dynamic", "-lc", "-OReleaseFast", "-fno-compiler-rt"]
    command += [f"-I{header.parent}", f"-fsoname={FORWARDING}", "-femit-bin=driver"]
    command += ["--cache-dir", "cache", "--global-cache-dir", "cache"]
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run([*command, Path(__file__).with_name("forwarding.c")], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "driver"))


@pytest.fixture
def forwarded(forwarding_driver, stand_in):  # noqa: F811
    """The stand-in, which must be left as it was found."""
    from .forwarding import Forwarding

    forwarding = Forwarding(forwarding_driver, stand_in)
    yield stand_in
    assert not forwarding.faults and not forwarding.has_leaked


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """`export(name, driver)` gives a program, and a copy of its library that is loaded afresh."""

    @cache
    def exported(name):
        program, folder = PROGRAMS[name](), tmp_path_factory.mktemp(name)
        program.export_library(folder / "model.so")
        return program, folder

    def export(name, driver=FORWARDING):
        (program, folder), copy = exported(name), tmp_path_factory.mktemp("copy")
        path = shutil.copytree(folder, copy, dirs_exist_ok=True) / "model.so"
        path.write_bytes(path.read_bytes().replace(REAL.encode(), driver.encode()))
        return program, Library(path)

    return export


@pytest.fixture(params=DRIVERS)
def driver(request):
    is_real = request.param == "real_driver"
    request.getfixturevalue("real_driver" if is_real else "forwarded")
    return REAL if is_real else FORWARDING


class OnGpu:
    """A copy of all the memory of a `strided` array."""

    def __init__(self, array):
        self._array, self._memory = array, DeviceArray.from_numpy(array.base)
        data = self._memory.pointer + array.ctypes.data - array.base.ctypes.data
        self.tensor = tensor(array, data=data, device_type=2)

    def download(self):
        self._array.base[:] = self._memory.numpy()
        return self._array


def test_it_gives_the_bits_that_python_gets(export, driver):
    program, library = export("steps", driver)
    with Context(library) as context:
        with pytest.raises(Failure, match="an assertion failed: trop de") as failure:
            context.run(models.inputs(ROWS, 9), poisoned(program))
        assert failure.value.status == binding.CHECK_FAILED
        for trips in range(4):
            inputs = models.inputs(ROWS, trips)
            results = context.run(inputs, poisoned(program))
            models.assert_right(results, *inputs)
    for result, expected in zip(results, program(*inputs), strict=True):
        assert_same_bits(result, expected)


@pytest.mark.parametrize("is_on_gpu", [False, True], ids=["host", "gpu"])
@pytest.mark.parametrize(
    ("strides", "offset"), [((24, 1), 0), ((24, 1), 4), ((1, ROWS), 0), ((-60, 2), 0)]
)
def test_tensors_may_lie_in_any_way(export, driver, is_on_gpu, strides, offset):
    program, library = export("steps", driver)
    (x, trips), (y, *others) = models.inputs(ROWS, 0), poisoned(program)
    given = [strided(each, strides, offset) for each in (x, y)]
    placed = [OnGpu(each) for each in given] if is_on_gpu else []
    first, result = [each.tensor for each in placed] or given
    with Context(library) as context:
        [described, *_], _ = context.describe([first, trips])
        assert described.device_type == 1 + is_on_gpu
        context.run([first, trips], [result, *others])
    y = placed[1].download() if placed else given[1]
    models.assert_right([y, *others], x, trips)
    y.view("u4")[...] = 0xEEEEEEEE
    assert (y.base == 0xEE).all(), "a gap was written"


@pytest.mark.parametrize("is_in_place", [True, False])
def test_a_donated_input(export, driver, is_in_place):
    program, library = export("update", driver)
    before, row = counted((5, 3), (1, 3))
    cache, other = (OnGpu(strided(each, (3, 1))) for each in (before, -before))
    result = cache if is_in_place else other
    scale = np.array([[1, 2, 3]] * 2, ml_dtypes.bfloat16)
    inputs = [cache.tensor, row, np.array(3, "i4"), scale, np.ones(4, bool), row[:0]]
    outputs = [result.tensor, *poisoned(program)[1:]]
    with Context(library) as context:
        context.run(inputs, outputs)
        scale[1, 2] = 4
        with pytest.raises(Failure, match="several elements in one place"):
            context.run(inputs, outputs)
    assert_array_equal(result.download(), np.concatenate([before[:3], row, before[4:]]))
    assert outputs[1].tolist() == [[2, 4, 6]] * 2
    assert is_in_place or (cache.download() == before).all()


def test_kernels_get_their_tensor_maps(export, driver):
    if open_device().architecture != "sm_90":
        pytest.skip("needs a Hopper GPU")
    program, library = export("hopper", driver)
    with Context(library) as context:
        [y] = context.run([hopper.X], poisoned(program))
    assert_array_equal(y, hopper.X @ hopper.V @ hopper.W)


def test_a_kernel_after_another_is_a_dependent_launch(export, forwarded):
    program, library = export("hopper")
    with Context(library) as context:
        for _ in range(2):
            context.run([hopper.X], poisoned(program))
    assert (len(program.kernels), forwarded.dependent_launches) == (2, 2)
    assert forwarded.calls["cuTensorMapEncodeTiled"] == 4, "nothing moved between the runs"


@pytest.mark.slow
def test_tensor_maps_follow_the_sizes(export, driver):
    if open_device().architecture != "sm_90":
        pytest.skip("needs a Hopper GPU")
    with Context(export("hopper sizes", driver)[1]) as context:
        for sizes in hopper.SIZES:
            a, b = hopper.factors(*sizes)
            [y] = context.run([a, b], [np.full((a @ b).shape, np.nan, "f2")])
            assert_array_equal(y, a @ b)


@pytest.mark.slow
def test_so_do_those_of_windows(export, driver):
    if open_device().architecture != "sm_90":
        pytest.skip("needs a Hopper GPU")
    with Context(export("hopper windows", driver)[1]) as context:
        for x, w, y in map(hopper.images, (5, 1)):
            assert_array_equal(context.run([x, w], [np.full(y.shape, np.nan, "f2")])[0], y)


def test_contexts_share_a_gpus_code_and_weights_and_keep_to_their_streams(export, forwarded):
    program, library = export("steps")
    with open_device():
        stream = int(forwarded.cuStreamCreate(forwarded.CUstream_flags.CU_STREAM_NON_BLOCKING)[1])
    functions, inputs = len({k.name for k in program.kernels}), models.inputs(ROWS, 1)
    with Context(library), Context(library, stream=stream) as own, Context(library, gpu=1) as far:
        assert (forwarded.live("CUmodule"), len(forwarded.allocations)) == (2 * functions, 2 + 3)
        models.assert_right(far.run(inputs, poisoned(program)), *inputs)
        with pytest.raises(Failure, match="'x': it is on GPU 0, and the context on GPU 1"):
            far.run([tensor(inputs[0], device_type=2), inputs[1]], poisoned(program))
        forwarded.queues = {stream: forwarded.queues[stream]}  # Any other is now an error.
        for _ in range(2):
            allocated = forwarded.calls["cuMemAlloc"]
            models.assert_right(own.run(inputs, poisoned(program)), *inputs)
        assert forwarded.calls["cuMemAlloc"] == allocated


@pytest.mark.parametrize(
    ("name", "capabilities", "options", "message"),
    [
        ("steps", [(7, 5)], {}, "for sm_80 or newer, and GPU 0 is sm_75"),
        ("hopper", [(10, 0)], {}, "for sm_90 alone, and GPU 0 is sm_100"),
        ("steps", [], {}, "cuInit gave CUDA's error 100"),
        ("steps", [(9, 0)], {"gpu": 1}, "cuDeviceGet gave CUDA's error 101"),
        ("steps", [(9, 0)], {"gpu": -1}, "gpu cannot be -1"),
        ("steps", [(9, 0)], {"threads": 2}, "threads is for a CPU"),
    ],
)
def test_a_context_is_refused(export, forwarded, name, capabilities, options, message):
    library, forwarded.capabilities = export(name)[1], capabilities
    with pytest.raises(Failure, match=message):
        Context(library, **options)


def test_without_a_driver_it_loads_and_says_so(export):
    with pytest.raises(Failure, match="needs NVIDIA's driver") as failure:
        Context(export("steps", ABSENT)[1])
    assert failure.value.status == binding.BAD_DEVICE


def test_the_drivers_compiler_is_quoted(export, forwarded, tmp_path):
    path = shutil.copytree(export("steps")[1].path.parent, tmp_path / "copy") / "model.so"
    path.write_bytes(path.read_bytes().replace(b".entry", b".ertny"))
    with pytest.raises(Failure, match=r"cuModuleLoadDataEx gave .* invalid_ptx\nno entry$"):
        Context(Library(path))


class FailsOnce:
    """As the stand-in's `failures`, for the nth call that is not one to clean up or to wait."""

    def __init__(self, n):
        self._left, self.has_failed = n, False

    def get(self, name):
        if any(word in name for word in ("Free", "Unload", "Ctx", "Error", "Synchronize")):
            return None
        self._left -= 1
        self.has_failed |= self._left == 0
        return self._left == 0

    def __getitem__(self, name):
        return "OUT_OF_MEMORY"


def test_any_failure_of_the_driver_is_an_error_and_leaks_nothing(export, forwarded):
    (program, library), inputs = export("steps"), models.inputs(ROWS, 1)
    for n in itertools.count(1):
        forwarded.failures = failures = FailsOnce(n)
        try:
            with Context(library) as context:
                models.assert_right(context.run(inputs, poisoned(program)), *inputs)
        except Failure as failure:
            assert failure.status == binding.OUT_OF_MEMORY
            assert not forwarded.allocations and not forwarded.contexts
        else:
            assert not failures.has_failed
            break


def test_symbolic_sizes(export, driver):
    with Context(export("sizes", driver)[1]) as context:
        for past, new in varying.SIZES:
            outputs = [np.empty((3, past + new, 8), np.int32), np.empty(3, np.int32)]
            inputs = varying.arguments(past, new)
            varying.check(context.run(inputs, outputs), *inputs)
