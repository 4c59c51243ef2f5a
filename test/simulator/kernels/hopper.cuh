// What CUTLASS's witnesses for Hopper share: a host that needs no GPU, and prints their launches.

#define CUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL
#define CUTLASS_ENABLE_GDC_FOR_SM90
#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/util/packed_stride.hpp>

#include <string>
#include <vector>

using namespace cute;

#define KERNEL extern "C" __global__ void

// The arrays are at these multiples of 2^40.
template <class T> T *array_at(uint64_t number) { return reinterpret_cast<T *>(number << 40); }

// In the driver's place. It keeps what it was asked for, and leaves a mark in the map.
std::vector<std::string> maps;
constexpr uint64_t MARK = 0x70614d726f736e00;

template <class T> std::string listed(const T *values, int count) {
  std::string text;
  for (int at = 0; at < count; ++at) text += (at ? ", " : "") + std::to_string(values[at]);
  return "[" + text + "]";
}

// As the simulator's TensorMap takes it. The types that are used have 2 bytes, or 4.
CUresult keep(CUtensorMap *map, CUtensorMapDataType type, int rank, void *base,
              const cuuint64_t *extents, const cuuint64_t *strides, std::string box,
              CUtensorMapSwizzle swizzle, std::string windows) {
  bool is_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  map->opaque[0] = MARK + maps.size();
  maps.push_back(std::to_string(uint64_t(base)) +
                 (is_tf32 || type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32 ? ", 4, " : ", 2, ") +
                 listed(extents, rank) + ", " + listed(strides, rank - 1) + ", " + box + ", " +
                 std::to_string(swizzle ? 16 << swizzle : 0) + (is_tf32 ? ", 0, true" : ", 0, false") +
                 ", [" + windows + "]");
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *base, const cuuint64_t *extents, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  return keep(map, type, rank, base, extents, strides, listed(box, rank), swizzle, "");
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                 void *base, const cuuint64_t *extents, const cuuint64_t *strides,
                                 const int *lower, const int *upper, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t *steps, CUtensorMapInterleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                 CUtensorMapFloatOOBfill) {
  std::string windows;
  for (int axis = 0; axis < rank - 2; ++axis) {
    int window[] = {lower[axis], upper[axis], int(steps[axis + 1])};
    windows += (axis ? ", " : "") + listed(window, 3);
  }
  cuuint32_t box[] = {channels, pixels};
  return keep(map, type, rank, base, extents, strides, listed(box, 2), swizzle, windows);
}

// The parameter's words that are not 0, and its tensor maps, by their offsets.
template <class Params>
void print_launch(const char *name, dim3 grid, int threads, int shared, const Params &params) {
  printf("// %s: {\"grid\": [%d, %d, %d], \"block\": %d, \"shared\": %d, \"size\": %zu, \"words\": {",
         name, grid.x, grid.y, grid.z, threads, shared, sizeof params);
  auto words = reinterpret_cast<const uint64_t *>(&params);
  for (size_t at = 0, count = 0; at < sizeof params / 8; ++at) {
    if (words[at] - MARK < maps.size()) {
      printf("%s\"%zu\": [%s]", count++ ? ", " : "", 8 * at, maps[words[at] - MARK].c_str());
      at += 15;
    } else if (words[at]) {
      printf("%s\"%zu\": %lu", count++ ? ", " : "", 8 * at, words[at]);
    }
  }
  printf("}}\n");
}
