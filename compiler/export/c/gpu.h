#include "library.h"

/* A module of PTX, and its one function. */
typedef struct {
  const char *name, *code;
  unsigned shared_bytes;
} Function;

typedef struct {
  size_t buffer;
  int data_type, swizzle; /* The driver's. */
  unsigned rank;
  int64_t offset, extents[5], strides[4]; /* Operands. */
  uint32_t box[5], steps[5];
  bool has_windows; /* For im2col, which has these corners. */
  int lower[3], upper[3];
} TensorMap;

/* Its parameters are its tensor maps, and then its buffers. The plan has its count of blocks. */
typedef struct {
  size_t function, buffers, map_count;
  size_t first_map; /* Among those of all launches. */
  unsigned block[3], shared_bytes;
  unsigned resident;    /* On an SM, if any grid is right. Otherwise 0. */
  bool may_start_early; /* It waits by itself for the launch before. */
  const TensorMap *maps;
} Launch;

/* What tables.py writes for a GPU. The plan's kernels are Launches. */
extern const struct GpuProgram {
  int architecture;     /* Such as 90. */
  bool is_only_for_it;  /* Otherwise the driver compiles the code for later ones too. */
  size_t map_count, function_count;
  const Function *functions;
} on_gpu;

/* driver.c. The driver is looked for only when a context is made, so its absence is an error like
 * another. Its handles and a GPU's addresses are all pointers here. */

typedef struct {
  int id;
  _Alignas(8) int value[16];
} LaunchAttribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
  const LaunchAttribute *attributes;
  unsigned attribute_count;
} LaunchConfig;

#define DRIVER_FUNCTIONS(X)                                                                     \
  X(cuInit, "", unsigned)                                                                       \
  X(cuGetErrorString, "", int, const char **)                                                   \
  X(cuDeviceGet, "", int *, int)                                                                \
  X(cuDeviceGetAttribute, "", int *, int, int)                                                  \
  X(cuDevicePrimaryCtxRetain, "", void **, int)                                                 \
  X(cuDevicePrimaryCtxRelease, "_v2", int)                                                      \
  X(cuCtxPushCurrent, "_v2", void *)                                                            \
  X(cuCtxPopCurrent, "_v2", void **)                                                            \
  X(cuMemAlloc, "_v2", char **, size_t)                                                         \
  X(cuMemFree, "_v2", char *)                                                                   \
  X(cuMemcpyHtoDAsync, "_v2", char *, const char *, size_t, void *)                             \
  X(cuMemcpyDtoHAsync, "_v2", char *, const char *, size_t, void *)                             \
  X(cuMemcpyDtoDAsync, "_v2", char *, const char *, size_t, void *)                             \
  X(cuStreamSynchronize, "", void *)                                                            \
  X(cuModuleLoadDataEx, "", void **, const char *, unsigned, int *, void **)                    \
  X(cuModuleUnload, "", void *)                                                                 \
  X(cuModuleGetFunction, "", void **, void *, const char *)                                     \
  X(cuFuncSetAttribute, "", void *, int, int)                                                   \
  X(cuTensorMapEncodeTiled, "", void *, int, uint32_t, char *, const uint64_t *,                \
    const uint64_t *, const uint32_t *, const uint32_t *, int, int, int, int)                   \
  X(cuTensorMapEncodeIm2col, "", void *, int, uint32_t, char *, const uint64_t *,               \
    const uint64_t *, const int *, const int *, uint32_t, uint32_t, const uint32_t *, int, int, \
    int, int)                                                                                   \
  X(cuLaunchKernelEx, "", const LaunchConfig *, void *, void **, void **)                       \
  X(cuLaunchKernel, "", void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,     \
    unsigned, void *, void **, void **)

extern struct Driver {
#define FIELD(name, version, ...) int (*name)(__VA_ARGS__);
  DRIVER_FUNCTIONS(FIELD)
} driver;

/* Calls one of those, and gives its failure to the context. */
#define CU(context, name, ...) checked(context, #name, driver.name(__VA_ARGS__))
OngrainStatus checked(OngrainContext *, const char *function, int result);

/* The code and the constants on one GPU, which its contexts share. */
typedef struct Loaded {
  struct Loaded *next;
  size_t users;
  int ordinal, handle, processors;
  void *primary; /* The driver's context, which frameworks use too. */
  char *weights;
  struct {
    void *module, *function;
  } code[];
} Loaded;

OngrainStatus load_on(OngrainContext *, int ordinal, Loaded **);
void unload(Loaded *);
void pop_context(void);

/* gpu.c. At least one side is on the GPU. */
OngrainStatus copy_and_wait(OngrainContext *, char *target, bool to_gpu, const char *source,
                            bool from_gpu, size_t bytes);
