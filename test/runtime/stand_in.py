"""`cuda.bindings.driver` with no GPU behind it, but the simulator.

Its structs, enums and handles are the real binding's. It is as unforgiving as the driver's
documentation allows: work runs only when something waits for it, streams then take turns one
item at a time, and a wrong context, handle or size gives an error status. What a capture forbids
ends it, and every call that may block the host is listed in `waits`.
"""

import ctypes
import threading
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from itertools import count
from math import prod

import numpy as np
from cuda.bindings import driver as real

from ongrain import RunError
from ongrain.compiler.simulator import Memory, TensorMap, launch, parse_kernel

LEGACY = 1
MODES = real.CUstreamCaptureMode


class Status(Exception):
    """A driver function returns this error, named without its CUDA_ERROR_."""


@cache
def _has_library():
    with suppress(RuntimeError):
        real.cuDriverGetVersion()
        return True
    return False


_checked = set()


def _check_signature(name, arguments):
    """The real function converts its arguments, or raises TypeError, before it needs a driver."""
    signature = (name, *map(type, arguments))
    if signature not in _checked and not _has_library():
        with suppress(RuntimeError):
            getattr(real, name)(*arguments)
        _checked.add(signature)


@dataclass
class Capture:
    graph: object
    work: list = field(default_factory=list)
    user_objects: list = field(default_factory=list)
    is_valid: bool = True


class UserObject:
    """Its references are Python's own."""

    def __init__(self, destructor, argument):
        self._destroy = partial(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(destructor), argument)

    def __del__(self):
        self._destroy()


def entry(method=None, *, needs_context=True, unsafe=False, waits=False):
    """An `unsafe` function ends every capture, unless its thread's mode is relaxed."""
    if method is None:
        return partial(entry, needs_context=needs_context, unsafe=unsafe, waits=waits)

    @wraps(method)
    def call(self, *arguments):
        name = method.__name__
        _check_signature(name, arguments)
        with self.lock:
            self.calls[name] += 1
            try:
                if self.failures.get(name):
                    raise Status(self.failures[name])
                if needs_context and not self.contexts:
                    raise Status("INVALID_CONTEXT")
                if (unsafe or waits) and self.mode != MODES.CU_STREAM_CAPTURE_MODE_RELAXED:
                    self._end_captures(self.captures)
                self.waits += [name] * waits
                result = method(self, *arguments)
            except Status as status:
                return getattr(real.CUresult, f"CUDA_ERROR_{status}"), None
        success = real.CUresult.CUDA_SUCCESS
        if isinstance(result, tuple):
            return success, *result
        return (success,) if result is None else (success, result)

    return call


