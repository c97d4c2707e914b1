// Refuses a number that a narrow integer type would wrap.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// The scalars that a problem takes as integers narrower than i64.
class NarrowScalars {
 public:
  NarrowScalars() = default;
  template <class Int>
  explicit NarrowScalars(const BasicProblem<Int>& problem);

  /// Throws InvalidArgument for a number that would wrap.
  void check(std::string_view op, std::span<const Scalar> scalars) const {
    for (const auto& [slot, dtype] : slots_) {
      if (slot < std::ssize(scalars)) require_fit(op, scalars[slot], dtype);
    }
  }
  static void require_fit(std::string_view op, const Scalar& number, DType dtype);

 private:
  std::vector<std::pair<int, DType>> slots_;
};

}  // namespace baton
