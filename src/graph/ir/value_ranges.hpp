// Interval analysis of the integer and boolean arrays that depend only on constants and sizes.
//
// Exporters build positions and masks from Range. With fixed sizes constant folding removes all that, but with free
// axes it would run at every call. Intervals recover most of it: `arange(n) >= 0` is a constant, and an index from
// `arange(n)` needs no check against an axis of size `n`.
//
// Every answer holds at all sizes, and records no guard.
#pragma once

#include "graph/ir/known_values.hpp"

namespace baton {

/// Both ends are included. A boolean is 0 or 1.
struct ValueRange {
  SymInt low;
  SymInt high;

  /// The one number in it, if it is the same at all sizes.
  std::optional<int64_t> single() const { return known_equal(low, high) ? low.fixed() : std::nullopt; }
};

class ValueRanges {
 public:
  explicit ValueRanges(KnownValues& known) : known_(known) {}

  /// An interval that holds every element of a view, or nothing if none was found.
  std::optional<ValueRange> of(const Ref& ref, const SymOperand& view);

 private:
  std::optional<ValueRange> of_view(const Ref& ref, const SymOperand& view);
  std::optional<ValueRange> of_constant(int array, DType dtype);
  /// `indices` has an interval for each axis of the index space.
  std::optional<ValueRange> of_expr(const Step& step, const Expr& value, std::span<const ValueRange> indices);

  KnownValues& known_;
  std::map<int, std::optional<ValueRange>> constants_;  ///< By array.
  int arrays_left_ = 0;                                 ///< How many more the current query may visit.
};

}  // namespace baton
