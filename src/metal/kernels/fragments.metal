// 8x8 matrices of f32, each spread over the 32 lanes of a SIMD-group. A lane holds two neighbours in one row.
//
// Apple does not document which two. This is the layout that MLX relies on for all of Apple's GPUs, and a route's probe
// confirms it on the device before the route is used.
using Fragment = metal::simdgroup_float8x8;

enum : int { fragment_size = 8 };

// Bits 1, 2 and 4 of the lane give the row, and bits 0 and 3 the first column.
inline int fragment_row(int lane) { return (lane >> 1 & 3) | (lane >> 2 & 4); }
inline int fragment_column(int lane) { return (lane << 1 & 2) | (lane >> 1 & 4); }

inline Fragment zero_fragment() { return metal::make_filled_simdgroup_matrix<float, 8, 8>(0.0f); }

// Loading by lane, and not by `simdgroup_load`, widens the elements and takes a tile in either orientation.
template <int row_stride, int column_stride>
inline void load_fragment(thread Fragment& loaded, threadgroup const Element* corner, int lane) {
  threadgroup const Element* own = corner + fragment_row(lane) * row_stride + fragment_column(lane) * column_stride;
  UNROLL for (int i = 0; i < 2; ++i) loaded.thread_elements()[i] = ElementFormat::load(own[i * column_stride]);
}
