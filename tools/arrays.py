"""Arrays for the commands: read from files, written to them, made up and compared.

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

from ..compiler.executable import TensorSpec
from ..compiler.storage.files import atomic_output
from .command import UsageError, check_folder_of, tidy_termination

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
    """The array as `dtype`, if that is nameless and the array is how a file holds it."""
    if _is_nameless(dtype) and array.dtype == np.dtype(f"V{dtype.itemsize}"):
        return array.view(dtype)
    return array.astype(dtype) if _is_nameless(dtype) and array.dtype.name == "float32" else array


def _is_nameless(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


def check_output_paths(paths: Sequence[Path], results: int) -> None:
    suffixes = [path.suffix for path in paths]
    if suffixes not in ([], [".npz"], [".npy"] * results):
        raise UsageError(f"-o takes one .npz file, or an .npy file for each of {results} results")
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("-o names one file twice")
    for path in paths:
        check_folder_of(path)


def write_arrays(paths: Sequence[Path], arrays: Mapping[str, Array]) -> None:
    """To one .npz file, or to an .npy file each. No file appears until all are complete."""
    plain = {name: a.astype("f4") if _is_nameless(a.dtype) else a for name, a in arrays.items()}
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


def sample_inputs(specs: Sequence[TensorSpec]) -> list[Array]:
    """The same on every run: floats from -1 to 1, and integers from 0 to 255 at most."""
    random = np.random.default_rng(0)

    def sample(spec: TensorSpec) -> Array:
        if is_exact(spec.dtype):
            most = {"bool": 1, "int8": 127}.get(spec.dtype.name, 255)
            values: Array = random.integers(most, size=spec.shape, dtype=np.uint8, endpoint=True)
        else:
            values = random.random(spec.shape, np.float32) * 2 - 1
        return np.asarray(values, spec.dtype)

    return [sample(spec) for spec in specs]


def is_exact(dtype: np.dtype[Any]) -> bool:
    return dtype.name.startswith(("bool", "int", "uint"))


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference, over the largest finite magnitude expected.

    It is infinite if shapes, integers, NaNs or infinities differ.
    """
    if actual.shape != expected.shape:
        return np.inf
    if is_exact(actual.dtype):
        return 0.0 if np.array_equal(actual, expected) else np.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    worst = float(np.abs(actual[finite] - expected[finite]).max(initial=0))
    scale = float(np.abs(expected[finite]).max(initial=0))
    return worst / scale if scale else np.inf if worst else 0.0
