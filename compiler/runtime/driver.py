"""Every call to the CUDA driver, with every status checked.

Nothing above this layer sees cuda-bindings. Addresses and streams are integers; other handles
are opaque. A `Device`'s methods need its context, so they are called inside `with device:`.

Someone may be capturing a stream into a graph at any time, on any thread. By default the driver
then ends that capture if anyone allocates, frees, loads or waits, so those calls are made in its
relaxed mode. A wait for the very stream that is being captured is refused before it does harm.
"""

import ctypes
import importlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ...dialects.algebra.boxes import TENSOR_MAP_BYTES, TensorView
from ...errors import RunError
from ...isolation import fork_safe_lock

DEFAULT_STREAM = 1
"""The legacy default stream, by the number that the driver and both array protocols give it."""
STATIC_SHARED_BYTES = 48 * 1024
"""A kernel that needs more must ask for it."""
POOL_RESERVE_BYTES = 1 << 30
"""What the pool of results and temporaries holds on to, lest each call after a wait map pages anew.

The driver counts memory in use against it, so what lasts as long as a program has another pool.
"""
OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"
_JIT_LOG_BYTES = 4096

Handle = Any
Extents = tuple[int, int, int]


class NoDeviceError(RunError):
    """There is no usable driver, or it sees no GPU."""


class DriverError(RunError):
    status = ""
    """The name of what a driver function returned."""


def capture_error(reason: str, hint: str = "make this call outside the capture") -> RunError:
    return RunError(f"the stream is being captured into a CUDA graph, and {reason}; {hint}")


def load_bindings() -> Any:
    return importlib.import_module("cuda.bindings.driver")


