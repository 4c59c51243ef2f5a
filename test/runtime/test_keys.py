"""A model whose weights are on a GPU has a name in the cache."""

import numpy as np

from ongrain.compiler.runtime.device_array import DeviceArray
from ongrain.compiler.storage.keys import key_of


def test_weights_on_a_gpu_are_keyed_by_their_values(device):
    weights = np.arange(15, dtype="f4").reshape(3, 5)
    first, same, other = (
        key_of(DeviceArray.from_numpy(each)) for each in (weights, weights.copy(), weights + 1)
    )
    assert first is not None and first == same != other
