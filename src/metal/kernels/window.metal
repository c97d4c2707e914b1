// Where the window of an output pixel starts in the image.
struct Corner {
  Index image;
  Index y;
  Index x;
};

inline Corner corner_of(thread const Operands& at, Index pixel) {
  const Index line = pixel / size::output_width(at);
  const Index image = line / size::output_height(at);
  return Corner{image, (line - image * size::output_height(at)) * size::stride_y(at) - size::pad_top(at),
                (pixel - line * size::output_width(at)) * size::stride_x(at) - size::pad_left(at)};
}

inline bool is_in_image(thread const Operands& at, Index y, Index x) {
  return y >= 0 && y < size::height(at) && x >= 0 && x < size::width(at);
}
