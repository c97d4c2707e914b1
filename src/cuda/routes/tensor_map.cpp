#include "cuda/routes/tensor_map.hpp"

#include "cuda/runtime/driver.hpp"

namespace baton::cuda {
namespace {

int64_t reach_of(const Window& window, int axis) { return (window.size[axis] - 1) * window.dilation[axis]; }

// TMA converts nothing, so only the element's size matters.
CUtensorMapDataType type_of_size(int bytes) {
  switch (bytes) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

CUtensorMapSwizzle swizzle_of(int row_bytes) {
  if (row_bytes == 128) return CU_TENSOR_MAP_SWIZZLE_128B;
  return row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

}  // namespace

bool is_window_supported(const Window& window) {
  constexpr int64_t max_offset = 127;
  constexpr int64_t max_stride = 8;
  return std::ranges::all_of(std::array{0, 1}, [&](int axis) {
    return window.stride[axis] <= max_stride &&
           std::max({window.pad_before[axis], window.pad_after[axis], reach_of(window, axis)}) <= max_offset;
  });
}

CUtensorMap encode(const TensorMapShape& shape, void* address) {
  std::array<cuuint64_t, 4> extents{};
  std::ranges::copy(shape.extents, extents.begin());
  std::array<cuuint64_t, 3> strides{};
  for (int axis = 0; axis < 3; ++axis) {
    strides[axis] = extents[axis + 1] == 1 ? full_alignment : shape.strides[axis] * shape.element_bytes;
  }
  const CUtensorMapDataType type = type_of_size(shape.element_bytes);
  const CUtensorMapSwizzle swizzle = swizzle_of(shape.box_columns * shape.element_bytes);
  // Fetching 256 bytes at a time slows skinny products by 5%, and those with straddling rows by 10%, on an H200.
  constexpr CUtensorMapL2promotion promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  std::array<cuuint32_t, 4> steps{1, 1, 1, 1};

  CUtensorMap map;
  if (!shape.window) {
    const std::array<cuuint32_t, 4> box{
        static_cast<cuuint32_t>(shape.box_columns), static_cast<cuuint32_t>(shape.box_rows),
        static_cast<cuuint32_t>(shape.box_planes[0]), static_cast<cuuint32_t>(shape.box_planes[1])};
    driver().cuTensorMapEncodeTiled(&map, type, 4, address, extents.data(), strides.data(), box.data(), steps.data(),
                                    CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
                                    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
  }

  // The windows' corners range from `lower` to `upper` past the image's last pixel. The width comes first.
  std::array<int, 2> lower{};
  std::array<int, 2> upper{};
  for (const int axis : {0, 1}) {
    lower[1 - axis] = static_cast<int>(-shape.window->pad_before[axis]);
    upper[1 - axis] = static_cast<int>(shape.window->pad_after[axis] - reach_of(*shape.window, axis));
    steps[2 - axis] = shape.window->stride[axis];
  }
  driver().cuTensorMapEncodeIm2col(&map, type, 4, address, extents.data(), strides.data(), lower.data(), upper.data(),
                                   shape.box_columns, shape.box_rows, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                   swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

}  // namespace baton::cuda
