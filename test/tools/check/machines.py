"""Machines for the check to run on. Each function sets one up, in a process that is starting."""

import ctypes
import getpass
import os
import platform
import threading
from pathlib import Path

from ongrain.compiler.runtime import driver


def no_gpu():
    def load_bindings():
        raise ImportError("there is no libcuda")

    driver.load_bindings = load_bindings
    _device_files().mkdir(exist_ok=True)


def gpu_without_bindings():
    no_gpu()
    (_device_files() / "nvidia0").touch()


def _device_files():
    from ongrain.tools.check import machine

    machine._DEVICE_FILES = Path("dev")
    return machine._DEVICE_FILES


def gpu():
    from ...runtime.stand_in import StandIn

    api = StandIn()
    driver.load_bindings = lambda: api
    return api


def gpu_without_a_clock():
    """Timing takes hundreds of launches, which is too many for the simulator at full size."""
    from ongrain.tools.check import kernels

    gpu()
    kernels.time_launches = lambda *_: [1.0]


def driver_with_its_gpu_taken_out():
    gpu().capabilities = []
    _device_files().mkdir(exist_ok=True)


def gpu_with_a_mismatched_driver():
    gpu().failures["cuInit"] = "SYSTEM_DRIVER_MISMATCH"


def faulty_gpu():
    """It errs in a way of its own on each of four kinds of kernel."""
    api = gpu()
    load = api.cuModuleLoadDataEx

    def cuModuleLoadDataEx(image, *options):
        if b"mma.sync" in image:
            ctypes.string_at(0)
        if b"div.s32" in image:
            api.failures |= dict.fromkeys(dir(api), "LAUNCH_FAILED")  # From now on, as a GPU does.
            del api.failures["cuGetErrorString"]
        if b"div.rn.f64" in image:
            raise OSError(f"{getpass.getuser()}@{platform.node()}: {os.path.expanduser('~/a/b')}")
        return load(image.replace(b"max.NaN.f32", b"min.NaN.f32"), *options)

    api.cuModuleLoadDataEx = cuModuleLoadDataEx


def cpu_that_hangs_on_pools():
    from ongrain.tools.check import calls

    no_gpu()
    calls.ThreadPoolExecutor = lambda _: threading.Event().wait()


def gpu_that_ignores_events():
    api = gpu()
    api.cuStreamWaitEvent = lambda *_: (0,)
