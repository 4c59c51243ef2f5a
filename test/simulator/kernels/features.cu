// What CUDA programs use beyond arithmetic: warps, atomics, calls, tables and other spaces.
// Regenerate with: nvcc -arch=sm_80 -ptx features.cu

#define KERNEL extern "C" __global__ void

KERNEL coordinates(int *out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int *mine = out + 6 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
  mine[0] = blockIdx.z, mine[1] = blockIdx.y, mine[2] = blockIdx.x;
  mine[3] = threadIdx.z, mine[4] = threadIdx.y, mine[5] = threadIdx.x;
}

KERNEL row_sums(float *out, const float4 *__restrict__ in, int quads) {
  __shared__ float partial[8];
  float sum = 0;
  for (int k = threadIdx.x; k < quads; k += blockDim.x) {
    float4 v = in[blockIdx.x * quads + k];
    sum += v.x + v.y + v.z + v.w;
  }
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < blockDim.x / 32; warp++) sum += partial[warp];
    out[blockIdx.x] = sum;
  }
}

KERNEL collectives(int *out, const int *in) {
  int t = threadIdx.x, v = in[t], n = blockDim.x;
  out[0 * n + t] = __shfl_up_sync(~0u, v, 3, 8);
  out[1 * n + t] = __shfl_down_sync(~0u, v, 3, 16);
  out[2 * n + t] = __shfl_xor_sync(~0u, v, 5);
  out[3 * n + t] = __shfl_sync(~0u, v, v, 16);
  out[4 * n + t] = __ballot_sync(~0u, v & 1);
  out[5 * n + t] = __any_sync(~0u, t == 40) + 2 * __all_sync(~0u, t != 40);
  out[6 * n + t] = __reduce_add_sync(t % 2 ? 0xAAAAAAAA : 0x55555555, v);
  out[7 * n + t] = __match_any_sync(~0u, v % 3);
  out[8 * n + t] = __syncthreads_count(v & 1);
  out[9 * n + t] = t % 4 ? 0 : __activemask();
}

KERNEL histogram(int *counts, float *sums, int *ticket, int *tickets, float *largest, const int *in) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, bin = in[i] % 7;
  atomicAdd(counts + bin, 1);
  atomicAdd(sums + bin, in[i]);
  tickets[i] = atomicAdd(ticket, 1);
  int *word = (int *)(largest + bin), seen = *word, expected;
  do {
    expected = seen;
    seen = atomicCAS(word, expected, __float_as_int(fmaxf(__int_as_float(expected), in[i])));
  } while (seen != expected);
}

struct Settings {
  short bias;
  float weights[5];
};
__constant__ int primes[5] = {2, 3, 5, 7, 11};
__device__ double halves[3] = {0.5, 0.25, 0.125};

KERNEL tables(float *out, const __grid_constant__ Settings settings, float scale, long long big) {
  int t = threadIdx.x;
  out[t] = scale * settings.weights[t % 5] + settings.bias + primes[t % 5] + halves[t % 3] + (big >> 40);
}

struct Pair {
  int steps;
  long long peak;
};

__device__ __noinline__ Pair collatz(long long n) {
  Pair result = {0, n};
  for (; n != 1; result.steps++) {
    n = n % 2 ? 3 * n + 1 : n / 2;
    result.peak = max(result.peak, n);
  }
  return result;
}

KERNEL calls(long long *out) {
  Pair pair = {-1, -1};
  if (threadIdx.x % 3) pair = collatz(threadIdx.x);
  out[2 * threadIdx.x] = pair.steps;
  out[2 * threadIdx.x + 1] = pair.peak;
}

__device__ __noinline__ void triple(int *pointer) { *pointer *= 3; }

// One instruction reaches global, shared and local memory in different lanes.
KERNEL generic(int *data) {
  __shared__ int shared[32];
  int t = threadIdx.x, local = 200 + t;
  shared[t] = 100 + t;
  triple(t % 3 == 0 ? data + t : t % 3 == 1 ? shared + t : &local);
  data[t] += shared[t] + local;
}

KERNEL wide_product(unsigned long long *out, const unsigned long long *in) {
  const unsigned __int128 *wide = (const unsigned __int128 *)in;
  unsigned __int128 a = wide[2 * threadIdx.x], b = wide[2 * threadIdx.x + 1];
  ((unsigned __int128 *)out)[threadIdx.x] = a * b + a - b;
}
