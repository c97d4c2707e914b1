// A Matmul or an implicit-GEMM Conv on the warp-level `mma.sync` instructions. A block owns a tile of the output, and
// each warp a rectangle of that. All threads copy the operands with `cp.async` into a multistage pipeline in shared
// memory, several k-tiles ahead of the multiplication. A k-tile is 128 bytes of k. A Conv differs only in where the
// 16-byte chunks of `a` come from.
#include "epilogue.cuh"
#include "tiles.cuh"
#include "warp_mma.cuh"
#if BATON_CONV
#include "window.cuh"
#endif

constexpr int threads = config::warps_m * config::warps_n * warp_size;
constexpr int k_tile_bytes = 128;
constexpr int element_bytes = sizeof(config::ElementA);
constexpr int chunk = chunk_bytes / element_bytes;
constexpr int depth = k_tile_bytes / element_bytes;
constexpr int a_bytes = config::tile_m * k_tile_bytes;
constexpr int stage_bytes = a_bytes + config::tile_n * k_tile_bytes;

/// One k-tile of `lines` rows of `a`, or columns of `b`, in shared memory. It is K-major just if the operand is.
template <int lines, bool is_k_major>
struct Panel {
  static constexpr int chunks_across = is_k_major ? k_tile_bytes / chunk_bytes : lines / chunk;
  static constexpr int copies = lines * k_tile_bytes / chunk_bytes / threads;

  /// The XOR swizzle avoids bank conflicts between the eight chunks of a column, which `ldmatrix` reads together.
  static u32 offset_of(u32 down, u32 across) {
    constexpr int sharing = chunks_across < 8 ? 8 / chunks_across : 1;
    return (down * chunks_across + (across ^ down / sharing % (8 / sharing))) * chunk_bytes;
  }

  /// The chunk of this thread's `i`th copy.
  static int down(int i) { return threadIdx.x / chunks_across + i * (threads / chunks_across); }
  static int across() { return threadIdx.x % chunks_across; }

  /// Sixteen lines from `line` on, by chunks `2 * pair` and `2 * pair + 1` of k.
  template <MmaOperand side>
  static Lanes<u32, 4> fragment(u32 panel, u32 line, int pair) {
    const FragmentPlace place = fragment_place<side>();
    const u32 row = lane_id() % 8;
    if constexpr (is_k_major) {
      return ldmatrix(panel + (line + place.lines * 8) * k_tile_bytes + offset_of(row, pair * 2 + place.chunk));
    }
    return ldmatrix<true>(panel + (pair * 2 + place.chunk) * 8 * lines * 2 + offset_of(row, line / 8 + place.lines));
  }
};

/// Copies from a matrix of `count` lines (rows of `a`, or columns of `b`) whose leading dimension is `pitch`.
template <int lines, bool is_k_major, class Element>
class MatrixLoader : public Panel<lines, is_k_major> {
 public:
  MatrixLoader(const Element* matrix, Index pitch, Index first, Index count, Index k)
      : matrix_(matrix), pitch_(pitch), first_(first), count_(count), k_(k) {}

