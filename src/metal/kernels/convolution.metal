// A convolution as implicit GEMM: a batch is a group, a row an output pixel, a column a filter, and depth runs over one
// filter's elements.
//
// Finding the tap and the channel of a depth takes two divisions, for which a GPU has no instruction. So a loop finds
// them once, for its start and its step, and then adds with carries.
using Batch = Index;
using Row = Pixel;

struct Depth {
  Index y;
  Index x;
  Index channel;
};

inline Batch batch_at(thread const Operands&, Index group) { return group; }
inline Row row_at(thread const Operands& at, Index row) { return pixel_at(at, row); }

inline Depth depth_at(thread const Operands& at, Index depth) {
  const Index tap = depth / size::group_channels(at);
  return Depth{tap / size::window_width(at), tap % size::window_width(at), depth % size::group_channels(at)};
}

inline Depth advance(thread const Operands& at, Depth depth, Depth step) {
  Depth sum{depth.y + step.y, depth.x + step.x, depth.channel + step.channel};
  if (sum.channel >= size::group_channels(at)) {
    sum.channel -= size::group_channels(at);
    ++sum.x;
  }
  if (sum.x >= size::window_width(at)) {
    sum.x -= size::window_width(at);
    ++sum.y;
  }
  return sum;
}

inline Depth next_depth(thread const Operands& at, Depth depth) { return advance(at, depth, Depth{0, 0, 1}); }

// The pixel of the image under a tap. One in the padding, or between the pixels of a dilated image, is outside it.
inline Pixel pixel_under(thread const Operands& at, Row row, Depth depth) {
  const Pixel corner = corner_of(at, row);
  const Index y = corner.y + depth.y * size::dilation_y(at);
  const Index x = corner.x + depth.x * size::dilation_x(at);
  if (y % image_dilation_y != 0 || x % image_dilation_x != 0) return Pixel{corner.image, -1, -1};
  return Pixel{corner.image, y / image_dilation_y, x / image_dilation_x};
}

inline Value load_a(thread const Operands& at, Batch group, Row row, Depth depth) {
  const Pixel pixel = pixel_under(at, row, depth);
  if (!is_in_image(at, pixel.y, pixel.x)) return Value(0);
  return image(at, pixel.image, pixel.y, pixel.x, group * size::group_channels(at) + depth.channel);
}

inline Vector load_a_vector(thread const Operands& at, Batch group, Row row, Depth depth) {
  const Pixel pixel = pixel_under(at, row, depth);
  if (!is_in_image(at, pixel.y, pixel.x)) return zero_vector();
  return image_vector(at, pixel.image, pixel.y, pixel.x, group * size::group_channels(at) + depth.channel);
}

inline Value load_b(thread const Operands& at, Batch group, Depth depth, Index column) {
  return filter(at, group * size::columns(at) + column, depth.y, depth.x, depth.channel);
}

inline Vector load_b_vector(thread const Operands& at, Batch group, Depth depth, Index column) {
  return filter_vector(at, group * size::columns(at) + column, depth.y, depth.x, depth.channel);
}

inline void store(thread const Operands& at, Batch group, Row row, Index column, Results results) {
  store_pixel(at, row.image, row.y, row.x, group * size::columns(at) + column, results);
}
