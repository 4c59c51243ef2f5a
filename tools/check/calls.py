"""Steps that check how programs are called: failed checks, graphs, sizes, streams, threads."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ...compiler.api import compile
from ...compiler.dims import Dim
from ...compiler.runtime import dlpack
from ...compiler.runtime.device_array import DeviceArray
from ...compiler.runtime.driver import DEFAULT_STREAM, open_device
from ...errors import RunError
from .case import Case
from .cases.control import ASSERTION, chain, checked_update
from .cases.products import product
from .comparison import compare
from .running import compiled, placed, results_of
from .step import OK, Failure, Note, Setting, Skipped, Verdict

_CALLS = 6
_DELAY_BYTES, _DELAY_FILLS = 1 << 16, 4


def failed_check(setting: Setting, note: Note) -> Verdict:
    outside, inside = (checked_update(at, setting.scale) for at in (9, 2))
    program, inputs = compiled(outside, setting, note), placed(outside.inputs.values(), setting)
    try:
        program(*inputs)
    except RunError as error:
        if ASSERTION not in str(error):
            raise
    else:
        raise Failure("an index out of range raised no error")
    _expect(outside, inputs[0], note)
    _expect(inside, program(*placed(inside.inputs.values(), setting)), note)
    return Verdict(OK, "raises, writes nothing, and the next call works")


def graph(setting: Setting, note: Note) -> Verdict:
    """Each call has other pointers, and changes the graph while earlier ones are still queued."""
    cases = [chain(shift, setting.scale) for shift in range(_CALLS)]
    program = compiled(cases[0], setting, note)
    inputs = [placed(case.inputs.values(), setting) for case in cases]
    for case, result in zip(cases, [program(*each) for each in inputs], strict=True):
        _expect(case, result, note)
    return Verdict(OK, f"{_CALLS} calls of {len(program.kernels)} kernels, with no wait between")


def sizes(setting: Setting, note: Note) -> Verdict:
    """Tensor maps and grids change with each call, while earlier ones are still queued."""
    shapes = (72, 88, 136), (1, 8, 8), (200, 264, 72), (72, 88, 136)
    cases = [product("f16", "mk,kn->mn", dict(zip("mnk", x, strict=True)), 1) for x in shapes]
    source = re.sub(r"\d+x\d+x", "?x?x", cases[0].source)
    m, n, k = Dim("m", hint=4096), 8 * Dim("n", hint=512), 8 * Dim("k", hint=64)
    note(source=source.splitlines())
    program = compile(
        source, setting.target, dynamic_shapes={"a": [m, k], "b": [k, n]}, cache=False
    )
    inputs = [placed(case.inputs.values(), setting) for case in cases]
    for case, result in zip(cases, [program(*each) for each in inputs], strict=True):
        _expect(case, result, note)
    return Verdict(OK, f"one product at {len(cases)} sizes, with no wait between")


def threads(setting: Setting, note: Note) -> Verdict:
    cases = [chain(shift, setting.scale) for shift in range(_CALLS)]
    program = compiled(cases[0], setting, note)
    with ThreadPoolExecutor(_CALLS) as pool:
        results = pool.map(lambda case: program(*case.inputs.values()), cases)
    for case, result in zip(cases, results, strict=True):
        _expect(case, result, note)
    return Verdict(OK, f"{_CALLS} at once, with arrays of the host")


def streams(setting: Setting, note: Note) -> Verdict:
    """Another library, on a stream of its own, makes the argument and then takes the result.

    Each side is kept busy first, so that the other would overtake it if nothing held it back.
    """
    if not setting.is_gpu:
        raise Skipped("a CPU has no streams")
    case = chain(1, setting.scale)
    program, x = compiled(case, setting, note), case.inputs["x"]
    source, argument = placed([x, np.zeros_like(x)], setting)
    ballast = DeviceArray.from_numpy(np.zeros(_DELAY_BYTES * setting.scale**2, np.uint8))
    program(argument).numpy()  # Loading a program waits for the device.

    def keep_busy(stream: int) -> None:
        for byte in range(_DELAY_FILLS * setting.scale):
            device.fill(ballast.pointer, byte % 256, ballast.shape[0], stream)

    with open_device() as device:
        stream, seen = device.create_stream(), np.empty_like(x)
        keep_busy(stream)
        device.copy(argument.pointer, source.pointer, x.nbytes, stream)
        _expect(case, program(_Pending(argument, stream)), note)
        device.synchronize_all()
        case = chain(2, setting.scale)
        [argument] = placed(case.inputs.values(), setting)
        keep_busy(DEFAULT_STREAM)
        loan = dlpack.borrow(program(argument), stream)
        device.download(seen.ctypes.data, loan.pointer, seen.nbytes, stream)
    _expect(case, seen, note)
    return Verdict(OK, "in order with a producer's, and with a consumer's")


class _Pending:
    """A DLPack producer's array, which its stream has yet to write."""

    def __init__(self, array: DeviceArray, stream: int) -> None:
        self._array, self._stream = array, stream
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream: int, **options: Any) -> object:
        with open_device() as device:
            device.order(self._stream, stream)
        return self._array.__dlpack__(stream=stream, **options)


def _expect(case: Case, returned: Any, note: Note) -> None:
    compare(results_of(case, returned), case.expected, note)