  void load(u32 panel, Index k_tile) const {
    const Index across = (is_k_major ? k_tile * depth : first_) + this->across() * chunk;
    const Index left = (is_k_major ? k_ : count_) - across;
    const Index top = (is_k_major ? first_ : k_tile * depth) + this->down(0);
    const Index below = (is_k_major ? count_ : k_) - top;
    const Element* const source = matrix_ + top * pitch_ + across;
    const bool is_whole = left >= chunk && below > this->down(this->copies - 1) - this->down(0);
    const auto for_each_copy = [&](const auto& copy) {
#pragma unroll
      for (int i = 0; i < this->copies; ++i) {
        copy(panel + this->offset_of(this->down(i), this->across()), this->down(i) - this->down(0));
      }
    };
    if (is_whole) return for_each_copy([&](u32 place, int row) { cp_async(place, source + row * pitch_); });
    for_each_copy([&](u32 place, int row) {
      const bool is_inside = row < below && left > 0;
      cp_async(place, is_inside ? source + row * pitch_ : matrix_,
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

  void load(u32 panel, Index k_tile) const {
    const Index k = k_tile * depth + across() * chunk;
    const Tap tap = tap_of(args_, k, args_.depth);
#pragma unroll
    for (int i = 0; i < copies; ++i) {
      const Point at{corners_[i].image, corners_[i].y + tap.down, corners_[i].x + tap.across,
                     first_channel_ + tap.channel};
      const bool is_inside = k < args_.k && is_in_image(args_, at[1], at[2]);
      cp_async_or_zero(panel + offset_of(down(i), across()), A::address(args_, is_inside ? at : Point{}), !is_inside);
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
using Accumulators = WarpAccumulators<warp_rows / 16, warp_columns / 16>;

inline void multiply_k_tile(Accumulators& accum, u32 stage, int row, int column) {
#pragma unroll
  for (int pair = 0; pair < k_tile_bytes / chunk_bytes / 2; ++pair) {
    Lanes<u32, 4> a[warp_rows / 16], b[warp_columns / 16];
#pragma unroll
    for (int i = 0; i < warp_rows / 16; ++i) a[i] = LoaderA::fragment<MmaOperand::a>(stage, row + i * 16, pair);
#pragma unroll
    for (int j = 0; j < warp_columns / 16; ++j)
      b[j] = LoaderB::fragment<MmaOperand::b>(stage + a_bytes, column + j * 16, pair);
    accum.multiply_add(a, b);
  }
}

extern "C" __global__ void __launch_bounds__(threads) mma(const __grid_constant__ Arguments args) {
  __builtin_assume(threadIdx.x < threads);
  const Tile tile = tile_at(args, blockIdx.x);
  const LoaderA a{args, tile};
  const LoaderB b{args, tile};
  const int row = warp_id() / config::warps_n * warp_rows;
  const int column = warp_id() % config::warps_n * warp_columns;
  const u32 pipeline = shared_address(shared_memory);
  constexpr int ahead = config::stages - 1;

  // With PDL, constant weights can load while the previous kernel is still running.
  if constexpr (config::b_is_constant) {
#pragma unroll 1
    for (int k_tile = 0; k_tile < smaller(ahead, tile.k_tiles); ++k_tile) {
      b.load(pipeline + k_tile * stage_bytes + a_bytes, tile.first_k_tile + k_tile);
    }
  }
  pdl_wait();
#pragma unroll 1
  for (int k_tile = 0; k_tile < ahead; ++k_tile) {
    if (k_tile < tile.k_tiles) {
      a.load(pipeline + k_tile * stage_bytes, tile.first_k_tile + k_tile);
      if constexpr (!config::b_is_constant)
        b.load(pipeline + k_tile * stage_bytes + a_bytes, tile.first_k_tile + k_tile);
    }
    cp_async_commit();
  }
  const auto locate = [&](int down, int across) {
    const Index left = tile.row + down < args.m ? args.n - tile.column - across : 0;
    return Target{output_point(args, tile, tile.row + down, tile.column + across), left};
  };
  TileEpilogue<config::tile_m, config::tile_n, threads, 1, decltype(locate)> epilogue{args, locate};

  Accumulators accum;
  int stage = 0;
  int free_stage = ahead;
#pragma unroll 1
  for (Index k_tile = 0; k_tile < tile.k_tiles; ++k_tile) {
    cp_async_wait<ahead - 1>();
    __syncthreads();
    if (k_tile + ahead < tile.k_tiles) {
      a.load(pipeline + free_stage * stage_bytes, tile.first_k_tile + k_tile + ahead);
      b.load(pipeline + free_stage * stage_bytes + a_bytes, tile.first_k_tile + k_tile + ahead);
    }
    cp_async_commit();
    if constexpr (is_fp8<config::ElementA>) {
      // Tensor cores accumulate fp8 products with about 13 bits, so each k-tile's sum is added to f32 registers.
      Accumulators part;
      multiply_k_tile(part, pipeline + stage * stage_bytes, row, column);
      accum.add(part);
    } else {
      multiply_k_tile(accum, pipeline + stage * stage_bytes, row, column);
    }
    free_stage = stage;
    stage = stage == ahead ? 0 : stage + 1;
  }

  static_assert(decltype(epilogue)::bytes <= config::shared_bytes);
  Accumulator* const tile_accum = reinterpret_cast<Accumulator*>(shared_memory);
  __syncthreads();
  accum.for_each_pair([&](int down, int across, Accumulator first, Accumulator second) {
    epilogue.deposit(tile_accum, row + down, column + across, first, second);
  });
  __syncthreads();
  epilogue.write(tile_accum);
}
