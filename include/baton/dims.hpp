// Shapes, strides and lists of axes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#pragma GCC visibility push(default)
namespace baton {

/// The most axes that a tensor may have.
inline constexpr int max_rank = 12;

/// Up to `max_rank` integers, held inline. Growing past that throws InvalidArgument.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span{values.begin(), values.size()}) {}
  explicit Dims(std::span<const std::int64_t> values);

  /// `count` copies of `value`.
  static Dims filled(int count, std::int64_t value);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }

  std::int64_t& operator[](int index) { return values_[index]; }
  std::int64_t operator[](int index) const { return values_[index]; }
  std::int64_t& back() { return values_[size_ - 1]; }
  std::int64_t back() const { return values_[size_ - 1]; }

  std::int64_t* begin() { return values_.data(); }
  std::int64_t* end() { return values_.data() + size_; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }

  void push_back(std::int64_t value) { insert(size_, value); }
  void insert(int index, std::int64_t value);
  void erase(int index);

  /// The values from `first` up to, and without, `last`.
  Dims slice(int first, int last) const { return Dims{std::span{begin() + first, begin() + last}}; }

  friend bool operator==(const Dims& left, const Dims& right) {
    return std::equal(left.begin(), left.end(), right.begin(), right.end());
  }

 private:
  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

/// As "[2, 3]".
std::string to_string(const Dims& dims);

}  // namespace baton
#pragma GCC visibility pop
