// Integer helpers for sizes.
#pragma once

#include <cstdint>

namespace baton {

using std::int64_t;

/// For `value` >= 0 and `divisor` > 0.
constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

/// These throw InvalidArgument where the result does not fit.
int64_t checked_multiply(int64_t left, int64_t right);
int64_t checked_add(int64_t left, int64_t right);
/// Rounds down for any signs, as Python's `//` does.
int64_t floor_div(int64_t value, int64_t divisor);

}  // namespace baton
