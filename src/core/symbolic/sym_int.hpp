// SymInt: a size that is a number, or an expression of a graph's free axes.
//
// A graph is compiled once, on the first sizes that it meets, and must then serve other sizes. So sizes are traced, as
// in torch.compile: arithmetic builds an expression, and a comparison gives the answer for the sizes at hand and
// records a guard. Compiled code serves exactly the sizes for which all its guards hold.
//
// The trap is a comparison that only decides an optimisation, such as `extent == 1`. It is sound, but its guard makes
// the graph compile again when the answer changes. Ask `known_equal` or `typical` there: they record nothing, and
// their answers don't depend on the sizes at hand.
#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <string>

#include "baton/dims.hpp"
#include "core/arithmetic.hpp"

namespace baton {

struct SymNode;

/// A handle into a ShapeEnv, which must outlive it. A number needs none. Arithmetic throws InvalidArgument on overflow.
class SymInt {
 public:
  constexpr SymInt() = default;
  template <std::integral Integer>
  constexpr SymInt(Integer number) : number_(static_cast<int64_t>(number)) {}

  /// The number, if it is the same for all sizes that the guards so far allow.
  std::optional<int64_t> fixed() const { return node_ == nullptr ? number_ : fixed_by_guards(); }
  /// The value at the sizes at hand, with a guard that it stays so. Each other value compiles the graph again.
  int64_t pinned() const;

  /// `function(left, right)` as an expression that is never simplified. Equal names must mean equal functions.
  using Function = std::function<int64_t(int64_t, int64_t)>;
  static SymInt opaque(const std::string& name, const Function& function, SymInt left, SymInt right);

  friend SymInt operator+(SymInt left, SymInt right);
  friend SymInt operator*(SymInt left, SymInt right);
  /// Rounds down, as in Python, and so the remainder has the divisor's sign.
  friend SymInt operator/(SymInt left, SymInt right);
  friend SymInt operator%(SymInt left, SymInt right) { return left - (left / right * right); }
  friend SymInt operator-(SymInt left, SymInt right) { return left + -right; }
  SymInt operator-() const { return *this * -1; }
  SymInt& operator+=(SymInt other) { return *this = *this + other; }
  SymInt& operator-=(SymInt other) { return *this = *this - other; }
  SymInt& operator*=(SymInt other) { return *this = *this * other; }
  SymInt& operator/=(SymInt other) { return *this = *this / other; }

  /// Each records a guard, unless the expressions alone decide it.
  friend bool operator==(SymInt left, SymInt right);
  friend bool operator<(SymInt left, SymInt right);
  friend bool operator>(SymInt left, SymInt right) { return right < left; }
  friend bool operator<=(SymInt left, SymInt right) { return !(right < left); }
  friend bool operator>=(SymInt left, SymInt right) { return !(left < right); }

 private:
  friend class ShapeEnv;
  friend class SizeValues;
  explicit SymInt(const SymNode* node) : node_(node) {}
  std::optional<int64_t> fixed_by_guards() const;

  int64_t number_ = 0;
  const SymNode* node_ = nullptr;
};

using SymDims = BasicDims<SymInt>;

// The functions from here on record no guard. Most have an overload for int64_t, so that templates can serve both.

/// Whether the two are equal at all sizes. False means that they may differ.
bool known_equal(SymInt left, SymInt right);
constexpr bool known_equal(int64_t left, int64_t right) { return left == right; }
template <class Int>
bool known_equal(const BasicDims<Int>& left, const BasicDims<Int>& right) {
  return std::ranges::equal(left, right, [](Int one, Int other) { return known_equal(one, other); });
}

/// Whether `left <= right` at all sizes. False means that it may not be.
bool known_at_most(SymInt left, SymInt right);

inline bool is_one(SymInt size) { return size.fixed() == 1; }
inline bool is_zero(SymInt size) { return size.fixed() == 0; }
constexpr bool is_one(int64_t size) { return size == 1; }
constexpr bool is_zero(int64_t size) { return size == 0; }

/// For heuristics: the value when every free axis is large.
int64_t typical(SymInt size);
constexpr int64_t typical(int64_t size) { return size; }

/// `dividend / divisor`, if that leaves no remainder at any size. The divisor is not 0.
std::optional<SymInt> exact_quotient(SymInt dividend, SymInt divisor);
constexpr std::optional<int64_t> exact_quotient(int64_t dividend, int64_t divisor) {
  return dividend % divisor == 0 ? std::optional{dividend / divisor} : std::nullopt;
}

/// The greater of the two as an expression, where `std::max` would guard on which one it is.
SymInt maximum(SymInt left, SymInt right);

inline SymInt ceil_div(SymInt value, SymInt divisor) { return (value + divisor - 1) / divisor; }
inline SymInt checked_multiply(SymInt left, SymInt right) { return left * right; }
inline SymInt checked_add(SymInt left, SymInt right) { return left + right; }

/// An integer for cache keys. Two sizes of one ShapeEnv have equal codes if and only if they are the same number or the
/// same expression. An expression's code is near INT64_MIN, so it can't collide with an extent, stride or offset.
int64_t code_of(SymInt size);

/// The value at the sizes at hand. While a graph is recorded there are none, so it is the expression, as "2*batch".
std::string to_string(SymInt size);
std::string to_string(const SymDims& dims);

}  // namespace baton
