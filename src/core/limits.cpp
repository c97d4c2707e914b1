#include "core/limits.hpp"

#include "core/over_limit.hpp"
#include "core/text.hpp"

namespace baton::limits {

void MemoryBudget::grant_for_stored(int64_t bytes) {
  limit_ = checked_add(limit_, checked_multiply(bytes, bytes_per_stored_byte));
}

void MemoryBudget::take(int64_t bytes) {
  taken_ = checked_add(taken_, bytes);
  if (taken_ <= limit_) return;
  fail<OverLimit>("{} takes at least {}, but the limit for files of its size is {}", purpose_, format_bytes(taken_),
                  format_bytes(limit_));
}

}  // namespace baton::limits
