// A Matmul or Conv on warp-level tensor-core instructions. A block owns a tile, and each warp a rectangle of it. All
// threads copy the operands into a ring of stages in shared memory, several steps ahead of the multiplication. A step
// is 128 bytes of k. A Conv differs only in where the chunks of `a` come from.
#include "tile_writer.cuh"
#include "tiles.cuh"
#include "warp_sums.cuh"
#if BATON_CONV
#include "window.cuh"
#endif

constexpr int threads = config::warps_m * config::warps_n * warp_size;
constexpr int step_bytes = 128;
constexpr int element_bytes = sizeof(config::ElementA);
constexpr int chunk = chunk_bytes / element_bytes;
constexpr int depth = step_bytes / element_bytes;
constexpr int a_bytes = config::tile_m * step_bytes;
constexpr int stage_bytes = a_bytes + config::tile_n * step_bytes;

/// One step of `lines` rows of `a`, or columns of `b`, in shared memory. It keeps the order that the operand has.
template <int lines, bool is_k_major>
struct Panel {
  static constexpr int chunks_across = is_k_major ? step_bytes / chunk_bytes : lines / chunk;
  static constexpr int copies = lines * step_bytes / chunk_bytes / threads;

  /// The swizzle puts any eight chunks that lie above each other in different banks.
  static u32 offset_of(u32 down, u32 across) {
    constexpr int sharing = chunks_across < 8 ? 8 / chunks_across : 1;
    return (down * chunks_across + (across ^ down / sharing % (8 / sharing))) * chunk_bytes;
  }

  /// The chunk of this thread's `i`th copy.
  static int down(int i) { return threadIdx.x / chunks_across + i * (threads / chunks_across); }
  static int across() { return threadIdx.x % chunks_across; }

  /// Sixteen lines from `line` on, by chunks `2 * pair` and `2 * pair + 1` of k.
  template <Side side>
  static Lanes<u32, 4> fragment(u32 panel, u32 line, int pair) {
    const FragmentPlace place = fragment_place<side>();
    const u32 row = lane_number() % 8;
    if constexpr (is_k_major) {
      return load_matrices(panel + (line + place.lines * 8) * step_bytes + offset_of(row, pair * 2 + place.chunk));
    }
    return load_matrices<true>(panel + (pair * 2 + place.chunk) * 8 * lines * 2 +
                               offset_of(row, line / 8 + place.lines));
  }
};

/// Copies from a matrix that has `count` lines, and `pitch` elements between those that lie apart.
template <int lines, bool is_k_major, class Element>
class MatrixLoader : public Panel<lines, is_k_major> {
 public:
  MatrixLoader(const Element* matrix, Index pitch, Index first, Index count, Index k)
      : matrix_(matrix), pitch_(pitch), first_(first), count_(count), k_(k) {}

  void load(u32 panel, Index step) const {
    const Index across = (is_k_major ? step * depth : first_) + this->across() * chunk;
    const Index left = (is_k_major ? k_ : count_) - across;
    const Index top = (is_k_major ? first_ : step * depth) + this->down(0);
    const Index below = (is_k_major ? count_ : k_) - top;
    const Element* const source = matrix_ + top * pitch_ + across;
    const bool is_whole = left >= chunk && below > this->down(this->copies - 1) - this->down(0);
    const auto for_each_copy = [&](const auto& copy) {
#pragma unroll
      for (int i = 0; i < this->copies; ++i) {
        copy(panel + this->offset_of(this->down(i), this->across()), this->down(i) - this->down(0));
      }
    };
    if (is_whole) return for_each_copy([&](u32 place, int row) { copy_chunk(place, source + row * pitch_); });
    for_each_copy([&](u32 place, int row) {
      const bool is_inside = row < below && left > 0;
      copy_chunk(place, is_inside ? source + row * pitch_ : matrix_,
                 is_inside ? smaller(left, chunk) * element_bytes : 0);
    });
  }

 private:
  const Element* matrix_;
  Index pitch_, first_, count_, k_;
};

#if BATON_CONV
/// Copies the pixels under each row's window. A chunk never spans two pixels.
class LoaderA : public Panel<config::tile_m, true> {
 public:
  LoaderA(const Arguments& args, const Tile& tile) : args_(args), first_channel_(tile.batch * args.group_channels) {
#pragma unroll
    for (int i = 0; i < copies; ++i) corners_[i] = corner_of(args, smaller(tile.row + down(i), args.m - 1));
  }

  void load(u32 panel, Index step) const {
    const Index k = step * depth + across() * chunk;
    const Tap tap = tap_of(args_, k, args_.depth);
#pragma unroll
    for (int i = 0; i < copies; ++i) {
      const Point at{corners_[i].image, corners_[i].y + tap.down, corners_[i].x + tap.across,
                     first_channel_ + tap.channel};
      const bool is_inside = k < args_.k && is_in_image(args_, at[1], at[2]);
      copy_or_clear_chunk(panel + offset_of(down(i), across()), A::address(args_, is_inside ? at : Point{}),
                          !is_inside);
    }
  }

