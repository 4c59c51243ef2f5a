"""Passing values between the threads of a block. Conversions and reductions share its barriers."""

from .all_reduce import Combine, all_reduce
from .block import SHARED_SYMBOL, Block
from .convert import convert
from .memory import Registers

__all__ = ["SHARED_SYMBOL", "Combine", "Exchange", "Registers"]


class Exchange(Block):
    convert = convert
    all_reduce = all_reduce
