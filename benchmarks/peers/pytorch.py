"""PyTorch: its eager ops, which call cuBLAS and cuDNN, and its compiler, Inductor.

On a GPU, each set of arguments gets a CUDA graph of its own. So no host work is timed, and no
argument is copied, as it would be into the one graph that `mode="max-autotune"` records.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from ongrain.tools.arrays import Array

from ..cases import Case, Function
from . import Call, Prepared, as_tuple

_BEST_ON_CPU = {"max_autotune": True}
_BEST_ON_GPU = {
    "max_autotune": True,
    "coordinate_descent_tuning": True,
    "combo_kernels": True,
    "benchmark_combo_kernel": True,
}
_ONLY_TRITON: dict[str, object] = {
    "max_autotune_gemm_backends": "TRITON",
    "max_autotune_conv_backends": "TRITON",
    "triton.enable_persistent_tma_matmul": True,
}


class Eager:
    name = "library"

    def __init__(self) -> None:
        self._torch = torch = import_module("torch")
        self.description = f"cuBLAS and cuDNN, through torch {torch.__version__}, in CUDA graphs"
        self.on_gpu: bool = torch.cuda.is_available()

    def prepare(self, case: Case, inputs: Sequence[Array]) -> Prepared:
        self._set_precision(case.precision)
        function = self._optimize(_with_dense_results(case.in_torch()))

        def bound() -> Call:
            device = "cuda" if self.on_gpu else "cpu"
            return partial(function, *(as_tensor(array, device) for array in inputs))

        results = tuple(map(as_array, bound()()))
        return Prepared(results, lambda: self._replay(bound()) if self.on_gpu else bound())

    def _optimize(self, function: Function) -> Function:
        return function

    def _set_precision(self, precision: str) -> None:
        """By default cuDNN may use tf32, and cuBLAS may add 16-bit products in 16 bits."""
        matmul, cudnn = self._torch.backends.cuda.matmul, self._torch.backends.cudnn
        matmul.allow_tf32 = cudnn.allow_tf32 = precision == "tf32"
        matmul.allow_fp16_reduced_precision_reduction = False
        matmul.allow_bf16_reduced_precision_reduction = False
        cudnn.benchmark = True

    def _replay(self, call: Call) -> Call:
        cuda = self._torch.cuda
        with cuda.graph(graph := cuda.CUDAGraph()):
            results = call()

        def replay(addressed_by_the_graph: object = (call, results)) -> None:
            graph.replay()

        return replay


class Inductor(Eager):
    name = "Inductor"
    _options_on_gpu: Mapping[str, object] = _BEST_ON_GPU

    def __init__(self) -> None:
        super().__init__()
        self.description = f"torch {self._torch.__version__}, max-autotune"
        if self.on_gpu:
            self.description += " and combo kernels, in CUDA graphs"

    def _optimize(self, function: Function) -> Function:
        self._torch.compiler.reset()  # Or it would count every case as a recompilation of one.
        options = self._options_on_gpu if self.on_gpu else _BEST_ON_CPU
        compiled: Function = self._torch.compile(
            function, fullgraph=True, dynamic=False, options=dict(options)
        )
        return compiled


class Triton(Inductor):
    """Inductor, denied cuBLAS and cuDNN. It tunes its templates, those with TMA among them."""

    name = "Triton"
    _options_on_gpu = _BEST_ON_GPU | _ONLY_TRITON

    def __init__(self) -> None:
        super().__init__()
        self.description += ", with only Triton's products and convolutions"


def as_tensor(array: Array, device: str = "cpu") -> Any:
    """A copy. It goes as bytes, since torch does not know NumPy's bfloat16."""
    torch = import_module("torch")
    return torch.tensor(array.view("u1"), device=device).view(getattr(torch, array.dtype.name))


def as_array(tensor: Any) -> Array:
    """With floats as f32, for the same reason."""
    array: Array = (tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy()
    return array


def _with_dense_results(function: Function) -> Function:
    return lambda *tensors: tuple(result.contiguous() for result in as_tuple(function(*tensors)))