 private:
  const Arguments& args_;
  Index first_channel_;
  Corner corners_[copies];
};
#else
struct LoaderA : MatrixLoader<config::tile_m, config::a_is_k_major, config::ElementA> {
  LoaderA(const Arguments& args, const Tile& tile)
      : MatrixLoader(A::address(args, {tile.batch}), args.a_pitch, tile.row, args.m, args.k) {}
};
#endif

struct LoaderB : MatrixLoader<config::tile_n, config::b_is_k_major, config::ElementB> {
  LoaderB(const Arguments& args, const Tile& tile)
      : MatrixLoader(B::address(args, {config::is_conv ? tile.batch * args.n : tile.batch}), args.b_pitch, tile.column,
                     args.n, args.k) {}
};

constexpr int warp_rows = config::tile_m / config::warps_m;
constexpr int warp_columns = config::tile_n / config::warps_n;
using Sums = WarpSums<warp_rows / 16, warp_columns / 16>;

inline void multiply_step(Sums& sums, u32 stage, int row, int column) {
#pragma unroll
  for (int pair = 0; pair < step_bytes / chunk_bytes / 2; ++pair) {
    Lanes<u32, 4> a[warp_rows / 16], b[warp_columns / 16];
#pragma unroll
    for (int i = 0; i < warp_rows / 16; ++i) a[i] = LoaderA::fragment<Side::a>(stage, row + i * 16, pair);
#pragma unroll
    for (int j = 0; j < warp_columns / 16; ++j)
      b[j] = LoaderB::fragment<Side::b>(stage + a_bytes, column + j * 16, pair);
    sums.multiply_add(a, b);
  }
}

extern "C" __global__ void __launch_bounds__(threads) mma(const __grid_constant__ Arguments args) {
  __builtin_assume(threadIdx.x < threads);
  const Tile tile = tile_at(args, blockIdx.x);
  const LoaderA a{args, tile};
  const LoaderB b{args, tile};
  const int row = warp_number() / config::warps_n * warp_rows;
  const int column = warp_number() % config::warps_n * warp_columns;
  const u32 ring = shared_address(shared_memory);
  constexpr int ahead = config::stages - 1;

  // Weights never change between runs, so they can load while the previous kernel is still running.
  if constexpr (config::b_is_constant) {
#pragma unroll 1
    for (int step = 0; step < smaller(ahead, tile.steps); ++step) {
      b.load(ring + step * stage_bytes + a_bytes, tile.first_step + step);
    }
  }
  await_previous_kernel();
#pragma unroll 1
  for (int step = 0; step < ahead; ++step) {
    if (step < tile.steps) {
      a.load(ring + step * stage_bytes, tile.first_step + step);
      if constexpr (!config::b_is_constant) b.load(ring + step * stage_bytes + a_bytes, tile.first_step + step);
    }
    commit_copies();
  }
  const auto locate = [&](int down, int across) {
    const Index left = tile.row + down < args.m ? args.n - tile.column - across : 0;
    return Target{output_point(args, tile, tile.row + down, tile.column + across), left};
  };
  TileWriter<config::tile_m, config::tile_n, threads, 1, decltype(locate)> writer{args, locate};

  Sums sums;
  int stage = 0;
  int free_stage = ahead;
#pragma unroll 1
  for (Index step = 0; step < tile.steps; ++step) {
    await_copies<ahead - 1>();
    __syncthreads();
    if (step + ahead < tile.steps) {
      a.load(ring + free_stage * stage_bytes, tile.first_step + step + ahead);
      b.load(ring + free_stage * stage_bytes + a_bytes, tile.first_step + step + ahead);
    }
    commit_copies();
    if constexpr (is_fp8<config::ElementA>) {
      // Tensor cores add fp8 products with too few bits for more than a step's worth.
      Sums part;
      multiply_step(part, ring + stage * stage_bytes, row, column);
      sums.add(part);
    } else {
      multiply_step(sums, ring + stage * stage_bytes, row, column);
    }
    free_stage = stage;
    stage = stage == ahead ? 0 : stage + 1;
  }

  static_assert(decltype(writer)::bytes <= config::shared_bytes);
  Sum* const tile_sums = reinterpret_cast<Sum*>(shared_memory);
  __syncthreads();
  sums.for_each_pair([&](int down, int across, Sum first, Sum second) {
    writer.deposit(tile_sums, row + down, column + across, first, second);
  });
  __syncthreads();
  writer.write(tile_sums);
}
