// A convolution of an image with few channels, such as a network's first. A pixel is then too short for the 16-byte
// copies of the implicit-GEMM kernels.
//
// This is a persistent kernel. A block keeps `config::filters` filters in shared memory, and loops over tiles of output
// pixels. For each tile it evaluates the patch of the image that the tile covers, once, with the channels padded to 4
// or 8. One line of a window is then contiguous, so `ldmatrix` loads the operands straight from the patch, through rows
// that overlap. Windows of bytes are not aligned for that, and are loaded in words. If a max pool follows, the tiles
// overlap too, and only the maxima are stored.
#include "stem_epilogues.cuh"
#include "window.cuh"

using Element = config::Element;
using Pixel = Pack<Element, config::padded_channels>;

constexpr int patch_pixels = config::patch_height * config::patch_width;
constexpr int filter_pitch = config::filter_elements * sizeof(Element);
constexpr int line_elements = config::taps_x * config::padded_channels;
constexpr int step_elements = 2 * chunk_bytes / sizeof(Element);
constexpr int line_steps = ceil_div(line_elements, step_elements);

struct Patch {
  Index image, p, q;  ///< Of the tile's first pixel.
  Image::Inputs inputs[ceil_div(patch_pixels, threads)][config::channels];

  /// Calls `visit(i, number, y, x)` for this thread's pixels of the patch.
  void for_each_pixel(const Arguments& args, const auto& visit) const {
#pragma unroll
    for (int i = 0; i < ceil_div(patch_pixels, threads); ++i) {
      const u32 number = i * threads + threadIdx.x;
      if (number >= patch_pixels) continue;
      visit(i, number, p * config::stride_y - args.pad_y + int(number / config::patch_width),
            q * config::stride_x - args.pad_x + int(number % config::patch_width));
    }
  }

  void fetch(const Arguments& args, Index tile) {
    const auto [band, across] = divide(tile, args.tiles_across);
    const auto [number, down] = divide(band, args.tiles_down);
    image = number;
    p = down * config::advance_y - config::overhang_y;
    q = across * config::advance_x - config::overhang_x;
    for_each_pixel(args, [&](int i, int /*number*/, Index y, Index x) {
      if (!is_in_image(args, y, x)) return;
#pragma unroll
      for (int c = 0; c < config::channels; ++c) inputs[i][c] = Image::read(args, {image, y, x, c}, 1);
    });
  }

  void put(const Arguments& args, Pixel* patch) const {
    for_each_pixel(args, [&](int i, int number, Index y, Index x) {
      Lanes<Compute<Element>, config::padded_channels> values{};
      if (is_in_image(args, y, x)) {
#pragma unroll
        for (int c = 0; c < config::channels; ++c) values[c] = Image::value(args, {image, y, x, c}, inputs[i][c], 0)[0];
      }
      patch[number] = Pixel::of(values);
    });
  }
};

inline void load_filters(const Arguments& args, u32 destination, Index first) {
  const u8* const source = reinterpret_cast<const u8*>(args.filters) + i64{first} * filter_pitch;
  constexpr int bytes = config::filters * filter_pitch;
#pragma unroll
  for (int first = 0; first < bytes; first += threads * chunk_bytes) {
    const int offset = first + threadIdx.x * chunk_bytes;
    if (offset >= bytes) break;
    if constexpr (has_cp_async) {
      cp_async(destination + offset, source + offset);
    } else {
      shared_at<Chunk>(destination + offset) = *reinterpret_cast<const Chunk*>(source + offset);
    }
  }
  if constexpr (has_cp_async) cp_async_commit();
}

/// The operand `a` for 16 pixels of a line, whose first window starts at `line`, from its element `k` on.
inline Lanes<u32, 4> load_windows(u32 line, int k) {
  constexpr int window_pitch = config::stride_x * sizeof(Pixel);
  line += k * sizeof(Element);
  Lanes<u32, 4> words;
  if constexpr (sizeof(Element) == 1) {
    const u32 first = line + lane_id() / 4 * window_pitch + lane_id() % 4 * 4;
#pragma unroll
    for (int word = 0; word < 4; ++word)
      words[word] = shared_at<u32>(first + word % 2 * 8 * window_pitch + word / 2 * chunk_bytes);
  } else {
    const auto [run, chunk] = fragment_place<MmaOperand::a>();
    words = ldmatrix(line + (run * 8 + lane_id() % 8) * window_pitch + chunk * chunk_bytes);
  }
  // The padding of a window's line holds other pixels. Their weights are 0, but 0 times NaN is NaN, so they are
  // cleared.
#pragma unroll
  for (int word = 0; word < 4 && is_floating<Element>; ++word) {
    const int element = k + (word / 2 * chunk_bytes + lane_id() % 4 * 4) / int(sizeof(Element));
    if (k + step_elements > line_elements && element >= line_elements) words[word] = 0;
  }
  return words;
}

inline Accumulators multiply(u32 patch, u32 filters) {
  const u32 row = lane_id() % 8;
  const auto [filter_run, filter_chunk] = fragment_place<MmaOperand::b>();
  patch += warp_id() * config::lines_per_warp * config::stride_y * config::patch_width * sizeof(Pixel);
  filters += (filter_run * 8 + row) * filter_pitch + filter_chunk * chunk_bytes;
  Accumulators accum;
#pragma unroll
  for (int step = 0; step < config::taps_y * line_steps; ++step) {
    const int k = step % line_steps * step_elements;
    Lanes<u32, 4> a[config::lines_per_warp], b[config::filters / 16];
#pragma unroll
    for (int i = 0; i < config::lines_per_warp; ++i) {
      const int y = i * config::stride_y + step / line_steps * config::dilation_y;
      a[i] = load_windows(patch + y * config::patch_width * sizeof(Pixel), k);
    }
#pragma unroll
    for (int j = 0; j < config::filters / 16; ++j) {
      b[j] = ldmatrix(filters + j * 16 * filter_pitch + step * 2 * chunk_bytes);
    }
    accum.multiply_add(a, b);
  }
  return accum;
}

extern "C" __global__ void __launch_bounds__(threads, config::resident) stem(const __grid_constant__ Arguments args) {
  __builtin_assume(threadIdx.x < threads);
  Pixel* const pixels = reinterpret_cast<Pixel*>(shared_memory + config::patch_offset);
  const u32 filters = shared_address(shared_memory + config::filters_offset);
  const auto [first_tile, filter_group] = divide(blockIdx.x, args.filter_groups);
  const Index first_filter = filter_group * config::filters;

  if constexpr (config::filter_is_constant) load_filters(args, filters, first_filter);
  pdl_wait();
  if constexpr (!config::filter_is_constant) load_filters(args, filters, first_filter);

  Patch patch;
  patch.fetch(args, first_tile);
  if constexpr (has_cp_async) cp_async_wait<0>();
#pragma unroll 1
  for (Index tile = first_tile; tile < args.tiles; tile += args.persistent_blocks) {
    patch.put(args, pixels);
    Epilogue epilogue{args, {patch.image, patch.p, patch.q, first_filter}};
    if (tile + args.persistent_blocks < args.tiles) patch.fetch(args, tile + args.persistent_blocks);
    __syncthreads();
    epilogue.deposit(multiply(shared_address(pixels), filters));
    __syncthreads();
    epilogue.write();
  }
}
