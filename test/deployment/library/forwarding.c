/* A driver that hands each call to the stand-in. NVIDIA's header gives each function its exported
 * name and its types, so a library is checked against those. */

#include <cuda.h>

int (*forward)(const char *name, const long long *arguments);

#define W(x) (long long)(x)
#define FORWARD(name, parameters, ...) \
  CUresult name parameters { return forward(#name, (long long[]){__VA_ARGS__}); }

FORWARD(cuInit, (unsigned a), a)
FORWARD(cuGetErrorString, (CUresult a, const char **out), W(out), a)
FORWARD(cuDeviceGet, (CUdevice *out, int a), W(out), a)
FORWARD(cuDeviceGetAttribute, (int *out, CUdevice_attribute a, CUdevice b), W(out), a, b)
FORWARD(cuDevicePrimaryCtxRetain, (CUcontext *out, CUdevice a), W(out), a)
FORWARD(cuDevicePrimaryCtxRelease, (CUdevice a), a)
FORWARD(cuCtxPushCurrent, (CUcontext a), W(a))
FORWARD(cuCtxPopCurrent, (CUcontext *out), W(out))
FORWARD(cuMemAlloc, (CUdeviceptr *out, size_t a), W(out), a)
FORWARD(cuMemFree, (CUdeviceptr a), a)
FORWARD(cuMemcpyHtoDAsync, (CUdeviceptr a, const void *b, size_t c, CUstream d), a, W(b), c, W(d))
FORWARD(cuMemcpyDtoHAsync, (void *a, CUdeviceptr b, size_t c, CUstream d), W(a), b, c, W(d))
FORWARD(cuMemcpyDtoDAsync, (CUdeviceptr a, CUdeviceptr b, size_t c, CUstream d), a, b, c, W(d))
FORWARD(cuStreamSynchronize, (CUstream a), W(a))
FORWARD(cuModuleLoadDataEx, (CUmodule *out, const void *a, unsigned b, CUjit_option *c, void **d),
        W(out), W(a), b, W(c), W(d))
FORWARD(cuModuleUnload, (CUmodule a), W(a))
FORWARD(cuModuleGetFunction, (CUfunction *out, CUmodule a, const char *b), W(out), W(a), W(b))
FORWARD(cuFuncSetAttribute, (CUfunction a, CUfunction_attribute b, int c), W(a), b, c)
FORWARD(cuTensorMapEncodeTiled,
        (CUtensorMap *out, CUtensorMapDataType a, cuuint32_t b, void *c, const cuuint64_t *d,
         const cuuint64_t *e, const cuuint32_t *f, const cuuint32_t *g, CUtensorMapInterleave h,
         CUtensorMapSwizzle i, CUtensorMapL2promotion j, CUtensorMapFloatOOBfill k),
        W(out), a, b, W(c), W(d), W(e), W(f), W(g), h, i, j, k)
FORWARD(cuTensorMapEncodeIm2col,
        (CUtensorMap *out, CUtensorMapDataType a, cuuint32_t b, void *c, const cuuint64_t *d,
         const cuuint64_t *e, const int *f, const int *g, cuuint32_t h, cuuint32_t i,
         const cuuint32_t *j, CUtensorMapInterleave k, CUtensorMapSwizzle l,
         CUtensorMapL2promotion m, CUtensorMapFloatOOBfill n),
        W(out), a, b, W(c), W(d), W(e), W(f), W(g), h, i, W(j), k, l, m, n)
FORWARD(cuLaunchKernelEx, (const CUlaunchConfig *a, CUfunction b, void **c, void **d),
        W(a), W(b), W(c), W(d))
FORWARD(cuLaunchKernel,
        (CUfunction a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f, unsigned g,
         unsigned h, CUstream i, void **j, void **k),
        W(a), b, c, d, e, f, g, h, W(i), W(j), W(k))
