// Any Matmul or Conv, without tensor cores (a SIMT GEMM). A block owns a tile of the output. For each k-tile, its
// threads evaluate the sources into shared memory, and each thread then multiplies a few runs of rows by a few runs of
// columns. Shared memory is double-buffered, and the next k-tile's loads are in flight meanwhile.
#include "tiles.cuh"
#if BATON_CONV
#include "window.cuh"
#endif

constexpr int run = config::run;
constexpr int threads_across = config::tile_n / (config::runs * run);
constexpr int threads_down = config::tile_m / (config::runs * run);
constexpr int threads = threads_down * threads_across;

using Run = Lanes<Accumulator, run>;

#if BATON_CONV
inline Accumulator element_of_a(const Arguments& args, Index group, Index pixel, Index k) {
  const Corner corner = corner_of(args, pixel);
  const Tap tap = tap_of(args, k, args.depth);
  Index y = corner.y + tap.down;
  Index x = corner.x + tap.across;
  if constexpr (config::is_image_dilated) {
    if (y % args.spacing_y != 0 || x % args.spacing_x != 0) return 0;
    y /= args.spacing_y;
    x /= args.spacing_x;
  }
  if (!is_in_image(args, y, x)) return 0;
  return values_of<A>(args, {corner.image, y, x, group * args.group_channels + tap.channel})[0];
}

inline Accumulator element_of_b(const Arguments& args, Index group, Index filter, Index k) {
  return values_of<B>(args, {group * args.n + filter, k})[0];
}
#else
inline Accumulator element_of_a(const Arguments& args, Index batch, Index row, Index k) {
  return values_of<A>(args, {batch, row, k})[0];
}

inline Accumulator element_of_b(const Arguments& args, Index batch, Index column, Index k) {
  return values_of<B>(args, {batch, k, column})[0];
}
#endif

/// One k-tile of one operand, `lines` by `config::depth`. Neighbouring threads go along the axis with the shorter
/// stride.
template <int lines, bool is_k_major, auto element>
class Panel {
 public:
  using Shared = Run[config::depth][lines / run + 1];

  void fetch(const Arguments& args, Index batch, Index first_line, Index line_count, Index k_tile) {
#pragma unroll
    for (int i = 0; i < share; ++i) {
      const Index line = first_line + line_of(i);
      const Index k = k_tile * config::depth + k_of(i);
      values_[i] = line < line_count && k < args.k ? element(args, batch, line, k) : 0;
    }
  }

  void put(Shared& shared) const {
#pragma unroll
    for (int i = 0; i < share; ++i) shared[k_of(i)][line_of(i) / run][line_of(i) % run] = values_[i];
  }

 private:
  static constexpr int share = lines * config::depth / threads;

  static int line_of(int i) {
    return is_k_major ? threadIdx.x / config::depth + i * (threads / config::depth) : threadIdx.x % lines;
  }
  static int k_of(int i) {
    return is_k_major ? threadIdx.x % config::depth : threadIdx.x / lines + i * (threads / lines);
  }

  Accumulator values_[share];
};

using PanelA = Panel<config::tile_m, config::a_is_k_major, element_of_a>;
using PanelB = Panel<config::tile_n, config::b_is_k_major, element_of_b>;

extern "C" __global__ void __launch_bounds__(threads, config::resident) plain(const __grid_constant__ Arguments args) {
  __shared__ PanelA::Shared shared_a[2];
  __shared__ PanelB::Shared shared_b[2];
  const Tile tile = tile_at(args, blockIdx.x);
  const int down = threadIdx.x / threads_across;
  const int across = threadIdx.x % threads_across;
  pdl_wait();

  PanelA next_a;
  PanelB next_b;
  Run accum[config::runs * run][config::runs] = {};
#pragma unroll 1
  for (Index k_tile = -1; k_tile < tile.k_tiles; ++k_tile) {
    const bool has_next = k_tile + 1 < tile.k_tiles;
    if (has_next) {
      next_a.fetch(args, tile.batch, tile.row, args.m, tile.first_k_tile + k_tile + 1);
      next_b.fetch(args, tile.batch, tile.column, args.n, tile.first_k_tile + k_tile + 1);
    }
    if (k_tile >= 0) {
#pragma unroll
      for (int k = 0; k < config::depth; ++k) {
        Run a[config::runs], b[config::runs];
#pragma unroll
        for (int i = 0; i < config::runs; ++i) {
          a[i] = shared_a[k_tile & 1][k][i * threads_down + down];
          b[i] = shared_b[k_tile & 1][k][i * threads_across + across];
        }
#pragma unroll
        for (int i = 0; i < config::runs * run; ++i) {
#pragma unroll
          for (int j = 0; j < config::runs * run; ++j) {
            Accumulator& sum = accum[i][j / run][j % run];
            sum = math::multiply_add(a[i / run][i % run], b[j / run][j % run], sum);
          }
        }
      }
    }
    if (has_next) {
      next_a.put(shared_a[~k_tile & 1]);
      next_b.put(shared_b[~k_tile & 1]);
      __syncthreads();
    }
  }

#pragma unroll
  for (int i = 0; i < config::runs * run; ++i) {
#pragma unroll
    for (int j = 0; j < config::runs * run; j += Outputs::width) {
      const Index row = tile.row + (i / run * threads_down + down) * run + i % run;
      const Index column = tile.column + (j / run * threads_across + across) * run + j % run;
      if (row >= args.m || column >= args.n) continue;
      finish<Outputs>(args, output_point(args, tile, row, column), args.n - column, accum[i][j / run].values + j % run);
    }
  }
}
