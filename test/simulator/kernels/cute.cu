// A witness for each form of mma.sync, ldmatrix and cp.async. Which lane holds or names which
// element is decided by the CuTe headers of CUTLASS 4.2, and nowhere in this file.
// Regenerate with: pip install --no-deps --target cutlass nvidia-cutlass==4.2.0.0
//   export CPATH=cutlass/cutlass_library/source/include
//   nvcc -std=c++17 --expt-relaxed-constexpr -arch=sm_80 -ptx cute.cu

#include <cute/tensor.hpp>

using namespace cute;

#define KERNEL extern "C" __global__ void

// d += a @ b.T by one instruction, whose fragments are filled by plain loads. All are row-major.
template <class Operation, class A, class B, class Sum>
__device__ void multiply(Sum *d, const A *a, const B *b) {
  auto [m, n, k] = typename MMA_Traits<Operation>::Shape_MNK{};
  auto mma = make_tiled_mma(Operation{});
  auto lane = mma.get_slice(threadIdx.x);
  auto left = lane.partition_A(make_tensor(a, make_shape(m, k), LayoutRight{}));
  auto right = lane.partition_B(make_tensor(b, make_shape(n, k), LayoutRight{}));
  auto total = lane.partition_C(make_tensor(d, make_shape(m, n), LayoutRight{}));
  auto held_left = lane.make_fragment_A(left);
  auto held_right = lane.make_fragment_B(right);
  auto sums = lane.make_fragment_C(total);
  copy(left, held_left);
  copy(right, held_right);
  copy(total, sums);
  gemm(mma, held_left, held_right, sums);
  copy(sums, total);
}

#define MULTIPLY(name, Operation, A, B, Sum) \
  KERNEL name(Sum *d, const A *a, const B *b) { multiply<Operation>(d, a, b); }

MULTIPLY(mma_f16, SM80_16x8x16_F32F16F16F32_TN, half_t, half_t, float)
MULTIPLY(mma_bf16, SM80_16x8x16_F32BF16BF16F32_TN, bfloat16_t, bfloat16_t, float)
MULTIPLY(mma_tf32, SM80_16x8x8_F32TF32TF32F32_TN, tfloat32_t, tfloat32_t, float)
MULTIPLY(mma_s8_s8, SM80_16x8x32_S32S8S8S32_TN, int8_t, int8_t, int)
MULTIPLY(mma_s8_u8, SM80_16x8x32_S32S8U8S32_TN, int8_t, uint8_t, int)
MULTIPLY(mma_u8_s8, SM80_16x8x32_S32U8S8S32_TN, uint8_t, int8_t, int)
MULTIPLY(mma_u8_u8, SM80_16x8x32_S32U8U8S32_TN, uint8_t, uint8_t, int)

// d = a @ b.T, 16 x 8, over a depth of 48. Slices of a, 16 deep, go through shared memory by Copy
// and into registers by Load. b takes plain loads, so that a wrong order in a cannot cancel out.
// A Copy that fills with zeros reads a only as far as `depth`.
template <class Copy, class Load, class Order, bool fills>
__device__ void staged(float *d, const half_t *a, const half_t *b, int depth) {
  __shared__ __align__(16) half_t memory[16 * 16];
  auto tile = Shape<_16, _16>{};
  auto slice = make_tensor(make_smem_ptr(memory), tile, Order{});
  auto whole_a = make_tensor(make_gmem_ptr(a), Shape<_16, Int<48>>{}, Order{});
  auto whole_b = make_tensor(make_gmem_ptr(b), Shape<_8, Int<48>>{}, LayoutRight{});

  using Atom = Copy_Atom<Copy, half_t>;
  using Run = Int<Atom::NumValSrc>;
  constexpr bool by_rows = is_same_v<Order, LayoutRight>;
  using Lanes = conditional_t<by_rows, Shape<_16, _2>, Shape<_2, _16>>;
  using Values = conditional_t<by_rows, Shape<_1, Run>, Shape<Run, _1>>;
  auto copier = make_tiled_copy(Atom{}, make_layout(Lanes{}, Order{}), Layout<Values>{});
  auto copying = copier.get_slice(threadIdx.x);
  auto places = copying.partition_S(make_identity_tensor(tile));

  auto mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN{});
  auto lane = mma.get_slice(threadIdx.x);
  auto loader = make_tiled_copy_A(Copy_Atom<Load, half_t>{}, mma);
  auto loading = loader.get_slice(threadIdx.x);
  auto total = lane.partition_C(make_tensor(d, Shape<_16, _8>{}, LayoutRight{}));
  auto left = lane.partition_fragment_A(slice);
  auto sums = lane.make_fragment_C(total);
  clear(sums);
#pragma unroll 1
  for (int step = 0; step < 3; ++step) {
    auto from = copying.partition_S(local_tile(whole_a, tile, make_coord(0, step)));
    auto is_inside = [&](auto place) { return 16 * step + get<1>(place) < depth; };
    if constexpr (fills) {
      copy_if(copier, lazy::transform(places, is_inside), from, copying.partition_D(slice));
    } else {
      copy(copier, from, copying.partition_D(slice));
    }
    cp_async_fence();
    cp_async_wait<0>();
    __syncthreads();
    copy(loader, loading.partition_S(slice), loading.retile_D(left));
    auto column = lane.partition_B(local_tile(whole_b, Shape<_8, _16>{}, make_coord(0, step)));
    auto right = lane.make_fragment_B(column);
    copy(column, right);
    gemm(mma, left, right, sums);
    __syncthreads();
  }
  copy(sums, total);
}

#define STAGED(name, Copy, Load, Order, fills)                         \
  KERNEL name(float *d, const half_t *a, const half_t *b, int depth) { \
    staged<Copy, Load, Order, fills>(d, a, b, depth);                  \
  }

STAGED(x1_copy4, SM80_CP_ASYNC_CACHEALWAYS<uint32_t>, SM75_U32x1_LDSM_N, LayoutRight, false)
STAGED(x2_fill8, SM80_CP_ASYNC_CACHEALWAYS_ZFILL<uint64_t>, SM75_U32x2_LDSM_N, LayoutRight, true)
STAGED(x4_copy16, SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>, SM75_U32x4_LDSM_N, LayoutRight, false)
STAGED(x1_trans_fill4, SM80_CP_ASYNC_CACHEALWAYS_ZFILL<uint32_t>, SM75_U16x2_LDSM_T, LayoutLeft, true)
STAGED(x2_trans_copy8, SM80_CP_ASYNC_CACHEALWAYS<uint64_t>, SM75_U16x4_LDSM_T, LayoutLeft, false)
STAGED(x4_trans_fill16, SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint128_t>, SM75_U16x8_LDSM_T, LayoutLeft, true)