class StandIn:
    def __init__(self):
        self.capabilities = [(9, 0), (9, 0)]
        self.attributes = {
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 * 1024,
            "MEMORY_POOLS_SUPPORTED": 1,
            "MULTIPROCESSOR_COUNT": 1,
            "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
            "MAX_REGISTERS_PER_MULTIPROCESSOR": 1 << 16,
            "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 228 * 1024,
            "L2_CACHE_SIZE": 0,
            "CLOCK_RATE": 0,
            "MEMORY_CLOCK_RATE": 0,
            "GLOBAL_MEMORY_BUS_WIDTH": 0,
            "ECC_ENABLED": 0,
        }
        self.memory = Memory()
        self.capacity = 1 << 30
        self.calls = Counter()
        self.waits = []
        self.captures = {}
        """By stream."""
        self._blocking_streams = set()
        self._graph_memory = set()
        self.failures = {}
        """The status that a function gives instead of working."""
        self.allocations = {}
        self.thresholds = {}
        """For each allocation from a pool, that pool's release threshold."""
        self.objects = {}
        self.clock = 0
        """What events read, in milliseconds. It is no model: a block or a copy takes one."""
        self.disabled = set()  # Each is an instance and a node.
        self._early_edges = {}  # From a dependent launch's node to the one before.
        self.dependent_launches = 0
        self.queues = {LEGACY: deque()}
        self.lock = threading.RLock()
        self._numbers = count(0x1000)
        self._thread = threading.local()
        self._is_draining = False

    def __getattr__(self, name):
        if name.startswith("CU") or name in ("cuuint32_t", "cuuint64_t"):
            return getattr(real, name)
        raise AttributeError(f"the stand-in driver has no {name}")

    @property
    def contexts(self):
        """This thread's stack, as device ordinals."""
        return vars(self._thread).setdefault("stack", [])

    @property
    def mode(self):
        return getattr(self._thread, "mode", MODES.CU_STREAM_CAPTURE_MODE_GLOBAL)

    def live(self, *kinds):
        return sum(kind.__name__ in kinds for kind, _, _ in self.objects.values())

    def _create(self, kind, value):
        number = next(self._numbers)
        self.objects[number] = kind, self.contexts[-1], value
        return kind(number)

    def _get(self, kind, handle):
        found, device, value = self.objects.get(int(handle), (None, None, None))
        if found is not kind or device != self.contexts[-1]:
            raise Status("INVALID_HANDLE")
        return value

    def _destroy(self, kind, handle):
        self._get(kind, handle)
        del self.objects[int(handle)]

    # Streams. An item of work returns False while it must wait.

    def _queue(self, stream, may_be_captured=True):
        if int(stream) not in self.queues:
            raise Status("INVALID_HANDLE")
        if int(stream) == LEGACY:
            self._end_captures(self._blocking_streams, "STREAM_CAPTURE_IMPLICIT")
        if not may_be_captured:
            self._end_captures([int(stream)])
        capture = self.captures.get(int(stream))
        return capture.work if capture else self.queues[int(stream)]

    def _drain(self, queues):
        """Other streams run only while these are held up."""
        if self._is_draining:  # The garbage collector has run a finalizer in mid-launch.
            return
        self._is_draining = True
        try:
            while any(queues):
                assert self._take_turns(queues) or self._take_turns(self.queues.values())
        finally:
            self._is_draining = False

    def _take_turns(self, queues):
        progressed = False
        for queue in filter(None, list(queues)):
            work = queue.popleft()
            if work() is False:
                queue.appendleft(work)
            else:
                progressed = True
        return progressed

    @entry
    def cuStreamCreate(self, flags):
        stream = self._create(real.CUstream, None)
        if flags != real.CUstream_flags.CU_STREAM_NON_BLOCKING:
            self._blocking_streams.add(int(stream))
        self.queues[int(stream)] = deque()
        return stream

    @entry(waits=True)
    def cuStreamSynchronize(self, stream):
        self._drain([self._queue(stream, may_be_captured=False)])

    @entry(waits=True)
    def cuCtxSynchronize(self):
        self._end_captures(self.captures)
        self._drain(list(self.queues.values()))

    @entry
    def cuEventCreate(self, flags):
        return self._create(real.CUevent, {"timed": not flags, "mark": [0]})

    @entry
    def cuEventDestroy(self, event):
        self._destroy(real.CUevent, event)

    @entry
    def cuEventRecord(self, event, stream):
        mark = self._get(real.CUevent, event)["mark"] = []
        self._queue(stream, may_be_captured=False).append(lambda: mark.append(self.clock))

    @entry
    def cuStreamWaitEvent(self, stream, event, flags):
        has_happened = partial(bool, self._get(real.CUevent, event)["mark"])
        self._queue(stream, may_be_captured=False).append(has_happened)

    @entry(unsafe=True)
    def cuEventQuery(self, event):
        if not self._get(real.CUevent, event)["mark"]:
            raise Status("NOT_READY")

    @entry(waits=True)
    def cuEventSynchronize(self, event):
        self._drain([deque([partial(bool, self._get(real.CUevent, event)["mark"])])])

    @entry
    def cuEventElapsedTime(self, start, end):
        start, end = self._get(real.CUevent, start), self._get(real.CUevent, end)
        if not (start["timed"] and end["timed"]):
            raise Status("INVALID_HANDLE")
        if not (start["mark"] and end["mark"]):
            raise Status("NOT_READY")
        return float(end["mark"][0] - start["mark"][0])

    # Capture. It is always in the global mode, the strictest, and no event may take part.

    def _end_captures(self, streams, status="STREAM_CAPTURE_UNSUPPORTED"):
        if ended := self.captures.keys() & streams:
            for stream in ended:
                self.captures[stream].is_valid = False
            raise Status(status)

    @entry(needs_context=False)
    def cuThreadExchangeStreamCaptureMode(self, mode):
        usual, self._thread.mode = self.mode, mode
        return usual

    @entry
    def cuStreamBeginCapture(self, stream, mode):
        assert int(stream) != LEGACY and mode == MODES.CU_STREAM_CAPTURE_MODE_GLOBAL
        self.captures[int(stream)] = Capture(self._create(real.CUgraph, {}))

    @entry
    def cuStreamEndCapture(self, stream):
        capture, after = self.captures.pop(int(stream)), set()
        if not capture.is_valid:
            raise Status("STREAM_CAPTURE_INVALIDATED")
        for work in capture.work:
            node = int(self._create(real.CUgraphNode, after))
            held = partial(lambda work, _: work(), work, capture.user_objects)
            self._get(real.CUgraph, capture.graph)[node], after = held, {node}
        return capture.graph

    @entry
    def cuStreamIsCapturing(self, stream):
        if int(stream) == LEGACY and self.captures.keys() & self._blocking_streams:
            raise Status("STREAM_CAPTURE_IMPLICIT")
        return real.CUstreamCaptureStatus(int(int(stream) in self.captures))

    @entry
    def cuStreamGetCaptureInfo(self, stream):
        graph = self.captures[int(stream)].graph
        return real.CUstreamCaptureStatus(1), real.cuuint64_t(int(graph)), graph, [], [], 0

    @entry
    def cuUserObjectCreate(self, argument, destructor, references, flags):
        assert references == 1
        assert flags == real.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        return self._create(real.CUuserObject, UserObject(destructor, argument))

    @entry
    def cuGraphRetainUserObject(self, graph, user_object, references, flags):
        assert references == 1 and flags == real.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        [capture] = (each for each in self.captures.values() if int(each.graph) == int(graph))
        capture.user_objects.append(self._get(real.CUuserObject, user_object))
        self._destroy(real.CUuserObject, user_object)

    # Devices and contexts

    @entry(needs_context=False)
    def cuInit(self, flags):
        if not self.capabilities:
            raise Status("NO_DEVICE")

    @entry(needs_context=False)
    def cuDriverGetVersion(self):
        return 12040

    @entry(needs_context=False)
    def cuGetErrorString(self, status):
        return status.name.removeprefix("CUDA_ERROR_").lower().encode()

    @entry(needs_context=False)
    def cuDeviceGet(self, ordinal):
        if ordinal >= len(self.capabilities):
            raise Status("INVALID_DEVICE")
        return real.CUdevice(ordinal)

    @entry(needs_context=False)
    def cuDeviceGetAttribute(self, attribute, device):
        major, minor = self.capabilities[int(device)]
        known = {"COMPUTE_CAPABILITY_MAJOR": major, "COMPUTE_CAPABILITY_MINOR": minor}
        return (known | self.attributes)[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    @entry(needs_context=False)
    def cuDeviceGetName(self, length, device):
        return b"Stand-in\0".ljust(length)

    @entry(needs_context=False)
    def cuDevicePrimaryCtxRetain(self, device):
        return real.CUcontext(100 + int(device))

    @entry(needs_context=False)
    def cuCtxPushCurrent(self, context):
        self.contexts.append(int(context) - 100)

    @entry
    def cuCtxPopCurrent(self):
        return real.CUcontext(100 + self.contexts.pop())

    # Memory

    @entry(unsafe=True)
    def cuMemPoolCreate(self, properties):
        if not self.attributes["MEMORY_POOLS_SUPPORTED"]:
            raise Status("NOT_SUPPORTED")
        assert properties.allocType == real.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        assert properties.location.type == real.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        assert properties.location.id == self.contexts[-1]
        return self._create(real.CUmemoryPool, {"threshold": 0})

    @entry
    def cuMemPoolSetAttribute(self, pool, attribute, value):
        assert attribute.name == "CU_MEMPOOL_ATTR_RELEASE_THRESHOLD"
        self._get(real.CUmemoryPool, pool)["threshold"] = int(value)

    def _allocate(self, size):
        if size == 0:
            raise Status("INVALID_VALUE")
        if size + sum(self.allocations.values()) > self.capacity:
            raise Status("OUT_OF_MEMORY")
        pointer = self.memory.allocate(size)
        self.allocations[pointer] = size
        return pointer

    @entry(unsafe=True)
    def cuMemAlloc(self, size):
        return real.CUdeviceptr(self._allocate(size))

    @entry(waits=True)
    def cuMemFree(self, pointer):
        assert self.allocations.pop(pointer)
        self.memory.free(pointer)

    @entry(unsafe=True)
    def cuMemAllocFromPoolAsync(self, size, pool, stream):
        threshold = self._get(real.CUmemoryPool, pool)["threshold"]
        pointer = self._allocate(size)
        self.thresholds[pointer] = threshold
        if int(stream) in self.captures:
            self._graph_memory.add(pointer)
        # What another stream writes before this one gets here is lost.
        self._queue(stream).append(partial(self.memory.mark_unwritten, pointer, size))
        return real.CUdeviceptr(pointer)

    @entry(unsafe=True)
    def cuMemFreeAsync(self, pointer, stream):
        queue = self._queue(stream, may_be_captured=pointer in self._graph_memory)
        assert self.allocations.pop(pointer)
        if pointer not in self._graph_memory:  # A graph's is there again for each replay.
            queue.append(partial(self.memory.free, pointer))

    @entry(unsafe=True)
    def cuMemcpyHtoDAsync(self, destination, source, size, stream):
        self._queue(stream, may_be_captured=False).append(
            lambda: self.memory.write(destination, ctypes.string_at(source, size))
        )

    @entry(unsafe=True)
    def cuMemcpyDtoHAsync(self, destination, source, size, stream):
        self._queue(stream, may_be_captured=False).append(
            lambda: ctypes.memmove(destination, self.memory.read(source, size).tobytes(), size)
        )

    @entry
    def cuMemcpyDtoDAsync(self, destination, source, size, stream):
        assert abs(destination - source) >= size

        def work():
            self.memory.write(destination, self.memory.read(source, size))
            self.clock += 1

        self._queue(stream).append(work)

    @entry
    def cuMemsetD8Async(self, destination, byte, size, stream):
        data = np.full(size, byte, np.uint8)
        self._queue(stream).append(partial(self.memory.write, destination, data))

    # Kernels

    @entry(waits=True)
    def cuModuleLoadDataEx(self, image, length, options, values):
        assert image.endswith(b"\0") and length == len(options) == len(values)
        if b".entry" not in image:
            log = values[options.index(real.CUjit_option.CU_JIT_ERROR_LOG_BUFFER)]
            log[:9] = b"no entry\0"
            raise Status("INVALID_PTX")
        return self._create(real.CUmodule, {"ptx": image[:-1].decode(), "loaded": True})

    @entry(waits=True)
    def cuModuleUnload(self, module):
        self._get(real.CUmodule, module)["loaded"] = False
        self._destroy(real.CUmodule, module)

    @entry
    def cuModuleGetFunction(self, module, name):
        module = self._get(real.CUmodule, module)
        try:
            kernel = parse_kernel(module["ptx"], name.decode())
        except RunError:
            raise Status("NOT_FOUND") from None
        function = {"kernel": kernel, "module": module, "most_shared": 48 * 1024}
        return self._create(real.CUfunction, function)

    @entry
    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute.name == "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
        if value > self.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]:
            raise Status("INVALID_VALUE")
        self._get(real.CUfunction, function)["most_shared"] = value

    @entry
    def cuFuncGetAttribute(self, attribute, function):
        """Nothing is assembled here, so nothing takes registers or local memory."""
        self._get(real.CUfunction, function)
        assert attribute.name.endswith(("_NUM_REGS", "_LOCAL_SIZE_BYTES"))
        return 0

    @entry
    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared_bytes):
        self._get(real.CUfunction, function)
        return self.attributes["MAX_THREADS_PER_MULTIPROCESSOR"] // threads

    @entry
    def cuTensorMapEncodeTiled(self, type, rank, base, extents, strides, box, steps, *options):
        assert int(rank) == len(extents) and [*map(int, steps)] == [1] * len(extents)
        return self._tensor_map(type, base, extents, strides, box, (), *options)

    @entry
    def cuTensorMapEncodeIm2col(self, type, rank, base, extents, strides, lower, upper, *others):
        channels, pixels, (first, *steps, last), *options = others
        assert int(rank) == len(extents) and int(first) == int(last) == 1
        windows = tuple(zip(lower, upper, map(int, steps), strict=True))
        return self._tensor_map(type, base, extents, strides, (channels, pixels), windows, *options)

    def _tensor_map(self, type, base, extents, strides, box, windows, *options):
        interleave, swizzle, _, fill = options
        assert interleave.name.endswith("NONE") and fill.name.endswith("NONE")
        is_tf32, width = type.name.endswith("_TFLOAT32"), int(swizzle) and 16 << int(swizzle)
        size = 4 if is_tf32 else int(type.name.rpartition("UINT")[2]) // 8
        extents, strides, box = ([*map(int, row)] for row in (extents, strides, box))
        if any(
            step * n > outer
            for step, n, outer in zip([size, *strides], extents, strides, strict=False)
        ):
            raise Status("INVALID_VALUE")
        try:
            data = TensorMap(base, size, extents, strides, box, width, 0, is_tf32, windows).encode()
        except RunError:
            raise Status("INVALID_VALUE") from None
        ctypes.memmove((encoded := real.CUtensorMap()).getPtr(), data, len(data))
        return encoded

    def _prepare(self, handle, grid, block, shared_bytes, table):
        """The work of one launch, with its parameters as they are now."""
        function = self._get(real.CUfunction, handle)
        if shared_bytes > function["most_shared"] or min(grid) < 1:
            raise Status("INVALID_VALUE")
        sizes = function["kernel"].parameter_sizes
        addresses = (ctypes.c_void_p * len(sizes)).from_address(table)
        values = list(map(ctypes.string_at, addresses, sizes))

        def work(dependent=False):
            assert function["module"]["loaded"]
            given = function["kernel"], grid, block, values, self.memory, shared_bytes
            launch(*given, dependent=dependent)
            self.dependent_launches += dependent
            self.clock += prod(grid)

        return work

    def _prepare_node(self, node):
        grid = node.gridDimX, node.gridDimY, node.gridDimZ
        block = node.blockDimX, node.blockDimY, node.blockDimZ
        return self._prepare(node.func, grid, block, node.sharedMemBytes, node.kernelParams)

    @entry
    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared_bytes, stream, table, extra):
        work = self._prepare(function, (gx, gy, gz), (bx, by, bz), shared_bytes, table)
        self._queue(stream).append(work)

    @entry
    def cuLaunchKernelEx(self, config, function, table, extra):
        [attribute] = config.attrs
        assert config.numAttrs == 1 and attribute.id.name.endswith("_STREAM_SERIALIZATION")
        grid = config.gridDimX, config.gridDimY, config.gridDimZ
        block = config.blockDimX, config.blockDimY, config.blockDimZ
        work = self._prepare(function, grid, block, config.sharedMemBytes, table)
        is_allowed = bool(attribute.value.programmaticStreamSerializationAllowed)
        self._queue(config.hStream).append(partial(work, dependent=is_allowed))

    # Graphs

    @entry
    def cuGraphCreate(self, flags):
        return self._create(real.CUgraph, {})

    @entry
    def cuGraphDestroy(self, graph):
        for node in self._get(real.CUgraph, graph):
            del self.objects[node]
        self._destroy(real.CUgraph, graph)

    @entry
    def cuGraphAddKernelNode(self, graph, after, length, description):
        nodes = self._get(real.CUgraph, graph)
        assert length == len(after or ())
        node = self._create(real.CUgraphNode, set(map(int, after or ())))
        nodes[int(node)] = self._prepare_node(description)
        return node

    @entry
    def cuGraphAddDependencies(self, graph, sources, targets, edges, length):
        assert length == len(sources)
        for source, target, edge in zip(sources, targets, edges, strict=True):
            assert {int(source), int(target)} <= self._get(real.CUgraph, graph).keys()
            assert edge.type == real.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
            assert (edge.from_port, edge.to_port) == (
                real.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                0,
            )
            if int(source) in (after := self._get(real.CUgraphNode, target)):
                raise Status("INVALID_VALUE")
            after.add(int(source))
            self._early_edges[int(target)] = int(source)

    @entry(unsafe=True)
    def cuGraphInstantiate(self, graph, flags):
        """Of the nodes that are ready, the last to be added goes first."""
        nodes, order = self._get(real.CUgraph, graph), {}
        while len(order) < len(nodes):
            waiting = (node for node in nodes if node not in order)
            node = max(n for n in waiting if self._get(real.CUgraphNode, n) <= order.keys())
            order[node] = nodes[node]
        return self._create(real.CUgraphExec, order)

    @entry
    def cuGraphExecDestroy(self, instance):
        self._destroy(real.CUgraphExec, instance)

    @entry
    def cuGraphExecKernelNodeSetParams(self, instance, node, description):
        self._get(real.CUgraphNode, node)
        self._get(real.CUgraphExec, instance)[int(node)] = self._prepare_node(description)

    @entry
    def cuGraphNodeSetEnabled(self, instance, node, is_enabled):
        assert int(node) in self._get(real.CUgraphExec, instance)
        # The documentation does not say what a dependent launch then waits for.
        assert is_enabled or int(node) not in {*self._early_edges, *self._early_edges.values()}
        change = self.disabled.discard if is_enabled else self.disabled.add
        change((int(instance), int(node)))

    @entry
    def cuGraphLaunch(self, instance, stream):
        nodes = self._get(real.CUgraphExec, instance).items()
        work = [
            partial(each, dependent=True) if node in self._early_edges else each
            for node, each in nodes
            if (int(instance), node) not in self.disabled
        ]
        self._queue(stream, may_be_captured=False).extend(work)
