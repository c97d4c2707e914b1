// A concatenation of matrices along their rows. A thread finds the part that holds its vector, and copies the bits.
// A dense output is taken as one long row, so that its vectors are aligned whatever its width. A vector that is not
// aligned in its part is cut from the two that are. Only one near a part's end is copied lane by lane.
#include "generated.cuh"

constexpr int width = config::width;
using Vector = Pack<config::Element, width>;
constexpr bool can_splice = sizeof(Vector) == chunk_bytes;

/// The vector that starts `bytes` into `low`, and runs on into `high`.
inline Vector spliced(const Vector& low, const Vector& high, u32 bytes) {
  u32 words[8];
  memcpy(words, &low, sizeof low);
  memcpy(words + 4, &high, sizeof high);
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (bytes & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (bytes & 4) != 0 ? words[i + 1] : words[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], bytes * 8);
  Vector vector;
  memcpy(&vector, words, sizeof vector);
  return vector;
}

class Copy {
 public:
  /// Starts the loads, and waits for none.
  void load(const Arguments& args, Index first) {
    first_ = first;
    const auto [row, column] = divide(first, args.padded_columns);
    const Part part = part_at(args, row, column);
    misalignment_ = can_splice ? u64(part.row + part.column) % chunk_bytes : 0;
    const Index start = part.column - misalignment_ / sizeof(config::Element);
    const bool is_aligned =
        width == 1 || can_splice || u64(part.row + part.column) % (width * sizeof(config::Element)) == 0;
    is_loaded_ =
        is_aligned && row < args.rows && start >= 0 && start + (misalignment_ != 0 ? 2 : 1) * width <= part.columns;
    const config::Element* const aligned = in_global_memory(part.row + start);
    low_ = is_loaded_ ? Vector::load(aligned) : Vector{};
    high_ = is_loaded_ && misalignment_ != 0 ? Vector::load(aligned + width) : Vector{};
  }

  void store(const Arguments& args) const {
    if (!is_loaded_) return copy_lanes(args);
    const auto [row, column] = divide(first_, args.padded_columns);
    (misalignment_ != 0 ? spliced(low_, high_, misalignment_) : low_).store(args.output + (row * args.pitch + column));
  }

 private:
  void copy_lanes(const Arguments& args) const {
    Pack<config::Element, 1> elements[width];
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      const auto [row, column] = divide(first_ + lane, args.padded_columns);
      const Part part = part_at(args, row, column);
      elements[lane].gather_aligned(0, row < args.rows && part.column < part.columns, part.row + part.column);
    }
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      const auto [row, column] = divide(first_ + lane, args.padded_columns);
      if (row < args.rows && column < args.columns) elements[lane].store(args.output + (row * args.pitch + column));
    }
  }

  Index first_;  ///< Its position in the output, whose rows count as `padded_columns` long.
  u32 misalignment_;
  bool is_loaded_;
  Vector low_, high_;
};

extern "C" __global__ void __launch_bounds__(config::threads) concat(const __grid_constant__ Arguments args) {
  Copy copies[config::vectors];
  pdl_wait();
#pragma unroll
  for (int i = 0; i < config::vectors; ++i)
    copies[i].load(args, ((Index(blockIdx.x) * config::vectors + i) * config::threads + threadIdx.x) * width);
#pragma unroll
  for (const Copy& copy : copies) copy.store(args);
}
