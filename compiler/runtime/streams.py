"""Takes arrays from the streams that their owners work on, and gives them back."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from .driver import open_device
from .view import View


@contextmanager
def borrowing(views: Sequence[View], stream: int) -> Iterator[None]:
    """Work queued on `stream` inside comes after the owners' earlier work, and before their later.

    DLPack orders a producer's work before ours, but has no way to order ours before what the
    producer does next, which may be to reuse the memory or to read it. So unless the producer tells
    its stream in another way, the host waits for ours.
    """
    owners = {(view.gpu, view.stream): None for view in views if view.gpu is not None}
    with ExitStack() as afterwards:
        for gpu, theirs in owners:
            if theirs == stream:
                continue
            device = afterwards.enter_context(open_device(gpu))
            if theirs is None:
                afterwards.callback(device.synchronize, stream)
            else:
                device.order(theirs, stream)
                afterwards.callback(device.order, stream, theirs)
        yield
