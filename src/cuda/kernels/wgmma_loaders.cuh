// How the operands of wgmma.cu reach shared memory. A loader is made for each tile, and one thread runs it to issue the
// TMA loads.
#pragma once

#include "wgmma_pipeline.cuh"
#if BATON_CONV
#include "window.cuh"
#endif

constexpr int depth = k_tile_bytes / sizeof(config::ElementA);

/// A Matmul has up to two batch axes, which are the outer two of each tensor map.
inline Box box_in_batch(const Arguments& args, Index batch, Index x, Index y) {
  const auto [outer, inner] = divide(batch, args.inner_batches);
  return {int(x), int(y), int(inner), int(outer)};
}

/// A panel is one operand's part of a stage. If the operand is K-major, it has a row of k for each line of M or N.
/// Otherwise, which only 16-bit types allow, it has blocks of lines with a row for each k. The blocks of a cluster that
/// need the same panel each load one share of it, and multicast that to the others.
struct OperandA {
  static constexpr int lines = config::loaded_rows;
  static constexpr int offset = 0;
  static constexpr int shares = config::cluster_n;
  static constexpr bool is_k_major = config::a_is_k_major;
  static constexpr int row_bytes = is_k_major ? k_tile_bytes : config::a_block_lines * 2;
  static constexpr bool is_constant = config::a_is_constant;

  static bool is_streamed(const Arguments& /*args*/) { return false; }
  static const TensorMap& map(const Arguments& args) { return args.a_map; }
  static int batch_axes(const Arguments& args) { return args.a_batch_axes; }
  static int bytes_in_k_tile(const Arguments& args) { return args.a_k_tile_bytes; }
  static Index first_line(const Tile& tile) { return tile.row; }
  static int share() { return cluster_rank() / config::cluster_m % shares; }
  static u16 ranks() {
    constexpr int first_row = ((1 << multicast_size) - 1) / ((1 << config::cluster_m) - 1);
    return first_row << cluster_rank() % config::cluster_m;
  }
};

struct OperandB {
  static constexpr int lines = config::tile_n;
  static constexpr int offset = config::a_rows_in_stage * k_tile_bytes;
  static constexpr int shares = config::cluster_m;
  static constexpr bool is_k_major = config::b_is_k_major;
  static constexpr int row_bytes = is_k_major ? k_tile_bytes : config::b_block_lines * 2;
  static constexpr bool is_constant = config::b_is_constant;

  static bool is_streamed(const Arguments& args) { return args.b_is_streamed != 0; }
  static const TensorMap& map(const Arguments& args) { return args.b_map; }
  static int batch_axes(const Arguments& args) { return args.b_batch_axes; }
  static int bytes_in_k_tile(const Arguments& args) { return args.b_k_tile_bytes; }
  static Index first_line(const Tile& tile) { return tile.column; }
  static int share() { return cluster_rank() % shares; }
  static u16 ranks() { return ((1 << shares) - 1) << cluster_rank() / shares * shares; }
};

template <class Operand>
void load_share(const Arguments& args, u32 destination, Mbarrier full, Box box) {
  constexpr bool is_multicast = Operand::shares > 1;
  if (Operand::is_streamed(args)) {
    tma_load<is_multicast, true>(destination, full, Operand::map(args), box, Operand::ranks());
  } else {
    tma_load<is_multicast, false>(destination, full, Operand::map(args), box, Operand::ranks());
  }
}

template <class Operand>
class MatrixLoader : public Operand {
 public:
  MatrixLoader(const Arguments& args, const Tile& tile)
      : args_(args), first_(box_in_batch(args, tile.batch, 0, Operand::first_line(tile))) {
    // Along an axis over which the operand is broadcast, its map has extent 1.
    if ((Operand::batch_axes(args) & 1) == 0) first_.z = 0;
    if ((Operand::batch_axes(args) & 2) == 0) first_.w = 0;
  }

  void load(u32 panel, Mbarrier full, Index k_tile) const {
    const int k = k_tile * depth;
    const int row = Operand::share() * ((Operand::is_k_major ? Operand::lines : depth) / Operand::shares);
    if constexpr (Operand::is_k_major) {
      load_share<Operand>(args_, panel + row * k_tile_bytes, full, {k, first_.y + row, first_.z, first_.w});
    } else {
#pragma unroll
      for (int line = 0; line < Operand::lines; line += Operand::row_bytes / 2) {
        load_share<Operand>(args_, panel + line * k_tile_bytes + row * Operand::row_bytes, full,
                            {first_.y + line, k + row, first_.z, first_.w});
      }
    }
  }

