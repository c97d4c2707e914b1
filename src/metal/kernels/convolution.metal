// A convolution as implicit GEMM: a batch is a group, a row an output pixel, a column a filter, and depth runs over one
// filter's elements.
inline Value load_a(thread const Operands& at, Index batch, Index row, Index depth) {
  const Corner corner = corner_of(at, row);
  const Index tap = depth / size::group_channels(at);
  const Index channel = depth + (batch - tap) * size::group_channels(at);
  const Index tap_y = tap / size::window_width(at);
  Index y = corner.y + tap_y * size::dilation_y(at);
  Index x = corner.x + (tap - tap_y * size::window_width(at)) * size::dilation_x(at);
  if (is_image_dilated) {
    if (y < 0 || x < 0 || y % size::image_dilation_y(at) != 0 || x % size::image_dilation_x(at) != 0) return 0;
    y /= size::image_dilation_y(at);
    x /= size::image_dilation_x(at);
  }
  return is_in_image(at, y, x) ? image(at, corner.image, y, x, channel) : Value(0);
}

inline Value load_b(thread const Operands& at, Index batch, Index depth, Index column) {
  return filter(at, batch * size::columns(at) + column, depth);
}

inline void store(thread const Operands& at, Index batch, Index row, Index column, Results results) {
  store_pixel(at, row, batch * size::columns(at) + column, results);
}
