// From the pixels of the output to their windows in the image.
struct Pixel {
  Index image;
  Index y;
  Index x;
};

inline Pixel pixel_at(thread const Operands& at, Index number) {
  const Index line = number / size::output_width(at);
  return Pixel{line / size::output_height(at), line % size::output_height(at), number % size::output_width(at)};
}

// Where the window of an output pixel starts in the image.
inline Pixel corner_of(thread const Operands& at, Pixel output) {
  return Pixel{output.image, output.y * size::stride_y(at) - size::pad_top(at),
               output.x * size::stride_x(at) - size::pad_left(at)};
}

inline bool is_in_image(thread const Operands& at, Index y, Index x) {
  return y >= 0 && y < size::height(at) && x >= 0 && x < size::width(at);
}
