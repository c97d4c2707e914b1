#include "baton/dims.hpp"

#include "core/text.hpp"

namespace baton {
namespace {

void check_rank(std::size_t rank) {
  if (rank > max_rank) fail("{} axes are too many: the limit is {}", rank, max_rank);
}

}  // namespace

Dims::Dims(std::span<const std::int64_t> values) : size_(static_cast<int>(values.size())) {
  check_rank(values.size());
  std::ranges::copy(values, values_.begin());
}

Dims Dims::filled(int count, std::int64_t value) {
  check_rank(count);
  Dims dims;
  dims.size_ = count;
  std::ranges::fill(dims, value);
  return dims;
}

void Dims::insert(int index, std::int64_t value) {
  check_rank(size_ + 1);
  for (int at = size_++; at > index; --at) values_[at] = values_[at - 1];
  values_[index] = value;
}

void Dims::erase(int index) {
  std::copy(begin() + index + 1, end(), begin() + index);
  --size_;
}

std::string to_string(const Dims& dims) { return "[" + joined(dims) + "]"; }

}  // namespace baton
