"""Arrays for the commands: read from files, written to them, and compared.

NumPy's formats have no name for bf16 and the narrow types. Each is written as float32, which holds
it exactly, and read from float32 or from the nameless bytes that `np.save` gives it.
"""

import zipfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiler.storage.files import atomic_output
from .command import UsageError, check_output, tidy_termination

Array = NDArray[Any]

EXPECTED = "expected"
"""In an .npz file, the arrays whose names start so are results to compare with."""


def read_arrays(paths: Sequence[Path], names: Sequence[str]) -> tuple[list[Array], list[Array]]:
    """The inputs, from .npy files or from one .npz, and any expected results."""
    contents = [_load(path) for path in paths]
    if not any(isinstance(each, dict) for each in contents):
        return [each for each in contents if not isinstance(each, dict)], []
    if len(contents) > 1:
        raise UsageError("an .npz file must hold all the inputs: give one, or .npy files alone")
    stored = dict(contents[0])
    expected = [key for key in stored if key.startswith(EXPECTED) and key not in names]
    given = [key for key in stored if key not in expected]
    if any(name in stored for name in names):
        if missing := [name for name in names if name not in stored]:
            raise UsageError(
                f"{paths[0]} names some arguments, but not {', '.join(missing)}\n"
                f"note: it holds {', '.join(stored)}"
            )
        given = list(names)
    for key in expected:
        if stored[key].dtype.kind not in "biufcV" or stored[key].dtype.names:
            raise UsageError(
                f"{key} in {paths[0]} is of {stored[key].dtype}, which no result is\n"
                "note: save it as numbers"
            )
    return [stored[key] for key in given], [stored[key] for key in expected]


def _load(path: Path) -> Array | dict[str, Array]:
    with path.open("rb") as file:
        try:
            loaded = np.load(file)
            if isinstance(loaded, np.ndarray):
                return loaded
            arrays = dict(loaded)
            if all(isinstance(array, np.ndarray) for array in arrays.values()):
                return arrays
        except MemoryError:
            raise
        except Exception:  # A damaged file fails in NumPy, zipfile, zlib or Python's tokenizer.
            pass
    raise UsageError(
        f"{path} is not an .npy or .npz file of numbers, or is damaged\n"
        "note: write it with numpy.save or numpy.savez"
    )


def restore_dtype(array: Array, dtype: np.dtype[Any]) -> Array:
    """The array as `dtype`, if that is nameless and the array is how a file holds it.

    Floats are rounded. An array that a cast would wrap, cut or overflow is left as it is.
    """
    if is_nameless(dtype) and array.dtype == np.dtype(f"V{dtype.itemsize}"):
        return array.view(dtype)
    if not is_nameless(dtype) or array.dtype.name != "float32":
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    back = cast.astype(np.float32)
    fits = back == array if is_exact(dtype) else np.isfinite(back) == np.isfinite(array)
    return cast if fits.all() else array


def is_nameless(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


def check_output_paths(paths: Sequence[Path], results: int, inputs: Sequence[Path]) -> None:
    suffixes = [path.suffix for path in paths]
    if suffixes not in ([], [".npz"], [".npy"] * results):
        each = f"an .npy file for each of {results} results" if results != 1 else "one .npy file"
        raise UsageError(f"-o takes one .npz file, or {each}; not {', '.join(map(str, paths))}")
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("-o names one file twice")
    for path in paths:
        check_output(path, inputs)


def write_arrays(paths: Sequence[Path], arrays: Mapping[str, Array]) -> None:
    """To one .npz file, or to an .npy file each. No file appears until all are complete."""
    plain = {name: a.astype("f4") if is_nameless(a.dtype) else a for name, a in arrays.items()}
    with tidy_termination(), ExitStack() as stack:
        files = [stack.enter_context(atomic_output(path)) for path in paths]
        if paths[0].suffix == ".npy":
            for file, array in zip(files, plain.values(), strict=True):
                np.save(file, array)
                file.flush()  # Closing it must not fail after another has appeared.
            return
        # np.savez would take a result named "file" for its own parameter.
        archive = stack.enter_context(zipfile.ZipFile(files[0], "w"))
        for name, array in plain.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def is_exact(dtype: np.dtype[Any]) -> bool:
    return dtype.name.startswith(("bool", "int", "uint"))


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference, over the largest finite magnitude expected.

    It is infinite if shapes, integers, NaNs or infinities differ.
    """
    if actual.shape != expected.shape or expected.dtype.type is np.void:
        return np.inf
    if is_exact(actual.dtype):
        return 0.0 if np.array_equal(actual, expected) else np.inf
    wide = np.complex128 if "c" in (actual.dtype.kind, expected.dtype.kind) else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    worst = float(np.abs(actual[finite] - expected[finite]).max(initial=0))
    scale = float(np.abs(expected[finite]).max(initial=0))
    return worst / scale if scale else np.inf if worst else 0.0
