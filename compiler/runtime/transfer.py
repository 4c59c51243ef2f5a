"""Copies between views of one shape, whatever their strides and devices."""

import ctypes
from dataclasses import replace
from math import prod

import numpy as np

from ...errors import RunError
from ..executable import TensorSpec
from .driver import Device, open_device
from .reclaim import reclaimer_of
from .strided_copy import strided_copy
from .view import View, host_bytes, host_empty, row_major_strides, steps_of

_BRIEF_UPLOAD_BYTES = 1 << 16
"""Up to this size, another copy on the host is cheaper than a wait for the stream."""


def copy(destination: View, source: View, stream: int) -> None:
    """The two share no memory. What is on the host has been read or written on return."""
    gpu = source.gpu if destination.gpu is None else destination.gpu
    if 0 in source.shape:
        return
    if gpu is None:
        np.copyto(destination.as_numpy(), source.as_numpy())
        return
    with open_device(gpu) as device:
        if source.gpu is None:
            _upload(device, destination, source, stream)
        elif _is_one_run(destination, source):
            low, high = destination.bounds
            move = device.download if destination.gpu is None else device.copy
            move(low, source.bounds[0], high - low, stream)
        elif destination.gpu is None:
            copy(destination, on_host(source, stream), stream)
        else:
            strided_copy(device, destination, source, stream)


def on_host(view: View, stream: int) -> View:
    """The view itself, or a copy of it from a GPU."""
    if view.gpu is None:
        return view
    host = _host_twin(view)
    low, high = view.bounds
    if high > low:
        with open_device(view.gpu) as device:
            device.download(host.bounds[0], low, high - low, stream)
    return host


def folded(argument: View, spec: TensorSpec, stream: int) -> View:
    """The argument, in a form that can be copied to the compiled strides with nothing lost.

    Where those strides keep several elements in one place, as a broadcast's do, the argument's
    must be equal there.
    """
    steps = steps_of(spec.strides, spec.dtype)
    if argument.has_steps(steps) or not replace(argument, steps=steps).may_repeat:
        return argument
    given, result = on_host(argument, stream).as_numpy(), host_empty(spec)
    np.copyto(result.array, given)
    bits = f"V{spec.dtype.itemsize}"
    if not np.array_equal(result.array.view(bits), np.asarray(given, spec.dtype).view(bits)):
        raise RunError(
            f"argument {spec.name!r}: the program was compiled for strides {spec.strides}, which "
            "keep several elements in one place, and this array's differ; "
            "compile it for this array's layout"
        )
    return result


def _upload(device: Device, destination: View, source: View, stream: int) -> None:
    if not _is_solid(destination):
        # What lies in the gaps is not ours to overwrite.
        steps = steps_of(row_major_strides(source.shape), source.dtype)
        pointer = device.allocate(prod(source.shape) * source.dtype.itemsize, stream)
        try:
            dense = replace(destination, pointer=pointer, steps=steps)
            _upload(device, dense, source, stream)
            strided_copy(device, destination, dense, stream)
        finally:
            device.free(pointer, stream)
        return
    if not _is_one_run(destination, source):
        source, original = _host_twin(destination), source
        copy(source, original, stream)
    low, high = destination.bounds
    if high - low > _BRIEF_UPLOAD_BYTES:
        device.upload(low, source.bounds[0], high - low, stream)
        return
    snapshot = host_bytes(high - low)
    ctypes.memmove(snapshot.ctypes.data, source.bounds[0], snapshot.size)
    device.start_upload(low, snapshot.ctypes.data, snapshot.size, stream)
    reclaimer_of(device).keep_until_done(snapshot, stream)


def _is_solid(view: View) -> bool:
    """Whether its whole range may be written. Only our own temporaries may repeat elements."""
    return view.is_dense or view.may_repeat


def _is_one_run(destination: View, source: View) -> bool:
    is_alike = destination.dtype == source.dtype and destination.has_steps(source.steps)
    return is_alike and _is_solid(destination)


def _host_twin(view: View) -> View:
    """New host memory with the same geometry."""
    low, high = view.bounds
    memory = host_bytes(high - low)
    pointer = memory.ctypes.data + view.pointer - low
    return View(None, pointer, view.shape, view.dtype, view.steps, loan=memory)
