// Witnesses for wgmma, TMA and mbarriers. CUTLASS 4.2 decides every layout, descriptor and tensor
// map, and the last kernel is its own. The host's part needs no GPU: it prints how each kernel is
// launched, which heads the PTX. Regenerate with: python rebuild.py hopper

#include "hopper.cuh"

constexpr auto ALONG_K = GMMA::Major::K, ALONG_MN = GMMA::Major::MN;

// d = a @ b.T, 64 x 32 over a depth of 64. `a` comes by TMA, in the given swizzle and major.
// Threads write `b`, always in the same layout, so that errors cannot cancel.
template <class Atom, GMMA::Major major> struct Swizzled {
  using Order = conditional_t<major == ALONG_K, LayoutRight, LayoutLeft>;
  using Left = decltype(tile_to_shape(Atom{}, Shape<_64, _64>{}));
  using Right = decltype(tile_to_shape(GMMA::Layout_K_SW128_Atom<half_t>{}, Shape<_32, _64>{}));

  static auto describe() {
    auto a = make_tensor(array_at<half_t>(1), Shape<_64, _64>{}, Order{});
    return make_tma_copy(SM90_TMA_LOAD{}, a, Left{});
  }

  struct Params {
    decltype(describe()) tma;
    const half_t *b;
    float *d;
  };

  static __device__ void run(const Params &params) {
    __shared__ __align__(1024) half_t memory[96 * 64];
    __shared__ uint64_t barrier;
    auto left = make_tensor(make_smem_ptr(memory), Left{});
    auto right = make_tensor(make_smem_ptr(memory + 64 * 64), Right{});
    if (threadIdx.x == 0) {
      auto part = params.tma.get_slice(0);
      auto a = params.tma.get_tma_tensor(Shape<_64, _64>{});
      initialize_barrier(barrier, 1);
      cutlass::arch::fence_barrier_init();
      set_barrier_transaction_bytes(barrier, 64 * 64 * sizeof(half_t));
      copy(params.tma.with(barrier), part.partition_S(a), part.partition_D(left));
    }
#pragma unroll 1
    for (int at = threadIdx.x; at < 32 * 64; at += 128) right(at / 64, at % 64) = params.b[at];
    cutlass::arch::fence_view_async_shared();
    __syncthreads();
    wait_barrier(barrier, 0);

    auto mma = make_tiled_mma(SM90_64x32x16_F32F16F16_SS<major, ALONG_K>{});
    auto thread = mma.get_slice(threadIdx.x);
    auto total = thread.partition_C(make_tensor(params.d, Shape<_64, _32>{}, LayoutRight{}));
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
};

#define EACH_SWIZZLE(F) \
  F(K, INTER) F(K, SW32) F(K, SW64) F(K, SW128) F(MN, INTER) F(MN, SW32) F(MN, SW64) F(MN, SW128)
#define DEFINE(major, swizzle)                                                                 \
  using major##swizzle = Swizzled<GMMA::Layout_##major##_##swizzle##_Atom<half_t>, ALONG_##major>; \
  KERNEL major##_##swizzle(const __grid_constant__ major##swizzle::Params params) {            \
    major##swizzle::run(params);                                                               \
  }
EACH_SWIZZLE(DEFINE)

// CUTLASS's ping-pong product of bf16: persistent, with a producer and two consumers that trade
// registers, a ring of three slots, stores by stmatrix and TMA, and a wait for the launch before.
using TileShape = Shape<_64, _64, _64>;
using Cluster = Shape<_1, _1, _1>;
using Rows = cutlass::layout::RowMajor;
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, TileShape, Cluster,
    cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, Rows, 8, bfloat16_t, Rows,
    8, cutlass::epilogue::TmaWarpSpecialized>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, bfloat16_t, Rows, 8, bfloat16_t, Rows, 8,
    float, TileShape, Cluster, cutlass::gemm::collective::StageCount<3>,
    cutlass::gemm::KernelTmaWarpSpecializedPingpong>::CollectiveOp;
using PingPong = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int>, Mainloop, Epilogue>;

KERNEL __launch_bounds__(384, 1) ping_pong(const __grid_constant__ PingPong::Params params) {
  extern __shared__ __align__(1024) char shared[];
  PingPong{}(params, shared);
}

#define PRINT(major, swizzle)                                                          \
  static major##swizzle::Params major##swizzle##_params{                               \
      major##swizzle::describe(), array_at<half_t>(2), array_at<float>(3)};            \
  print_launch(#major "_" #swizzle, 1, 128, 0, major##swizzle##_params);

int main() {
  EACH_SWIZZLE(PRINT)
  int m = 150, n = 136, k = 296;
  PingPong::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGemm,
      {m, n, k},
      {array_at<bfloat16_t>(1), cutlass::make_cute_packed_stride(PingPong::StrideA{}, {m, k, 1}),
       array_at<bfloat16_t>(2), cutlass::make_cute_packed_stride(PingPong::StrideB{}, {n, k, 1})},
      {{}, nullptr, {}, array_at<bfloat16_t>(3),
       cutlass::make_cute_packed_stride(PingPong::StrideD{}, {m, n, 1})}};
  arguments.hw_info.sm_count = arguments.hw_info.max_active_clusters = 2;
  static auto params = PingPong::to_underlying_arguments(arguments, nullptr);
  print_launch("ping_pong", PingPong::get_grid_shape(params), 384, PingPong::SharedStorageSize, params);
}
