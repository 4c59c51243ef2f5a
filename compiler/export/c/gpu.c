/* Runs the plan on a GPU. All of a context's work goes to its stream, and a run waits for it. */

#include "gpu.h"

#include <stdlib.h>
#include <string.h>

#define CU_STREAM_LEGACY ((void *)1)

enum {
  POINTER_ALIGNMENT = 16,
  CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
  CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
};

typedef struct {
  char *start;
  uint64_t extents[5], strides[4];
} Array;

typedef struct {
  _Alignas(128) char bytes[128];
  Array array; /* What the bytes stand for. */
} EncodedMap;

struct Device {
  OngrainContext *context;
  Loaded *loaded;
  void *stream;
  EncodedMap *maps;
  OngrainStatus status; /* Of this run. Once it has failed, the plan's actions do nothing. */
  bool follows_kernel;  /* Whether the last action of this run was a launch. */
};

typedef struct {
  Call call;
  struct Device *device;
} GpuCall;

/* Memory */

OngrainStatus allocate(OngrainContext *context, size_t bytes, char **memory) {
  char *start;
  TRY(CU(context, cuMemAlloc, &start, bytes ? bytes : 1));
  *memory = start;
  return ONGRAIN_OK;
}

void release(char *memory) {
  if (memory) driver.cuMemFree(memory);
}

OngrainStatus copy_and_wait(OngrainContext *context, char *target, bool to_gpu, const char *source,
                            bool from_gpu, size_t bytes) {
  void *stream = context->device->stream;
  TRY(!from_gpu ? CU(context, cuMemcpyHtoDAsync, target, source, bytes, stream)
      : to_gpu  ? CU(context, cuMemcpyDtoDAsync, target, source, bytes, stream)
                : CU(context, cuMemcpyDtoHAsync, target, source, bytes, stream));
  return CU(context, cuStreamSynchronize, stream);
}

/* A view of the same strides on the host. For one on the GPU it has new `*memory`. */
static OngrainStatus mirror(OngrainContext *context, const View *view, bool needs_contents,
                            View *on_host, char **memory) {
  *on_host = *view;
  if (!view->is_on_gpu) return ONGRAIN_OK;
  size_t bytes = view->high - view->low;
  if (!(*memory = malloc(bytes))) return out_of_memory(context, bytes);
  on_host->data = *memory + ((uintptr_t)view->data - view->low);
  if (!needs_contents) return ONGRAIN_OK;
  return copy_and_wait(context, *memory, false, (char *)view->low, true, bytes);
}

/* Elements change their order on the host. */
OngrainStatus transfer(OngrainContext *context, const View *target, const View *source) {
  size_t bytes = target->high - target->low;
  if (!bytes) return ONGRAIN_OK;
  if (has_same_steps(target, source) && !has_gaps(target))
    return copy_and_wait(context, (char *)target->low, target->is_on_gpu, (char *)source->low,
                         source->is_on_gpu, bytes);
  View to, from;
  char *to_memory = NULL, *from_memory = NULL;
  OngrainStatus status = mirror(context, source, true, &from, &from_memory);
  if (!status) status = mirror(context, target, has_gaps(target), &to, &to_memory);
  if (!status) status = transfer_on_host(context, &to, &from);
  if (!status && to_memory)
    status = copy_and_wait(context, (char *)target->low, true, to_memory, false, bytes);
  free(to_memory);
  free(from_memory);
  return status;
}

bool is_within_reach(const View *view) {
  return view->is_on_gpu && (uintptr_t)view->data % POINTER_ALIGNMENT == 0;
}

/* The plan's actions */

/* Only if the array has changed, which weights do not. No copy uses the map of an empty one. */
static OngrainStatus encode(OngrainContext *context, const TensorMap *map, char *buffer,
                            EncodedMap *encoded) {
  Array array = {buffer + size_of(context, map->offset)};
  for (unsigned axis = 0; axis < map->rank; axis++) {
    if (size_of(context, map->extents[axis]) <= 0) return ONGRAIN_OK;
    array.extents[axis] = size_of(context, map->extents[axis]);
    if (axis) array.strides[axis - 1] = size_of(context, map->strides[axis - 1]);
  }
  if (!memcmp(&array, &encoded->array, sizeof array)) return ONGRAIN_OK;
  encoded->array.start = NULL;
  if (map->has_windows)
    TRY(CU(context, cuTensorMapEncodeIm2col, encoded->bytes, map->data_type, map->rank, array.start,
           array.extents, array.strides, map->lower, map->upper, map->box[0], map->box[1],
           map->steps, 0, map->swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 0));
  else
    TRY(CU(context, cuTensorMapEncodeTiled, encoded->bytes, map->data_type, map->rank, array.start,
           array.extents, array.strides, map->box, map->steps, 0, map->swizzle,
           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 0));
  encoded->array = array;
  return ONGRAIN_OK;
}

