// Products on tensor cores, through CUDA's wmma interface.
// Regenerate with: nvcc -arch=sm_80 -ptx wmma.cu

#include <cuda_bf16.h>
#include <cuda_pipeline.h>
#include <mma.h>

using namespace nvcuda::wmma;

#define KERNEL extern "C" __global__ void

// d = a @ b + c. Each block is one warp and has one tile. Only b is column-major.
template <int M, int N, int K, class Element, class Stored, class Sum>
__device__ void product(Sum *d, const Stored *a, const Stored *b, const Sum *c, int n, int k) {
  int row = blockIdx.y * M, column = blockIdx.x * N;
  fragment<matrix_a, M, N, K, Element, row_major> left;
  fragment<matrix_b, M, N, K, Element, col_major> right;
  fragment<accumulator, M, N, K, Sum> sum;
  load_matrix_sync(sum, c + row * n + column, n, mem_row_major);
#pragma unroll 1
  for (int at = 0; at < k; at += K) {
    load_matrix_sync(left, a + row * k + at, k);
    load_matrix_sync(right, b + column * k + at, k);
    mma_sync(sum, left, right, sum);
  }
  store_matrix_sync(d + row * n + column, sum, n, mem_row_major);
}

#define PRODUCT(name, M, N, K, Element, Stored, Sum)                             \
  KERNEL name(Sum *d, const Stored *a, const Stored *b, const Sum *c, int n, int k) { \
    product<M, N, K, Element>(d, a, b, c, n, k);                                 \
  }

PRODUCT(halves, 16, 16, 16, half, half, float)
PRODUCT(only_halves, 32, 8, 16, half, half, half)
PRODUCT(brain_floats, 8, 32, 16, __nv_bfloat16, __nv_bfloat16, float)
PRODUCT(tensor_floats, 16, 16, 8, precision::tf32, float, float)
PRODUCT(bytes, 16, 16, 16, signed char, signed char, int)
PRODUCT(doubles, 8, 8, 4, double, double, double)

// d = relu(a.T @ b).T, in tiles of 32 x 32 for four warps. Slices of a and b, 32 deep, reach shared
// memory by asynchronous copies, one slice ahead of the product.
KERNEL staged(float *d, const half *a, const half *b, int m, int n, int k, int barriers) {
  __shared__ __align__(32) half slices[2][2][32][48];
  int warp = threadIdx.x / 32, depth = threadIdx.x / 4, piece = threadIdx.x % 4 * 8;
  int row = blockIdx.y * 32, column = blockIdx.x * 32;
  auto fetch = [&](int step) {
    if (step * 32 < k) {
      int at = step * 32 + depth;
      __pipeline_memcpy_async(&slices[step % 2][0][depth][piece], a + at * m + row + piece, 16);
      __pipeline_memcpy_async(&slices[step % 2][1][depth][piece], b + at * n + column + piece, 16);
    }
    __pipeline_commit();
  };
  fragment<matrix_a, 16, 16, 16, half, col_major> left;
  fragment<matrix_b, 16, 16, 16, half, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0.0f);
  fetch(0);
#pragma unroll 1
  for (int step = 0; step * 32 < k; ++step) {
    fetch(step + 1);
    __pipeline_wait_prior(1);
    if (barriers & 1) __syncthreads();
    for (int at = 0; at < 32; at += 16) {
      load_matrix_sync(left, &slices[step % 2][0][at][warp / 2 * 16], 48);
      load_matrix_sync(right, &slices[step % 2][1][at][warp % 2 * 16], 48);
      mma_sync(sum, left, right, sum);
    }
    if (barriers & 2) __syncthreads();
  }
  for (float &element : sum.x) element = fmaxf(element, 0.0f);
  float *corner = d + (column + warp % 2 * 16) * m + row + warp / 2 * 16;
  store_matrix_sync(corner, sum, m, mem_col_major);
}
