"""The first steps: what is installed, and which device there is."""

import os
import platform
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from ... import __version__
from ...compiler.options.examples import choose_target
from ...compiler.runtime.driver import DriverError, open_device, open_driver
from ...compiler.runtime.pool import available_threads
from ...dialects.targets.processors import host_processor
from ...errors import RunError
from .step import OK, Failure, Note, Setting, Verdict

_PACKAGES = (
    *("torch-mlir", "llvmlite", "numpy", "ml-dtypes"),
    *("cuda-bindings", "cuda-pathfinder", "nvidia-nvvm", "torch", "jax", "jaxlib"),
)
_ATTRIBUTES = (
    "MULTIPROCESSOR_COUNT",
    "MAX_THREADS_PER_MULTIPROCESSOR",
    "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "L2_CACHE_SIZE",
    "CLOCK_RATE",
    "MEMORY_CLOCK_RATE",
    "GLOBAL_MEMORY_BUS_WIDTH",
    "ECC_ENABLED",
    "MEMORY_POOLS_SUPPORTED",
)
_NO_DEVICE, _STUB = "CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_STUB_LIBRARY"
_DEVICE_FILES = Path("/dev")


def versions(setting: Setting, note: Note) -> Verdict:
    system = f"{platform.system()} {platform.machine()} {'-'.join(platform.libc_ver())}"
    found = {"ongrain": __version__, "python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    note(versions=found, system=system)
    shown = (name for name in ("ongrain", "python", "torch", "jax") if name in found)
    return Verdict(OK, ", ".join(f"{name} {found[name]}" for name in shown))


def device(setting: Setting, note: Note) -> Verdict:
    """It notes the target for the other steps, before anything that may fail."""
    absence = _why_no_gpu(note) if setting.target == "auto" else None
    note(target=(name := "cpu" if absence else setting.target.replace("auto", "cuda")))
    cpu, threads = host_processor(), available_threads()
    note(cpu=asdict(cpu) | {"features": sorted(cpu.enabled), "threads": threads})
    summary = _describe_gpu(note) if name.startswith("cuda") else f"{cpu.name}, {threads} threads"
    target = choose_target(name, ())
    note(target=target.name, cost_model=asdict(target))
    return Verdict(OK, f"{summary}; no GPU: {absence}" if absence else summary)


def _why_no_gpu(note: Note) -> str | None:
    """None if there is one, be it usable or not."""
    note(target="cuda")  # Only a GPU's driver can crash or hang here.
    try:
        open_driver()
    except RunError as failure:
        status = failure.__cause__.status if isinstance(failure.__cause__, DriverError) else None
        if status == _NO_DEVICE and "CUDA_VISIBLE_DEVICES" in os.environ:
            return "CUDA_VISIBLE_DEVICES shows none"
        # A driver that is missing or sees nothing is at fault if a GPU's device file is there.
        if status in (None, _STUB, _NO_DEVICE) and not any(_DEVICE_FILES.glob("nvidia[0-9]*")):
            return "the driver sees none" if status == _NO_DEVICE else "there is no driver"
        raise Failure(
            f"there is a GPU or its driver, and it does not work: {failure}\n"
            "note: see what nvidia-smi says; --target cpu checks the CPU instead"
        ) from failure
    return None


def _describe_gpu(note: Note) -> str:
    driver = open_driver()
    gpu = {"driver": driver.version(), "architecture": driver.architecture(0)}
    note(gpu=gpu)
    attributes = {name.lower(): driver.attribute(0, name) for name in _ATTRIBUTES}
    note(gpu=gpu | attributes)
    name = open_device().name
    note(gpu={"name": name, **gpu, **attributes})
    return f"{name}, {gpu['architecture']}, a driver for CUDA {gpu['driver']}"
