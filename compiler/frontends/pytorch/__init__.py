"""PyTorch: a back end for torch.compile, and modules and exported programs for compile().

Both start from a functional graph of ATen ops. `shaped` works out its shapes, `aten` lowers each
distinct call once, and `functions` calls them in order. Under torch.compile, `partition`
first sets aside what must run in eager mode, and `plan` joins the two kinds of work again.

Sizes are the compiler's own throughout. They come from PyTorch's in `varying` and `exported_sizes`,
and `symbolic` lends them back to it, for one op at a time.
"""

from ..model import import_framework

import_framework("torch", "torch")

from .dynamo import backend  # noqa: E402
from .exported import open_model  # noqa: E402
from .records import Compilation, Fallback, clear_history, history  # noqa: E402

__all__ = ["Compilation", "Fallback", "backend", "clear_history", "history", "open_model"]
