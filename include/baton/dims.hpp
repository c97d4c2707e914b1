// Shapes, strides and lists of axes.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#pragma GCC visibility push(default)
namespace baton {

/// The most axes that a tensor may have.
inline constexpr int max_rank = 12;

namespace detail {
[[noreturn]] void fail_rank(std::size_t rank);
}

/// Up to `max_rank` integers, held inline. Growing past that throws InvalidArgument. Use it as `Dims`.
template <class Int>
class BasicDims {
 public:
  BasicDims() = default;
  BasicDims(std::initializer_list<Int> values) : BasicDims(std::span{values.begin(), values.size()}) {}
  explicit BasicDims(std::span<const Int> values) {
    resize(values.size());
    std::ranges::copy(values, begin());
  }
  template <std::convertible_to<Int> Other>
  BasicDims(const BasicDims<Other>& other) : size_(other.size()) {
    std::ranges::copy(other, begin());
  }

  /// `count` copies of `value`.
  static BasicDims filled(int count, Int value) {
    BasicDims dims;
    dims.resize(count);
    std::ranges::fill(dims, value);
    return dims;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }

  Int& operator[](int index) { return values_[index]; }
  Int operator[](int index) const { return values_[index]; }
  Int front() const { return values_[0]; }
  Int& back() { return values_[size_ - 1]; }
  Int back() const { return values_[size_ - 1]; }

  Int* begin() { return values_.data(); }
  Int* end() { return values_.data() + size_; }
  const Int* begin() const { return values_.data(); }
  const Int* end() const { return values_.data() + size_; }

  void push_back(Int value) { insert(size_, value); }
  void insert(int index, Int value) {
    resize(size_ + 1);
    for (int at = size_ - 1; at > index; --at) values_[at] = values_[at - 1];
    values_[index] = value;
  }
  void erase(int index) {
    for (int at = index + 1; at < size_; ++at) values_[at - 1] = values_[at];
    --size_;
  }

  /// The values at positions [first, last).
  BasicDims slice(int first, int last) const { return BasicDims{std::span{begin() + first, begin() + last}}; }

  friend bool operator==(const BasicDims& left, const BasicDims& right) {
    return std::equal(left.begin(), left.end(), right.begin(), right.end());
  }

 private:
  void resize(std::size_t size) {
    if (size > max_rank) detail::fail_rank(size);
    size_ = static_cast<int>(size);
  }

  std::array<Int, max_rank> values_{};
  int size_ = 0;
};

using Dims = BasicDims<std::int64_t>;

/// As "[2, 3]".
std::string to_string(const Dims& dims);

}  // namespace baton
#pragma GCC visibility pop
