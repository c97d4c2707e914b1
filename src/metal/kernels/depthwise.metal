// Depthwise convolution: each filter reads one channel, so there is nothing to share through threadgroup memory. A
// thread owns four channels of a strip of neighbouring output pixels, and loads each tap's weights once for the whole
// strip.
struct OwnChannels {
  Index filter[vector_size];  // Those past the last repeat the last.
  Index image[vector_size];
};

inline Vector load_weights(thread const Operands& at, thread const OwnChannels& own, Index y, Index x) {
  if (channels_fill_vectors) return filter_vector(at, own.filter[0], y, x, 0);
  Vector weights;
  UNROLL for (int i = 0; i < vector_size; ++i) weights[i] = ElementFormat::store(filter(at, own.filter[i], y, x, 0));
  return weights;
}

inline Vector load_pixel(thread const Operands& at, thread const OwnChannels& own, Index n, Index y, Index x) {
  if (!is_in_image(at, y, x)) return zero_vector();
  if (channels_fill_vectors) return image_vector(at, n, y, x, own.image[0]);
  Vector pixel;
  UNROLL for (int i = 0; i < vector_size; ++i) pixel[i] = ElementFormat::store(image(at, n, y, x, own.image[i]));
  return pixel;
}

inline void run(thread const Operands& at, ThreadPosition here) {
  const Index number = here.group * group_size + here.thread_index;
  if (number >= size::threads(at)) return;
  const Index vectors = blocks_of(vector_size, size::filters(at));
  const Index strips = blocks_of(strip_pixels, size::output_width(at));
  const Index first_channel = number % vectors * vector_size;
  const Index line = number / vectors / strips;
  const Pixel first{line / size::output_height(at), line % size::output_height(at),
                    number / vectors % strips * strip_pixels};

  OwnChannels own;
  UNROLL for (int i = 0; i < vector_size; ++i) {
    own.filter[i] = smaller(first_channel + i, size::filters(at) - 1);
    own.image[i] = own.filter[i] / size::filters_per_channel(at);
  }
  Pixel corners[strip_pixels];
  Value sums[strip_pixels * vector_size];
  UNROLL for (int p = 0; p < strip_pixels; ++p) {
    corners[p] = corner_of(at, Pixel{first.image, first.y, smaller(first.x + p, size::output_width(at) - 1)});
    UNROLL for (int i = 0; i < vector_size; ++i) sums[p * vector_size + i] = 0;
  }

  for (Index tap_y = 0; tap_y < size::window_height(at); ++tap_y) {
    for (Index tap_x = 0; tap_x < size::window_width(at); ++tap_x) {
      const Vector weights = load_weights(at, own, tap_y, tap_x);
      UNROLL for (int p = 0; p < strip_pixels; ++p) {
        const Vector pixel = load_pixel(at, own, first.image, corners[p].y + tap_y * size::dilation_y(at),
                                        corners[p].x + tap_x * size::dilation_x(at));
        UNROLL for (int i = 0; i < vector_size; ++i) {
          sums[p * vector_size + i] = math::multiply_add(ElementFormat::load(pixel[i]), ElementFormat::load(weights[i]),
                                                         sums[p * vector_size + i]);
        }
      }
    }
  }

  UNROLL for (int p = 0; p < strip_pixels; ++p) {
    UNROLL for (int i = 0; i < vector_size; ++i) {
      if (first.x + p >= size::output_width(at) || first_channel + i >= size::filters(at)) continue;
      store_pixel(at, first.image, first.y, first.x + p, first_channel + i, Results{sums[p * vector_size + i]});
    }
  }
}
