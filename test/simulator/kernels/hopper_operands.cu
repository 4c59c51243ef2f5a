// Witnesses for wgmma's pairs of 8-bit types, and for TMA's im2col mode and tf32. As in hopper.cu,
// CUTLASS 4.2 decides everything. Regenerate with: python rebuild.py hopper_operands

#include "hopper.cuh"

#include <cutlass/conv/collective/collective_builder.hpp>
#include <cutlass/conv/convnd_problem_shape.hpp>
#include <cutlass/conv/kernel/conv_universal.hpp>

// d += a @ b.T, 64 x 16 over a depth of 64. Threads write both operands, in different swizzles.
template <class A, class B, class D> __device__ void pair_product(const A *a, const B *b, D *d) {
  __shared__ __align__(1024) char memory[80 * 64];
  auto left = make_tensor(make_smem_ptr<A>(memory),
                          tile_to_shape(GMMA::Layout_K_SW64_Atom<A>{}, Shape<_64, _64>{}));
  auto right = make_tensor(make_smem_ptr<B>(memory + 64 * 64),
                           tile_to_shape(GMMA::Layout_K_SW32_Atom<B>{}, Shape<_16, _64>{}));
#pragma unroll 1
  for (int at = threadIdx.x; at < 64 * 64; at += 128) {
    left(at / 64, at % 64) = a[at];
    if (at < 16 * 64) right(at / 64, at % 64) = b[at];
  }
  cutlass::arch::fence_view_async_shared();
  __syncthreads();

  auto mma = make_tiled_mma(GMMA::ss_op_selector<A, B, D, Shape<_64, _16, _64>>());
  auto thread = mma.get_slice(threadIdx.x);
  auto total = thread.partition_C(make_tensor(d, Shape<_64, _16>{}, LayoutRight{}));
  auto sums = thread.make_fragment_C(total);
  copy(total, sums);
  warpgroup_fence_operand(sums);
  warpgroup_arrive();
  gemm(mma, thread.partition_fragment_A(left), thread.partition_fragment_B(right), sums);
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(sums);
  copy(sums, total);
}

using s8 = int8_t;
using u8 = uint8_t;
using e4m3 = cutlass::float_e4m3_t;
using e5m2 = cutlass::float_e5m2_t;
#define PAIR(A, B, D) \
  KERNEL A##_##B(const A *a, const B *b, D *d) { pair_product(a, b, d); }
PAIR(s8, u8, int) PAIR(u8, s8, int) PAIR(u8, u8, int)
PAIR(e4m3, e5m2, float) PAIR(e5m2, e4m3, float) PAIR(e5m2, e5m2, float)

// CUTLASS's convolution, as it ships: channels last, 64 bytes of them in a step.
template <class Element, class Order, int axes> struct Convolution {
  static constexpr auto FORWARD = cutlass::conv::Operator::kFprop;
  static constexpr int VECTOR = 16 / sizeof(Element);
  using Tile = Shape<_64, _64, Shape<Int<4 * VECTOR>>>;
  using Cluster = Shape<_1, _1, _1>;
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, Order, 4, float, Order, 4,
      cutlass::epilogue::TmaWarpSpecialized>::CollectiveOp;
  using Mainloop = typename cutlass::conv::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, FORWARD, Element, Order, VECTOR, Element,
      Order, VECTOR, float, Tile, Cluster, cutlass::conv::collective::StageCount<4>,
      cutlass::conv::collective::KernelScheduleAuto>::CollectiveOp;
  using Problem = cutlass::conv::ConvProblemShape<FORWARD, axes>;
  using Kernel = cutlass::conv::kernel::ConvUniversal<Problem, Mainloop, Epilogue>;
  using List = std::initializer_list<int>;

  static void print(const char *name, List image, List filters, List before, List after,
                    List strides, List dilations) {
    Problem problem(cutlass::conv::Mode::kCrossCorrelation, image, filters, before, after, strides,
                    dilations, 1);
    typename Kernel::StrideD result;
    for_each(make_seq<axes + 1>{}, [&](auto n) { get<0, n>(result) = problem.stride_C[axes - n]; });
    typename Kernel::Arguments arguments{problem,
                                         {array_at<Element>(1), array_at<Element>(2)},
                                         {{}, nullptr, result, array_at<float>(3), result}};
    static auto params = Kernel::to_underlying_arguments(arguments, nullptr);
    print_launch(name, Kernel::get_grid_shape(params), Kernel::MaxThreadsPerBlock,
                 Kernel::SharedStorageSize, params);
  }
};

#define CONVOLUTION(name, Element, Order, axes)                                 \
  using name##_t = Convolution<Element, cutlass::layout::Order, axes>;          \
  KERNEL name(const __grid_constant__ name##_t::Kernel::Params params) {        \
    extern __shared__ __align__(1024) char shared[];                            \
    name##_t::Kernel{}(params, shared);                                         \
  }
CONVOLUTION(line, half_t, TensorNWC, 1)
CONVOLUTION(plane, float, TensorNHWC, 2)
CONVOLUTION(volume, half_t, TensorNDHWC, 3)

int main() {
  line_t::print("line", {3, 70, 40}, {16, 4, 40}, {5}, {2}, {3}, {2});
  plane_t::print("plane", {3, 11, 14, 16}, {16, 3, 2, 16}, {2, 0}, {1, 3}, {2, 1}, {1, 3});
  volume_t::print("volume", {2, 4, 5, 9, 32}, {16, 2, 1, 3, 32}, {1, 0, 1}, {0, 0, 2}, {1, 1, 2},
                  {2, 1, 1});
}