class Driver:
    def __init__(self) -> None:
        try:
            self.api = load_bindings()
            self.call(self.api.cuInit, 0)
        except (ImportError, OSError, RunError) as error:
            raise NoDeviceError(str(error)) from error
        self._devices: dict[int, Device] = {}
        self._lock = fork_safe_lock()

    def call(
        self, function: Callable[..., tuple[Any, ...]], *arguments: Any, result: int = -1
    ) -> Any:
        """The function's result, if it has one. Its status is number 0."""
        try:
            answer = function(*arguments)
        except RuntimeError as error:  # The bindings found no such function in the driver.
            problem = "the NVIDIA driver is absent, or older than the cuda-bindings package"
            raise RunError(f"{str(error).rstrip('.')}; {problem}") from None
        if answer[0]:
            raise self.failure(function.__name__, answer[0])
        return answer[result]

    def failure(self, function: str, status: Any) -> DriverError:
        if status.name == OUT_OF_MEMORY:
            failure = DriverError(f"the GPU is out of memory ({function} gave {status.name})")
        else:
            unknown, text = self.api.cuGetErrorString(status)
            meaning = "" if unknown else f": {text.decode()}"
            failure = DriverError(f"{function} gave {status.name}{meaning}")
        failure.status = status.name
        return failure

    def attribute(self, ordinal: int, name: str) -> int:
        api = self.api
        kind = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.call(api.cuDeviceGetAttribute, kind, self.call(api.cuDeviceGet, ordinal)))

    def version(self) -> str:
        """The newest CUDA that the driver supports, such as "13.0"."""
        major, minor = divmod(self.call(self.api.cuDriverGetVersion) // 10, 100)
        return f"{major}.{minor}"

    def architecture(self, ordinal: int) -> str:
        parts = (self.attribute(ordinal, f"COMPUTE_CAPABILITY_{p}") for p in ("MAJOR", "MINOR"))
        return "sm_" + "".join(map(str, parts))

    def device(self, ordinal: int) -> "Device":
        with self._lock:
            if ordinal not in self._devices:
                self._devices[ordinal] = Device(self, ordinal)
            return self._devices[ordinal]


@cache
def open_driver() -> Driver:
    return Driver()


def open_device(ordinal: int = 0) -> "Device":
    return open_driver().device(ordinal)


def visible_architecture() -> str | None:
    """The first GPU's, such as "sm_90"; None without a driver or a GPU. It makes no context."""
    try:
        return open_driver().architecture(0)
    except RunError:
        return None


class Device:
    """A GPU and its primary context, which frameworks share, held for the life of the process."""

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self._api = api = driver.api
        self._call = call = driver.call
        self._failure = driver.failure
        """For the functions that every call uses, which cannot afford to go through `_call`."""
        self._relaxed_mode = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self.ordinal = ordinal
        self.architecture = driver.architecture(ordinal)
        handle = call(api.cuDeviceGet, ordinal)
        self.name: str = call(api.cuDeviceGetName, 256, handle).partition(b"\0")[0].decode()
        self._context = call(api.cuDevicePrimaryCtxRetain, handle)
        self.processors = driver.attribute(ordinal, "MULTIPROCESSOR_COUNT")
        self._most_shared_bytes = driver.attribute(ordinal, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        with self:
            self.has_pools = bool(driver.attribute(ordinal, "MEMORY_POOLS_SUPPORTED"))
            if self.has_pools:
                self._lasting_pool = self._create_pool(reserve=0)
                self._passing_pool = self._create_pool(POOL_RESERVE_BYTES)

    def __enter__(self) -> "Device":
        if status := self._api.cuCtxPushCurrent(self._context)[0]:
            raise self._failure("cuCtxPushCurrent", status)
        return self

    def __exit__(self, *exception: object) -> None:
        if status := self._api.cuCtxPopCurrent()[0]:
            raise self._failure("cuCtxPopCurrent", status)

    def _relaxed(self, function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
        """As `Driver.call`, for a function that would otherwise end a capture."""
        exchange = self._api.cuThreadExchangeStreamCaptureMode
        usual = self._call(exchange, self._relaxed_mode)
        try:
            return self._call(function, *arguments)
        finally:
            self._call(exchange, usual)

    # Memory

    def _create_pool(self, reserve: int) -> Handle:
        """One of our own, so that its reserve changes nothing for others in the process."""
        api = self._api
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        pool = self._relaxed(api.cuMemPoolCreate, properties)
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        self._relaxed(api.cuMemPoolSetAttribute, pool, threshold, api.cuuint64_t(reserve))
        return pool

    def allocate(self, size: int, stream: int, lasting: bool = False) -> int:
        if not self.has_pools:
            return int(self._relaxed(self._api.cuMemAlloc, size))
        pool = self._lasting_pool if lasting else self._passing_pool
        return int(self._relaxed(self._api.cuMemAllocFromPoolAsync, size, pool, stream))

    def free(self, pointer: int, stream: int) -> None:
        """Without pools, it waits."""
        if not self.has_pools:
            self.synchronize(stream)  # cuMemFree may wait for it, but need not.
            self._relaxed(self._api.cuMemFree, pointer)
        else:
            self._relaxed(self._api.cuMemFreeAsync, pointer, stream)

    def start_upload(self, destination: int, source: int, size: int, stream: int) -> None:
        """The source may be read at any time until the stream has come this far."""
        self._refuse_capture("an array is on the host", stream)
        self._relaxed(self._api.cuMemcpyHtoDAsync, destination, source, size, stream)

    def upload(self, destination: int, source: int, size: int, stream: int) -> None:
        self.start_upload(destination, source, size, stream)
        self.synchronize(stream)

    def download(self, destination: int, source: int, size: int, stream: int) -> None:
        self._refuse_capture("the host would have to read from it", stream)
        self._relaxed(self._api.cuMemcpyDtoHAsync, destination, source, size, stream)
        self.synchronize(stream)

    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        self._call(self._api.cuMemcpyDtoDAsync, destination, source, size, stream)

    def fill(self, destination: int, byte: int, size: int, stream: int) -> None:
        self._call(self._api.cuMemsetD8Async, destination, byte, size, stream)

    # Streams and events

    def create_stream(self) -> int:
        """One that does not wait for the default stream."""
        flags = int(self._api.CUstream_flags.CU_STREAM_NON_BLOCKING)
        return int(self._call(self._api.cuStreamCreate, flags))

    def synchronize(self, stream: int) -> None:
        self._refuse_capture("the host would have to wait for it", stream)
        self._relaxed(self._api.cuStreamSynchronize, stream)

    def synchronize_all(self) -> None:
        """In any mode, this ends every capture on the device."""
        self._call(self._api.cuCtxSynchronize)

    def create_event(self, timed: bool = False) -> Handle:
        flags = self._api.CUevent_flags
        chosen = flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING
        return self._call(self._api.cuEventCreate, int(chosen))

    def destroy_event(self, event: Handle) -> None:
        self._call(self._api.cuEventDestroy, event)

    def record(self, event: Handle, stream: int) -> None:
        if status := self._api.cuEventRecord(event, stream)[0]:
            raise self._failure("cuEventRecord", status)

    def wait(self, stream: int, event: Handle) -> None:
        """Makes the stream wait, and not the host."""
        self._call(self._api.cuStreamWaitEvent, stream, event, 0)

    def order(self, first: int, second: int) -> None:
        """Puts the second stream's later work after the first stream's earlier work."""
        if first != second:
            self._refuse_capture("an array is in use on another stream", first, second)
            event = self.create_event()
            try:
                self.record(event, first)
                self.wait(second, event)
            finally:
                self.destroy_event(event)

    def has_happened(self, event: Handle) -> bool:
        try:
            self._relaxed(self._api.cuEventQuery, event)
        except DriverError as failure:
            if failure.status != "CUDA_ERROR_NOT_READY":
                raise
            return False
        return True

    def elapsed_seconds(self, start: Handle, end: Handle) -> float:
        """Between two timed events, once the second has happened."""
        self._relaxed(self._api.cuEventSynchronize, end)
        return float(self._relaxed(self._api.cuEventElapsedTime, start, end)) / 1000

    # Capture

    def is_capturing(self, stream: int) -> bool:
        """The default stream never is."""
        if stream == DEFAULT_STREAM:
            return False
        status, capture = self._api.cuStreamIsCapturing(stream)
        if status:
            raise self._failure("cuStreamIsCapturing", status)
        return bool(capture)

    def default_stream_is_usable(self) -> bool:
        """It is not while a stream that implicitly waits for it is being captured."""
        try:
            self._call(self._api.cuStreamIsCapturing, DEFAULT_STREAM)
        except DriverError as failure:
            if failure.status != "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT":
                raise
            return False
        return True

    def call_after_captured_graph(self, stream: int, function: int, argument: int) -> None:
        """A thread of the driver's calls the C function once the graph can never run again."""
        api = self._api
        flags = int(api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        move = int(api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
        graph = self._call(api.cuStreamGetCaptureInfo, stream, result=3)
        user_object = self._call(api.cuUserObjectCreate, argument, function, 1, flags)
        self._call(api.cuGraphRetainUserObject, graph, user_object, 1, move)

    def _refuse_capture(self, reason: str, *streams: int) -> None:
        if any(map(self.is_capturing, streams)):
            raise capture_error(reason)

    # Kernels

    def load_module(self, ptx: str) -> Handle:
        options = self._api.CUjit_option
        log = bytearray(_JIT_LOG_BYTES)
        names = [options.CU_JIT_ERROR_LOG_BUFFER, options.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        image = ptx.encode() + b"\0"
        try:
            return self._relaxed(self._api.cuModuleLoadDataEx, image, 2, names, [log, len(log)])
        except RunError as error:
            reasons = log.partition(b"\0")[0].decode(errors="replace")
            raise RunError(f"{error}\n{reasons}".rstrip()) from None

    def unload_module(self, module: Handle) -> None:
        """The driver may wait for the whole device, as it may to load one."""
        self._relaxed(self._api.cuModuleUnload, module)

    def find_function(self, module: Handle, name: str, shared_bytes: int = 0) -> Handle:
        if shared_bytes > self._most_shared_bytes:
            raise RunError(
                f"kernel {name} needs {shared_bytes} bytes of shared memory, "
                f"and {self.name} gives a block at most {self._most_shared_bytes}"
            )
        function = self._relaxed(self._api.cuModuleGetFunction, module, name.encode())
        if shared_bytes > STATIC_SHARED_BYTES:
            limit = self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._call(self._api.cuFuncSetAttribute, function, limit, shared_bytes)
        return function

    def function_attribute(self, function: Handle, name: str) -> int:
        kind = getattr(self._api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(self._call(self._api.cuFuncGetAttribute, kind, function))

    def resident_blocks(self, function: Handle, threads: int, shared_bytes: int) -> int:
        """How many fit on one processor."""
        count = self._api.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return int(self._call(count, function, threads, shared_bytes))

    def encode_tensor_map(self, destination: int, pointer: int, view: TensorView) -> None:
        """`destination` is on the host. Elements that are only moved count as integers."""
        api, rank = self._api, len(view.extents)
        element = "TFLOAT32" if view.is_tf32 else f"UINT{8 * view.element_bytes}"
        box: list[Any] = [*map(api.cuuint32_t, view.box)]
        if view.windows:
            lower, upper, steps = map(list, zip(*view.windows, strict=True))
            encode, box, steps = api.cuTensorMapEncodeIm2col, [lower, upper, *box], [1, *steps, 1]
        else:
            encode, box, steps = api.cuTensorMapEncodeTiled, [box], [1] * rank
        encoded = self._call(
            encode,
            getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            api.cuuint32_t(rank),
            pointer + view.offset,
            [*map(api.cuuint64_t, view.extents)],
            [*map(api.cuuint64_t, view.strides)],
            *box,
            [*map(api.cuuint32_t, steps)],
            api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(api.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{view.swizzle}B"),
            api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        ctypes.memmove(destination, encoded.getPtr(), TENSOR_MAP_BYTES)

    def launch(
        self,
        function: Handle,
        grid: Extents,
        block: Extents,
        shared_bytes: int,
        parameters: int,
        stream: int,
    ) -> None:
        """`parameters` is the address of a `void*[]`. The driver copies the values at once."""
        launch = self._api.cuLaunchKernel
        if status := launch(function, *grid, *block, shared_bytes, stream, parameters, 0)[0]:
            raise self._failure("cuLaunchKernel", status)

    def launch_early(
        self,
        function: Handle,
        grid: Extents,
        block: Extents,
        shared_bytes: int,
        parameters: int,
        stream: int,
    ) -> None:
        """A dependent launch: it may start once the stream's last kernel allows it."""
        api = self._api
        config, attribute = api.CUlaunchConfig(), api.CUlaunchAttribute()
        attribute.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        config.gridDimX, config.gridDimY, config.gridDimZ = grid
        config.blockDimX, config.blockDimY, config.blockDimZ = block
        config.sharedMemBytes, config.hStream = shared_bytes, stream
        config.attrs, config.numAttrs = [attribute], 1
        self._call(api.cuLaunchKernelEx, config, function, parameters, 0)

    # Graphs

    def describe_node(
        self, function: Handle, grid: Extents, block: Extents, shared_bytes: int, parameters: int
    ) -> Handle:
        """A launch as a graph takes it. The values are read when it is added or updated."""
        node = self._api.CUDA_KERNEL_NODE_PARAMS()
        node.func = function
        node.gridDimX, node.gridDimY, node.gridDimZ = grid
        node.blockDimX, node.blockDimY, node.blockDimZ = block
        node.sharedMemBytes = shared_bytes
        node.kernelParams = parameters
        return node

    def create_graph(self) -> Handle:
        return self._call(self._api.cuGraphCreate, 0)

    def destroy_graph(self, graph: Handle) -> None:
        self._call(self._api.cuGraphDestroy, graph)

    def add_node(self, graph: Handle, after: Sequence[Handle], description: Handle) -> Handle:
        add = self._api.cuGraphAddKernelNode
        return self._call(add, graph, list(after) or None, len(after), description)

    def add_early_edge(self, graph: Handle, first: Handle, second: Handle) -> None:
        """Makes the second node a dependent launch of the first."""
        api = self._api
        edge = api.CUgraphEdgeData()
        edge.from_port = api.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
        edge.type = int(api.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
        # The bindings for CUDA 12 have the function that takes edges under another name.
        add = getattr(api, "cuGraphAddDependencies_v2", api.cuGraphAddDependencies)
        self._call(add, graph, [first], [second], [edge], 1)

    def instantiate(self, graph: Handle) -> Handle:
        return self._relaxed(self._api.cuGraphInstantiate, graph, 0)

    def destroy_instance(self, instance: Handle) -> None:
        self._relaxed(self._api.cuGraphExecDestroy, instance)

    def update_node(self, instance: Handle, node: Handle, description: Handle) -> None:
        """Changes later launches only. The graph that holds `node` must still exist."""
        if status := self._api.cuGraphExecKernelNodeSetParams(instance, node, description)[0]:
            raise self._failure("cuGraphExecKernelNodeSetParams", status)

    def enable_node(self, instance: Handle, node: Handle, is_enabled: bool) -> None:
        self._call(self._api.cuGraphNodeSetEnabled, instance, node, int(is_enabled))

    def launch_graph(self, instance: Handle, stream: int) -> None:
        if status := self._api.cuGraphLaunch(instance, stream)[0]:
            raise self._failure("cuGraphLaunch", status)
