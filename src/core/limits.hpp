// The limits that docs/reliability.md states. Each lies well above real use.
#pragma once

#include <string_view>

#include "core/arithmetic.hpp"

namespace baton::limits {

/// The size and strides of a tensor. With these, a product's m·n·k and every offset in bytes fit in 64 bits.
inline constexpr int64_t elements = int64_t{1} << 40;
inline constexpr int64_t stride = int64_t{1} << 48;

/// The largest size, stride, dilation or padding of a window, so that no position in one overflows.
inline constexpr int64_t window = int64_t{1} << 30;

/// Protocol buffers allow no more. Larger models keep their weights in other files.
inline constexpr int64_t model_file_bytes = int64_t{2} << 30;
inline constexpr int64_t model_nodes = 1'000'000;
/// The length of a tensor that gives sizes, axes or pads.
inline constexpr int64_t list_length = 1'000'000;

/// The steps of a program, before any pass.
inline constexpr int64_t steps = 2'000'000;
/// How deeply graphs may nest.
inline constexpr int nesting = 64;

/// Base memory budgets: for loading a model's graph and weights, and for constant folding. Each grows by
/// `bytes_per_stored_byte` for every byte of the model's files.
inline constexpr int64_t loading_bytes = int64_t{512} << 20;
inline constexpr int64_t folding_bytes = int64_t{2} << 30;
inline constexpr int64_t bytes_per_stored_byte = 16;

/// A memory budget that is charged before each allocation, so that a small file can't ask for a great deal of it.
class MemoryBudget {
 public:
  /// `purpose` has static storage, and reads as "loading this model".
  MemoryBudget(std::string_view purpose, int64_t bytes) : purpose_(purpose), limit_(bytes) {}

  void grant_for_stored(int64_t bytes);
  /// Throws InvalidArgument, which names the limit.
  void take(int64_t bytes);

 private:
  std::string_view purpose_;
  int64_t limit_;
  int64_t taken_ = 0;
};

}  // namespace baton::limits