 private:
  const Arguments& args_;
  Box first_;
};

#if BATON_INTERLEAVES
/// WGMMA gives a lane two of every eight columns, which as bytes are too few to store well. So this loads each 64 lines
/// of `b` in another order, in which a lane's pairs are 16 neighbouring columns. The tensor map's axes are k, the line
/// in a pair, the lane, and the pair. A Conv's k-tile may run on into the next tap, since `a` has zeros there.
class InterleavingLoaderB : public OperandB {
 public:
  InterleavingLoaderB(const Arguments& args, const Tile& tile) : args_(args), column_(tile.column) {}

  void load(u32 panel, Mbarrier full, Index k_tile) const {
#if BATON_CONV
    const auto [position, k_tile_in_tap] = divide(k_tile, args_.k_tiles_in_tap);
    const int k = position * args_.group_channels + k_tile_in_tap * depth;
#else
    const int k = k_tile * depth;
#endif
#pragma unroll
    for (int own = 0; own < lines / shares; own += 64) {
      const int line = share() * (lines / shares) + own;
      load_share<OperandB>(args_, panel + line * k_tile_bytes, full, {k, 0, int(u32(column_ + line) / 16), 0});
    }
  }

 private:
  const Arguments& args_;
  Index column_;
};
#endif

#if BATON_HALO
#include "wgmma_halo.cuh"
#elif BATON_CONV
/// A k-tile of a Conv is a run of channels at one position of the window.
class LoaderA : public OperandA {
 public:
  LoaderA(const Arguments& args, const Tile& tile)
      : args_(args), corner_(corner_of(args, tile.row + first_row())), channel_(tile.batch * args.group_channels) {}

  void load(u32 panel, Mbarrier full, Index k_tile) const {
    const Tap tap = tap_of(args_, k_tile, args_.k_tiles_in_tap);
    const Box box{int(channel_ + tap.channel * depth), int(corner_.x), int(corner_.y), int(corner_.image)};
    tma_load_im2col<(shares > 1)>(panel + first_row() * k_tile_bytes, full, args_.a_map, box, tap.across, tap.down,
                                  ranks());
  }

 private:
  static int first_row() { return share() * (lines / shares); }

  const Arguments& args_;
  Corner corner_;
  Index channel_;  ///< The group's first.
};

#else
using LoaderA = MatrixLoader<OperandA>;
#endif

#if BATON_CONV
class LoaderB : public OperandB {
 public:
  LoaderB(const Arguments& args, const Tile& tile)
      : args_(args), filter_(tile.batch * args.n + tile.column + first_row()) {}

  void load(u32 panel, Mbarrier full, Index k_tile) const {
    const auto [position, k_tile_in_tap] = divide(k_tile, args_.k_tiles_in_tap);
#pragma unroll
    for (int tap = 0; tap < config::taps_in_k_tile; ++tap) {
      load_share<OperandB>(args_, panel + (tap * lines + first_row()) * k_tile_bytes, full,
                           {int(k_tile_in_tap * depth), filter_, int(position * config::taps_in_k_tile + tap)});
    }
  }

 private:
  static int first_row() { return share() * (lines / shares); }

  const Arguments& args_;
  int filter_;
};
#else
using LoaderB = MatrixLoader<OperandB>;
#endif

#if !BATON_HALO
/// What wgmma_halo.cuh does otherwise: the descriptor of a block of 64 rows of `a`, the outputs' row that a row of the
/// product is, and the box of the outputs that starts there.
inline u64 descriptor_of_a(u32 stage, int block, int /*tap*/) {
  return matrix_descriptor<OperandA::row_bytes>(stage + block * 64 * k_tile_bytes);
}
inline Index output_row(const Arguments& args, Index row) { return smaller(row, args.m - 1); }
inline Box output_box(const Arguments& args, Index batch, Index row, Index column) {
  return config::is_conv ? Box{int(batch * args.n + column), int(row), 0, 0} : box_in_batch(args, batch, column, row);
}
#endif
