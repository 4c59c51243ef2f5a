"""One compile, from a model to a program: out of the cache, or through the pipeline and into it."""

import ctypes
import gc
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ..dialects.context import mlir_context
from ..dialects.support.attributes import to_attribute
from ..dialects.support.entry import CANDIDATE_RANK
from ..dialects.support.mlir import ir
from ..dialects.targets import Target
from ..dialects.targets.processors import host_processor
from ..errors import CompileError, Error, InternalError
from ..isolation import isolated
from .frontends.model import Imported, Model, Signature
from .frontends.registry import open_model
from .options import Options, adopt_model, declared_signature
from .options.dynamic_shapes import described
from .options.examples import Example, choose_target, read_example
from .program import Program
from .progress import Progress
from .reproducer import internal_error
from .runtime.custom_calls import is_registered
from .runtime.driver import open_device, visible_architecture
from .runtime.float_mode import default_float_mode
from .runtime.pool import available_threads
from .storage.archive import Saved
from .storage.cache import Cache
from .storage.keys import key_of
from .tuning import tune

_MANY_WEIGHT_BYTES = 32 << 20
_MANY_CONTEXTS = 16
_NO_FAULT_OF_OURS = (Error, MemoryError, Warning)


def compile_source(
    source: Any, options: Options, cache: Cache | None, progress: Progress
) -> Program:
    try:
        if not isinstance(source, Model):
            source = open_model(
                source, options.example_inputs, options.constants, options.dynamic_shapes
            )
        if source.examples is not None:
            options = replace(options, example_inputs=source.examples)
        return isolated(_compile_model, source, options, cache, progress)
    except MemoryError:
        hint = "free some, or compile the graph in parts"
        raise CompileError("the host is out of memory", hint=hint) from None


def _compile_model(
    model: Model, options: Options, cache: Cache | None, progress: Progress
) -> Program:
    imported = None
    if (identity := model.identity) is None:
        identity = imported = _lower(model)
    key = _key(identity, options) if cache else None
    if cache and key and (saved := cache.find(key)) and _can_be_called(saved):
        return Program(saved.executable, saved.report, options.threads)
    build = partial(_build, imported or _lower(model), options, cache, progress)
    saved = tune(build, options.threads, progress) if options.tune else build(0)
    _release_memory(sum(constant.size for constant in saved.executable.constants))
    if cache and key:
        progress.step("writing to the cache")
        cache.keep(key, saved)
    return Program(saved.executable, saved.report, options.threads)


def signature_of(model: Model) -> Signature:
    if model.signature:
        return model.signature() if callable(model.signature) else model.signature
    imported = model.lower()
    with mlir_context(), imported.source.diagnostics():
        module = imported.source.parse()  # Its ops die with it.
        return declared_signature(adopt_model(module, imported))


@default_float_mode()
def _lower(model: Model) -> Imported:
    try:
        return model.lower()
    except _NO_FAULT_OF_OURS:
        raise
    except Exception as failure:
        raise InternalError(failure) from failure


@default_float_mode()
def _build(
    imported: Imported, options: Options, cache: Cache | None, progress: Progress, rank: int
) -> Saved:
    from .assemble import build  # The passes take longer to import than the cache to answer.

    try:
        with mlir_context(), imported.source.diagnostics():
            module = imported.source.parse()
            options.apply(module, imported)
            module.operation.attributes[CANDIDATE_RANK] = to_attribute(rank)
            return Saved(*build(module, progress, cache))
    except _NO_FAULT_OF_OURS:
        raise
    except Exception as failure:
        raise internal_error(failure, imported, options) from failure


def _release_memory(weight_bytes: int) -> None:
    """Cycles hold a module's context, with each form that its weights took; glibc, what they free.

    Python's collector would get to them late, since it counts objects and not their megabytes.
    """
    if weight_bytes <= _MANY_WEIGHT_BYTES and ir.Context._get_live_count() <= _MANY_CONTEXTS:
        return
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _key(identity: object, options: Options) -> str | None:
    """None if an option is wrong: the compile then says how. No example's values are read."""
    given = options.example_inputs
    try:
        if isinstance(given, Mapping):
            examples = {key: _described(item) for key, item in given.items()}
        else:
            items = given if isinstance(given, list | tuple) else [given]
            examples = dict(enumerate(map(_described, items)))
        target = choose_target(options.target, filter(None, examples.values()))
        dims = described(options.dynamic_shapes)
    except CompileError:
        return None
    inputs = type(given).__name__, examples
    options_as_data = replace(options, example_inputs=inputs, dynamic_shapes=dims, threads=None)
    device = _timed_device(target, options.threads) if options.tune else None
    return key_of(identity, target, None if target.is_gpu else target.cpu, device, options_as_data)


def _timed_device(target: Target, threads: int | None) -> object:
    """Code is the same for any device of a target, unless it was chosen by timing."""
    if not target.is_gpu:
        return host_processor(), threads or available_threads()
    return visible_architecture() and open_device(0).name


def _described(given: Any) -> Example | None:
    return None if given is None else read_example(given, "an example")


def _can_be_called(saved: Saved) -> bool:
    """A custom call that is not registered is a compile's error, with or without a cache."""
    return all(is_registered(call.name) for call in saved.executable.calls)
