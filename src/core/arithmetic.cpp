#include "core/arithmetic.hpp"

#include "core/text.hpp"

namespace baton {

int64_t checked_multiply(int64_t left, int64_t right) {
  int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) fail("a size is too large: {} times {} overflows", left, right);
  return product;
}

int64_t checked_add(int64_t left, int64_t right) {
  int64_t sum = 0;
  if (__builtin_add_overflow(left, right, &sum)) fail("a size is too large: {} plus {} overflows", left, right);
  return sum;
}

int64_t floor_div(int64_t value, int64_t divisor) {
  if (divisor == 0) fail("a size of {} is divided by 0", value);
  if (divisor == -1) return checked_multiply(value, -1);
  const bool rounds_up = value % divisor != 0 && (value < 0) != (divisor < 0);
  return (value / divisor) - (rounds_up ? 1 : 0);
}

}  // namespace baton