static OngrainStatus enqueue(struct Device *device, const Launch *kernel, unsigned blocks,
                             char **table) {
  void *parameters[kernel->map_count + kernel->buffers + 1], **next = parameters;
  for (size_t n = 0; n < kernel->map_count; n++) {
    EncodedMap *encoded = &device->maps[kernel->first_map + n];
    TRY(encode(device->context, &kernel->maps[n], table[kernel->maps[n].buffer], encoded));
    *next++ = encoded->bytes;
  }
  /* A kernel that takes its pointers as one array reads them all from the first. */
  for (size_t n = 0; n < kernel->buffers; n++) *next++ = &table[n];
  const unsigned *block = kernel->block, most = kernel->resident * device->loaded->processors;
  if (most && blocks > most) blocks = most;
  void *function = device->loaded->code[kernel->function].function;
  if (!kernel->may_start_early || !device->follows_kernel)
    return CU(device->context, cuLaunchKernel, function, blocks, 1, 1, block[0], block[1], block[2],
              kernel->shared_bytes, device->stream, parameters, NULL);
  LaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
  LaunchConfig config = {{blocks, 1, 1}, {block[0], block[1], block[2]}, kernel->shared_bytes,
                         device->stream, &early, 1};
  return CU(device->context, cuLaunchKernelEx, &config, function, parameters, NULL);
}

void launch(GpuCall *call, const Launch *kernel, int64_t tasks) {
  struct Device *device = call->device;
  if (!device->status) device->status = enqueue(device, kernel, tasks, call->call.table);
  device->follows_kernel = true;
}

void move(GpuCall *call, char *target, const char *source, int64_t bytes) {
  struct Device *device = call->device;
  device->follows_kernel = false;
  if (!device->status && bytes)
    device->status = CU(device->context, cuMemcpyDtoDAsync, target, source, bytes, device->stream);
}

/* What fails leaves a 0, which ends a loop. */
void fetch(GpuCall *call, char *target, const char *source, int64_t bytes) {
  struct Device *device = call->device;
  device->follows_kernel = false;
  if (!device->status)
    device->status = copy_and_wait(device->context, target, false, source, true, bytes);
}

OngrainStatus execute(OngrainContext *context) {
  struct Device *device = context->device;
  GpuCall call = {context->call, device};
  device->status = ONGRAIN_OK;
  device->follows_kernel = false;
  for (int64_t at = -1; !device->status && (at = follow(&call.call, at + 1)) != program.end;)
    if (!device->status) device->status = stopped_at(context, at);
  int result = driver.cuStreamSynchronize(device->stream); /* Nothing may outlast a failure. */
  return device->status ? device->status : checked(context, "cuStreamSynchronize", result);
}

/* Contexts */

OngrainStatus open_device(OngrainContext *context, const OngrainOptions *options) {
  if (options->threads)
    return fail(context, ONGRAIN_BAD_ARGUMENT,
                "options.threads is for a CPU, and this library runs on a GPU; leave it 0");
  if (options->gpu < 0)
    return fail(context, ONGRAIN_BAD_ARGUMENT, "options.gpu cannot be %d", options->gpu);
  struct Device *device = context->device = malloc(sizeof *device);
  if (!device) return out_of_memory(context, sizeof *device);
  *device = (struct Device){context, .stream = options->stream ?: CU_STREAM_LEGACY};
  size_t bytes = (on_gpu.map_count + 1) * sizeof(EncodedMap);
  if (!(device->maps = aligned_alloc(_Alignof(EncodedMap), bytes)))
    return out_of_memory(context, bytes);
  memset(device->maps, 0, bytes);
  context->gpu = options->gpu;
  TRY(load_on(context, options->gpu, &device->loaded));
  context->weights = device->loaded->weights;
  return ONGRAIN_OK;
}

OngrainStatus enter_device(OngrainContext *context) {
  return CU(context, cuCtxPushCurrent, context->device->loaded->primary);
}

void leave_device(void) { pop_context(); }

void close_device(OngrainContext *context) {
  if (context->device && context->device->loaded) unload(context->device->loaded);
  if (context->device) free(context->device->maps);
  free(context->device);
}
