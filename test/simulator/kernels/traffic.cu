// Kernels whose counters test_counters.py works out on paper.
// Regenerate with: nvcc -arch=sm_80 -ptx traffic.cu

#define KERNEL extern "C" __global__ void

__device__ int global_id() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL gather(float *out, const float *in, int n, int stride, int offset) {
  int i = global_id();
  if (i < n) out[i] = in[i * stride + offset];
}

KERNEL copy16(uint4 *out, const uint4 *__restrict__ in) { out[global_id()] = in[global_id()]; }

// Each block reads the same bytes of `in` twice, at two widths, and a part of what follows.
KERNEL mixed_widths(unsigned *out, const uint4 *in) {
  uint4 wide = in[threadIdx.x];
  unsigned narrow = ((const volatile unsigned char *)in)[threadIdx.x * 32 + 1];
  out[global_id()] = wide.x + wide.y + wide.z + wide.w + narrow;
}

KERNEL either(int *out, const int *even, const int *odd) {
  const int *in = threadIdx.x % 2 ? odd : even;
  out[threadIdx.x] = in[threadIdx.x / 2];
}

KERNEL naive_transpose(float *out, const float *in, int rows, int columns) {
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
  out[x * rows + y] = in[y * columns + x];
}

KERNEL tiled_transpose(float *out, const float *in, int rows, int columns, int pitch) {
  extern __shared__ float tile[];
  int x0 = blockIdx.x * 32, y0 = blockIdx.y * 32, x = threadIdx.x;
  for (int y = threadIdx.y; y < 32; y += 8)
    if (y0 + y < rows && x0 + x < columns) tile[y * pitch + x] = in[(y0 + y) * columns + x0 + x];
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += 8)
    if (x0 + y < columns && y0 + x < rows) out[(x0 + y) * rows + y0 + x] = tile[x * pitch + y];
}

// One warp fills shared memory, free of conflicts, and then each lane reads the item it is told to.
template <typename T>
__device__ void look_up(T *out, const T *in, const int *index) {
  __shared__ T table[1024];
  for (int i = threadIdx.x; i < 1024; i += 32) table[i] = in[i];
  __syncthreads();
  out[threadIdx.x] = table[index[threadIdx.x]];
}
KERNEL look_up1(char *out, const char *in, const int *index) { look_up(out, in, index); }
KERNEL look_up4(int *out, const int *in, const int *index) { look_up(out, in, index); }
KERNEL look_up8(int2 *out, const int2 *in, const int *index) { look_up(out, in, index); }
KERNEL look_up16(int4 *out, const int4 *in, const int *index) { look_up(out, in, index); }

// Lanes leave the loop at different times, and must store together.
KERNEL ragged_sum(int *out, const int *in, const int *length) {
  int sum = 0;
#pragma unroll 1
  for (int k = 0; k < length[threadIdx.x]; k++) sum += in[k * 32 + threadIdx.x];
  out[threadIdx.x] = sum;
}
