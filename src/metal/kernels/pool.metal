// A thread owns one channel of one output pixel, and walks its window.
inline void run(thread const Operands& at, ThreadPosition here) {
  const Index element = here.group * group_size + here.thread_index;
  if (element >= size::elements(at)) return;
  const Index pixel = element / size::channels(at);
  const Index channel = element - pixel * size::channels(at);
  const Pixel corner = corner_of(at, pixel_at(at, pixel));

  Value total = empty_window();
  Index count = 0;
  for (Index i = 0; i < size::window_height(at); ++i) {
    Value row = empty_window();  // One running sum would lose the last pixels of a large window.
    for (Index j = 0; j < size::window_width(at); ++j) {
      const Index y = corner.y + i * size::dilation_y(at);
      const Index x = corner.x + j * size::dilation_x(at);
      const bool is_inside = is_in_image(at, y, x);
      if (counts_padding ? y < size::padded_bottom(at) && x < size::padded_right(at) : is_inside) ++count;
      if (!is_inside) continue;
      const Value value = image(at, corner.image, y, x, channel);
      row = takes_max ? math::maximum(row, value) : math::add(row, value);
    }
    total = takes_max ? math::maximum(total, row) : math::add(total, row);
  }
  store(at, pixel, channel, Results{takes_max || count == 0 ? total : math::divide(total, Value(count))});
}
