// Kernels that are right for some arguments and wrong for others.
// Regenerate with: nvcc -arch=sm_80 -ptx faults.cu

#define KERNEL extern "C" __global__ void

KERNEL shifted_copy(int *out, const int *in, int load_shift, int store_shift) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i + store_shift] = in[i + load_shift];
}

KERNEL wide_load(int4 *out, const char *in, int offset) { *out = *(const int4 *)(in + offset); }

KERNEL neighbour(int *out, int writers, int shift, int barrier) {
  __shared__ int values[64], spare[64];
  spare[threadIdx.x] = 0;
  if (threadIdx.x < writers) values[threadIdx.x] = threadIdx.x;
  if (barrier) __syncthreads();
  out[threadIdx.x] = values[(threadIdx.x + 1) % 64 + shift] + ((volatile int *)spare)[threadIdx.x];
}

KERNEL misaligned_shared(int *out, int offset) {
  __shared__ __align__(16) char bytes[16];
  *(volatile int *)(bytes + offset) = 1;
  *out = bytes[4];
}

// Without the second barrier, the next round overwrites what a neighbour has yet to read.
KERNEL rotate(int *out, int rounds, int barrier) {
  __shared__ int values[64];
  int mine = threadIdx.x;
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    values[threadIdx.x] = mine;
    __syncthreads();
    mine = values[(threadIdx.x + 1) % 64];
    if (barrier) __syncthreads();
  }
  out[threadIdx.x] = mine;
}

// Threads write one byte each. Block `faulty` makes thread 9 write thread 8's.
KERNEL bytes(int *out, int faulty) {
  __shared__ __align__(4) char values[32];
  values[threadIdx.x - (blockIdx.x == faulty && threadIdx.x == 9)] = threadIdx.x;
  __syncthreads();
  if (threadIdx.x < 8) out[blockIdx.x * 8 + threadIdx.x] = ((int *)values)[threadIdx.x];
}

KERNEL warp_exchange(int *out, int partner) {
  __shared__ int values[64];
  values[threadIdx.x] = threadIdx.x;
  __syncwarp();
  out[threadIdx.x] = values[threadIdx.x ^ partner];
}

KERNEL count_in_shared(int *out, int barrier) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  atomicAdd(&count, 1);
  if (barrier) __syncthreads();
  out[threadIdx.x] = *(volatile int *)&count;
}

KERNEL skipped_barrier(int *out, int waiters) {
  if (threadIdx.x < waiters) __syncthreads();
  out[threadIdx.x] = 1;
}

KERNEL barrier_in_loop(int *out, const int *rounds) {
#pragma unroll 1
  for (int round = 0; round < rounds[blockIdx.x * blockDim.x + threadIdx.x]; round++) __syncthreads();
  out[threadIdx.x] = 1;
}

KERNEL early_exit(int *out, int n) {
  __shared__ int values[64];
  if (threadIdx.x >= n) return;
  values[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = values[n - 1 - threadIdx.x];
}

KERNEL partial_shuffle(int *out, int takers, unsigned members) {
  int value = threadIdx.x;
  if (threadIdx.x < takers) value = __shfl_xor_sync(members, value, 1);
  out[threadIdx.x] = value;
}

KERNEL local_array(int *out, int filled, int index) {
  volatile int values[16];
  for (int i = 0; i < filled; i++) values[i] = i * threadIdx.x;
  out[threadIdx.x] = values[index];
}

extern "C" __global__ void __launch_bounds__(64) bounded(int *out) { out[threadIdx.x] = 1; }
