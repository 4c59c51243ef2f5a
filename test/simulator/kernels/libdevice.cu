// libdevice's functions. Row k of `out` gets the k-th function of x, or of x and y.
// Regenerate with: nvcc -arch=sm_80 -ptx libdevice.cu

template <typename T>
__device__ void evaluate(T *out, const T *xs, const T *ys) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, n = gridDim.x * blockDim.x;
  T x = xs[i], y = ys[i];
  T results[] = {exp(x),  log(x),   tanh(x),  erf(x),    sin(x),      cos(x),    tan(x),
                 cbrt(x), expm1(x), log1p(x), pow(x, y), atan2(x, y), fmod(x, y)};
  for (int k = 0; k < 13; k++) out[k * n + i] = results[k];
}

extern "C" __global__ void float32(float *out, const float *x, const float *y) { evaluate(out, x, y); }
extern "C" __global__ void float64(double *out, const double *x, const double *y) { evaluate(out, x, y); }
