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

/// A place in a row of one part.
struct Part {
  const config::Element* row;
  Index column, columns;
};

/// It selects without a branch. In a short kernel, each branch would wait for code and arguments that no cache has yet.
inline Part part_at(const Arguments& args, Index row, Index column) {
  Part part{};
  bool is_left_of_later = true;  // The last part comes first.
  for_each_part(args, [&](const config::Element* address, Index pitch, Index start, Index columns) {
    part.row = is_left_of_later ? address + row * pitch : part.row;
    part.column = is_left_of_later ? column - start : part.column;
    part.columns = is_left_of_later ? columns : part.columns;
    is_left_of_later &= column < start;
  });
  return part;
}

class Copy {
 public:
  void locate(const Arguments& args, Index first) {
    first_ = first;
    const auto [row, column] = divide(first, args.padded_columns);
    const Part part = part_at(args, row, column);
    misalignment_ = can_splice ? u64(part.row + part.column) % chunk_bytes : 0;
    const Index start = part.column - misalignment_ / sizeof(config::Element);
    const bool is_aligned =
        width == 1 || can_splice || u64(part.row + part.column) % (width * sizeof(config::Element)) == 0;
    is_loaded_ =
        is_aligned && row < args.rows && start >= 0 && start + (misalignment_ != 0 ? 2 : 1) * width <= part.columns;
    source_ = part.row + start;
    destination_ = args.output + (row * args.pitch + column);
  }

  /// Starts the loads, and waits for none.
  void load() {
    low_ = is_loaded_ ? Vector::load(in_global_memory(source_)) : Vector{};
    high_ = is_loaded_ && misalignment_ != 0 ? Vector::load(in_global_memory(source_) + width) : Vector{};
  }

  void store(const Arguments& args) const {
    if (__builtin_expect(!is_loaded_, 0)) return copy_lanes(args);
    (misalignment_ != 0 ? spliced(low_, high_, misalignment_) : low_).store(destination_);
  }

 private:
  void copy_lanes(const Arguments& args) const {
    if (first_ >= args.end) return;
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
  const config::Element* source_;
  config::Element* destination_;
  u32 misalignment_;
  bool is_loaded_;
  Vector low_, high_;
};

extern "C" __global__ void __launch_bounds__(config::threads) concat(const __grid_constant__ Arguments args) {
  Copy copies[config::vectors];
#pragma unroll
  for (int i = 0; i < config::vectors; ++i)
    copies[i].locate(args, ((Index(blockIdx.x) * config::vectors + i) * config::threads + threadIdx.x) * width);
  pdl_wait();
#pragma unroll
  for (Copy& copy : copies) copy.load();
#pragma unroll
  for (const Copy& copy : copies) copy.store(args);
}
