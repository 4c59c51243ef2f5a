"""Symbolic sizes as PyTorch's SymInts, so that its fake tensors and decompositions can take them.

PyTorch answers a question about a SymInt by its hint, and notes the answer as a guard. These
SymInts are not Dynamo's, and each guard on them becomes a requirement on the program's symbols. So
none is lost, though a graph is lowered after Dynamo has closed its own.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, TypeVar

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import _config as config
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.numbers import int_oo

from ....dialects.algebra.size import (
    LARGEST,
    Size,
    Symbol,
    Variable,
    is_symbolic,
    symbols_in,
    terms_of,
)
from ....dialects.algebra.symbols import Symbols
from ....dialects.support.mlir import ir
from ....dialects.support.sizes import current_symbols, symbols_of
from .expressions import Expressions, fixes_a_size

_Result = TypeVar("_Result")
_CURRENT: ContextVar[SymInts | None] = ContextVar("symints", default=None)
_FAKES_LOG = logging.getLogger(FakeTensorMode.__module__)
"""It prints the traceback of each op that fails on a symbol, which is no news to a user."""
_DERIVED = {"//": lambda a, b: a // b, "min": torch.sym_min, "max": torch.sym_max}


@dataclass(frozen=True)
class Formula:
    """A float or a truth that follows from symbolic sizes."""

    expression: sympy.Basic
    sizes: tuple[Size, ...]
    hint: float | bool


class Redefined(BaseException):
    """A requirement has changed a symbol, so the sizes that were worked out before are stale."""


class SymInts:
    """For the symbols as they are now."""

    def __init__(self) -> None:
        self.symbols = current_symbols().free
        self.expressions = Expressions({})
        self._made: dict[Variable, torch.SymInt] = {}
        self._incidental: set[sympy.Basic] = set()

    @cached_property
    def env(self) -> ShapeEnv:
        return ShapeEnv(specialize_zero_one=False, duck_shape=False)

    def to_torch(self, number: Any) -> Any:
        if isinstance(number, Formula):
            for symbol in symbols_in(number.sizes):
                self._variable(symbol)
            if isinstance(number.hint, bool):
                return self.env.create_symboolnode(number.expression)
            return self.env.create_symfloatnode(number.expression, hint=number.hint)
        if not is_symbolic(number):
            return number
        terms = terms_of(number)
        made: Any = sum(prod(map(self._variable, factors)) * scale for factors, scale in terms)
        if isinstance(made, torch.SymInt):  # It then comes back as the same expression.
            self.expressions.named.setdefault(made.node.expr, number)
        return made

    def from_torch(self, number: Any) -> Any:
        if isinstance(number, torch.SymInt):
            return self.expressions.of(number)
        if not isinstance(number, torch.SymFloat | torch.SymBool):
            return number
        expression = number.node.expr
        if not expression.free_symbols:
            return number.node.pytype(expression)
        sizes = (self.expressions.named[each] for each in expression.free_symbols)
        return Formula(expression, tuple(sorted(sizes, key=str)), number.node.hint)

    @contextmanager
    def guarded(self, why: str) -> Iterator[None]:
        """Requires what PyTorch assumes meanwhile. If that fails, PyTorch forgets it."""
        known, self._incidental = len(self.env.guards), set()
        was_quiet, _FAKES_LOG.disabled = _FAKES_LOG.disabled, True
        try:
            with size_oblivious(any(symbol.min < 2 for symbol in self.symbols)):
                try:
                    yield
                finally:
                    guards = [guard.expr for guard in self.env.guards[known:]]
                    for fixed in filter(fixes_a_size, guards):
                        raise self.expressions.undecided(fixed)
            for guard in guards:
                if guard in self._incidental and self.expressions.is_about_small_sizes(guard):
                    self._forget()
                else:
                    self.expressions.require(guard, why)
        except Exception:
            self._forget()
            raise
        finally:
            _FAKES_LOG.disabled = was_quiet
            self.check_is_current()

    @contextmanager
    def finding_shapes(self) -> Iterator[None]:
        """Here PyTorch only finds shapes and strides, and may take sizes to be 2 or more."""
        known = len(self.env.guards)
        with enable_python_dispatcher():  # Many kernels in C++ want numbers.
            yield
        self._incidental |= {guard.expr for guard in self.env.guards[known:]}

    def check_is_current(self) -> None:
        if current_symbols().free != self.symbols:
            raise Redefined

    def _forget(self) -> None:
        vars(self).pop("env", None)
        self._made.clear()

    def _variable(self, variable: Variable) -> Any:
        if not isinstance(variable, Symbol):
            return _DERIVED[variable.kind](*map(self.to_torch, variable))
        if variable not in self._made:
            source = ConstantSource(variable.name)
            symbol = self.env.create_symbol(
                variable.hint,
                source,
                DimDynamic.DYNAMIC,
                positive=variable.min > 0 or None,
                do_not_specialize_zero_one=True,
            )
            limit = int_oo if variable.max == LARGEST else variable.max
            self.env.constrain_symbol_range(symbol, variable.min, limit)
            self.expressions.named[symbol] = variable.size
            self._made[variable] = self.env.create_symintnode(symbol, hint=variable.hint)
        return self._made[variable]


def size_oblivious(is_wanted: bool) -> AbstractContextManager[Any]:
    """PyTorch then takes the path that is right at every size, without a guard against 0 and 1."""
    return config.patch(backed_size_oblivious=True) if is_wanted else nullcontext()


def symints() -> SymInts:
    """Those of the work that `settled` runs."""
    return _CURRENT.get() or SymInts()


def to_torch(number: Any) -> Any:
    """A size as a SymInt, and a formula as a SymFloat or a SymBool. All else stays as it is."""
    return symints().to_torch(number) if is_symbolic(number) or type(number) is Formula else number


def from_torch(number: Any) -> Any:
    is_traced = isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
    return symints().from_torch(number) if is_traced else number


@contextmanager
def new_symbols() -> Iterator[Symbols]:
    """Opens an empty table. Needs an MLIR context."""
    with symbols_of(ir.Module.create()) as symbols:
        yield symbols


def settled(work: Callable[[], _Result]) -> _Result:
    """Starts the work anew whenever it redefines a symbol. Each time, the symbols are narrower."""
    while True:
        token = _CURRENT.set(SymInts())
        try:
            result = work()
            symints().check_is_current()
            return result
        except Redefined:
            pass
        finally:
            _CURRENT.reset(token)
