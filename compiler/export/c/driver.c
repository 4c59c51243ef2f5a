/* Finds NVIDIA's driver, and loads the program on a GPU. */

#include "gpu.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum {
  CUDA_ERROR_OUT_OF_MEMORY = 2,
  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  CU_JIT_ERROR_LOG_BUFFER = 5,
  CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
};

struct Driver driver;

static pthread_mutex_t sharing = PTHREAD_MUTEX_INITIALIZER;
static bool has_driver;
static Loaded *all_loaded;

OngrainStatus checked(OngrainContext *context, const char *function, int result) {
  if (!result) return ONGRAIN_OK;
  const char *meaning;
  if (driver.cuGetErrorString(result, &meaning)) meaning = "unknown";
  bool is_full = result == CUDA_ERROR_OUT_OF_MEMORY;
  return fail(context, is_full ? ONGRAIN_OUT_OF_MEMORY : ONGRAIN_BAD_DEVICE,
              "%s gave CUDA's error %d: %s", function, result, meaning);
}

void pop_context(void) { driver.cuCtxPopCurrent(&(void *){NULL}); }

static OngrainStatus no_driver(OngrainContext *context) {
  return fail(context, ONGRAIN_BAD_DEVICE,
              "this library needs NVIDIA's driver, for CUDA 12.0 or newer: %s", dlerror());
}

/* It has threads of its own, so it is never closed. */
static OngrainStatus open_driver(OngrainContext *context) {
  if (has_driver) return ONGRAIN_OK;
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) return no_driver(context);
#define FIND(name, version, ...) \
  if (!(driver.name = dlsym(library, #name version))) return no_driver(context);
  DRIVER_FUNCTIONS(FIND)
  TRY(CU(context, cuInit, 0));
  has_driver = true;
  return ONGRAIN_OK;
}

static OngrainStatus check_architecture(OngrainContext *context, const Loaded *loaded) {
  int major, minor, gpu = loaded->handle;
  TRY(CU(context, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu));
  TRY(CU(context, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu));
  int found = 10 * major + minor, wanted = on_gpu.architecture;
  if (found == wanted || (found > wanted && !on_gpu.is_only_for_it)) return ONGRAIN_OK;
  return fail(context, ONGRAIN_BAD_DEVICE,
              "this library is for sm_%d%s, and GPU %d is sm_%d; compile the model for that GPU",
              wanted, on_gpu.is_only_for_it ? " alone" : " or newer", loaded->ordinal, found);
}

static OngrainStatus load_function(OngrainContext *context, Loaded *loaded, size_t n) {
  const Function *source = &on_gpu.functions[n];
  char log[512] = "\n";
  int options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log + 1, (void *)(sizeof log - 2)}, *module;
  OngrainStatus status = CU(context, cuModuleLoadDataEx, &module, source->code, 2, options, values);
  if (status) {
    if (log[1]) strncat(context->error, log, sizeof context->error - strlen(context->error) - 1);
    return status;
  }
  loaded->code[n].module = module;
  TRY(CU(context, cuModuleGetFunction, &loaded->code[n].function, module, source->name));
  return CU(context, cuFuncSetAttribute, loaded->code[n].function,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, source->shared_bytes);
}

static OngrainStatus upload_weights(OngrainContext *context, Loaded *loaded) {
  char *mapped = NULL;
  TRY(map_weights(context, &mapped));
  if (!mapped) return ONGRAIN_OK;
  OngrainStatus status = allocate(context, program.weights_bytes, &loaded->weights);
  if (!status)
    status = copy_and_wait(context, loaded->weights, true, mapped, false, program.weights_bytes);
  unmap_weights(mapped);
  return status;
}

static OngrainStatus load(OngrainContext *context, Loaded *loaded) {
  void *primary;
  TRY(CU(context, cuDeviceGet, &loaded->handle, loaded->ordinal));
  TRY(check_architecture(context, loaded));
  TRY(CU(context, cuDeviceGetAttribute, &loaded->processors,
         CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, loaded->handle));
  TRY(CU(context, cuDevicePrimaryCtxRetain, &primary, loaded->handle));
  loaded->primary = primary;
  TRY(CU(context, cuCtxPushCurrent, primary));
  OngrainStatus status = upload_weights(context, loaded);
  for (size_t n = 0; !status && n < on_gpu.function_count; n++)
    status = load_function(context, loaded, n);
  pop_context();
  return status;
}

static void discard(Loaded *loaded) {
  if (loaded->primary && !driver.cuCtxPushCurrent(loaded->primary)) {
    for (size_t n = 0; n < on_gpu.function_count; n++)
      if (loaded->code[n].module) driver.cuModuleUnload(loaded->code[n].module);
    release(loaded->weights);
    pop_context();
  }
  if (loaded->primary) driver.cuDevicePrimaryCtxRelease(loaded->handle);
  free(loaded);
}

static OngrainStatus find_or_load(OngrainContext *context, int ordinal, Loaded **result) {
  TRY(open_driver(context));
  Loaded *loaded = all_loaded;
  while (loaded && loaded->ordinal != ordinal) loaded = loaded->next;
  if (!loaded) {
    size_t bytes = sizeof *loaded + on_gpu.function_count * sizeof *loaded->code;
    if (!(loaded = calloc(1, bytes))) return out_of_memory(context, bytes);
    loaded->ordinal = ordinal;
    OngrainStatus status = load(context, loaded);
    if (status) {
      discard(loaded);
      return status;
    }
    loaded->next = all_loaded;
    all_loaded = loaded;
  }
  loaded->users++;
  *result = loaded;
  return ONGRAIN_OK;
}

OngrainStatus load_on(OngrainContext *context, int ordinal, Loaded **result) {
  pthread_mutex_lock(&sharing);
  OngrainStatus status = find_or_load(context, ordinal, result);
  pthread_mutex_unlock(&sharing);
  return status;
}

void unload(Loaded *loaded) {
  pthread_mutex_lock(&sharing);
  if (--loaded->users == 0) {
    Loaded **link = &all_loaded;
    while (*link != loaded) link = &(*link)->next;
    *link = loaded->next;
    discard(loaded);
  }
  pthread_mutex_unlock(&sharing);
}
