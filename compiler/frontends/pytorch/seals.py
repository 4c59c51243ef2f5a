"""Whether anything may have written to a tensor's memory, in a time that its size does not affect.

A tensor's version counter misses fused optimizers, batch norm's statistics, `.data`, NumPy and
inference mode. But all of those ask the storage for a pointer to write through, and PyTorch must
notice that of a storage which is marked copy-on-write. So we mark it and keep no copy: the first
such request takes the mark off, and leaves the data where it is. A few readers take it off as well,
so a broken seal only says that the values are worth comparing.

Memory that others can write without asking is not sealed: NumPy's, another process's, or what has
been lent out. Only an address that PyTorch handed out earlier, and has no record of, is not seen.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import torch

from ....isolation import fork_safe_lock, interruption_in

address_of = torch._C._data_address
"""Of a tensor's storage. Unlike `data_ptr`, it does not count as a request to write."""

_is_marked = torch._C._is_cow_tensor
_SEAL = "_ongrain_seal"
_SEALING = fork_safe_lock()


@dataclass(frozen=True, eq=False)
class Seal:
    """It lies on a storage, for all graphs that read it. Once broken, it is replaced."""

    holders: int
    """How many tensors shared the storage."""


def intact_seals(tensors: Sequence[torch.Tensor]) -> list[Seal | None]:
    storages = map(torch.Tensor.untyped_storage, tensors)
    seals = list(map(getattr, storages, repeat(_SEAL), repeat(None)))
    if all(map(_is_marked, tensors)):
        return seals
    return [seal if _is_marked(each) else None for each, seal in zip(tensors, seals, strict=True)]


def seal(tensor: torch.Tensor) -> Seal | None:
    """The one that it has, or a new one. None if its memory can be written unseen."""
    with _SEALING, torch._C._DisableTorchDispatch():  # A mode may hold on to what it sees.
        if intact := intact_seals([tensor])[0]:
            return intact
        if _is_lent(tensor) or not (_mark(tensor) or (_move_off_file(tensor) and _mark(tensor))):
            return None
        setattr(tensor.untyped_storage(), _SEAL, fresh := Seal(_holders(tensor)))
        return fresh


def for_reading(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory in a storage of its own, whose address can be taken with the seal intact."""
    storage = tensor.untyped_storage()
    twin = torch._C._construct_storage_from_data_pointer(
        address_of(tensor), tensor.device, storage.nbytes()
    )
    twin.owner = storage
    with torch._C._DisableTorchDispatch():
        result = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        return result.set_(twin, tensor.storage_offset(), tensor.shape, tensor.stride())


def _holders(tensor: torch.Tensor) -> int:
    """An array of NumPy or DLPack holds a tensor of its own. The storage's object is no tensor."""
    storage = tensor.untyped_storage()
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1


def _is_lent(tensor: torch.Tensor) -> bool:
    """`numpy()` fixes the storage's size. DLPack only shows by a new holder who broke the seal."""
    storage, holders = tensor.untyped_storage(), _holders(tensor)
    broken = getattr(storage, _SEAL, None)
    return (holders > 1 and not storage.resizable()) or bool(broken and holders > broken.holders)


def _mark(tensor: torch.Tensor) -> bool:
    try:
        with torch.no_grad():
            torch._lazy_clone(tensor)
    except RuntimeError as failure:  # The memory is not from PyTorch's allocator.
        if interruption_in(failure) is failure:
            raise
    return bool(_is_marked(tensor))


def _move_off_file(tensor: torch.Tensor) -> bool:
    """Checkpoints load as private mappings, which cannot be marked. A write would copy them too."""
    if not tensor.is_cpu or _holders(tensor) > 1 or not _is_private_mapping(address_of(tensor)):
        return False
    with torch.inference_mode(tensor.is_inference()):
        own = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
        size = own.untyped_storage().nbytes() // own.itemsize
        own.as_strided([size], [1]).copy_(tensor.detach().as_strided([size], [1]))
        tensor.data = own
    return True


def _is_private_mapping(address: int) -> bool:
    with suppress(FileNotFoundError):  # Only Linux tells.
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, permissions, _, _, inode = line.split()[:5]
            start, end = (int(bound, 16) for bound in span.split(b"-"))
            if start <= address < end:
                return permissions.endswith(b"p") and inode != b"0"
    return False
