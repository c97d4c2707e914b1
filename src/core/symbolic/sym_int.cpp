#include "core/symbolic/sym_int.hpp"

#include <limits>

#include "core/symbolic/shape_env.hpp"
#include "core/text.hpp"

namespace baton {
namespace {

SymInt resolved(SymInt size) {
  ShapeEnv* env = ShapeEnv::of(size);
  return env == nullptr ? size : env->resolve(size);
}

}  // namespace

std::optional<int64_t> SymInt::fixed_by_guards() const {
  const SymInt simplest = resolved(*this);
  return simplest.node_ == nullptr ? std::optional{simplest.number_} : std::nullopt;
}

int64_t SymInt::pinned() const {
  const std::optional<int64_t> number = fixed();
  return number ? *number : node_->env->pin(*this);
}

SymInt SymInt::opaque(const std::string& name, const Function& function, SymInt left, SymInt right) {
  ShapeEnv* env = ShapeEnv::of(left, right);
  return env == nullptr ? function(left.number_, right.number_) : env->call(name, function, left, right);
}

SymInt operator+(SymInt left, SymInt right) {
  ShapeEnv* env = ShapeEnv::of(left, right);
  return env == nullptr ? checked_add(left.number_, right.number_) : env->add(left, right);
}

SymInt operator*(SymInt left, SymInt right) {
  ShapeEnv* env = ShapeEnv::of(left, right);
  return env == nullptr ? checked_multiply(left.number_, right.number_) : env->multiply(left, right);
}

SymInt operator/(SymInt left, SymInt right) {
  ShapeEnv* env = ShapeEnv::of(left, right);
  if (env == nullptr) return floor_div(left.number_, right.number_);
  if (right == 0) fail("a size of {} is divided by 0", left);
  return env->floor_divide(left, right);
}

bool operator==(SymInt left, SymInt right) {
  ShapeEnv* env = ShapeEnv::of(left, right);
  return env == nullptr ? left.number_ == right.number_ : env->guard_equal(left, right);
}

bool operator<(SymInt left, SymInt right) {
  ShapeEnv* env = ShapeEnv::of(left, right);
  return env == nullptr ? left.number_ < right.number_ : env->guard_less(left, right);
}

bool known_equal(SymInt left, SymInt right) {
  ShapeEnv* env = ShapeEnv::of(left, right);
  return env == nullptr ? left == right : env->is_known_equal(left, right);
}

bool known_at_most(SymInt left, SymInt right) {
  ShapeEnv* env = ShapeEnv::of(left, right);
  return env == nullptr ? left <= right : env->is_known_natural(right - left);
}

int64_t typical(SymInt size) { return ShapeEnv::typical_of(resolved(size)); }

std::optional<SymInt> exact_quotient(SymInt dividend, SymInt divisor) {
  if (ShapeEnv* env = ShapeEnv::of(dividend, divisor)) return env->divide_exactly(dividend, divisor);
  return exact_quotient(dividend.pinned(), divisor.pinned());
}

SymInt maximum(SymInt left, SymInt right) {
  return SymInt::opaque("max", [](int64_t one, int64_t other) { return std::max(one, other); }, left, right);
}

int64_t code_of(SymInt size) {
  const SymNode* node = ShapeEnv::node_of(resolved(size));
  return node == nullptr ? size.pinned() : std::numeric_limits<int64_t>::min() + node->id;
}

std::string to_string(SymInt size) {
  const ShapeEnv* env = ShapeEnv::of(size);
  return env == nullptr ? std::to_string(size.pinned()) : env->describe(size);
}

std::string to_string(const SymDims& dims) { return "[" + joined(dims) + "]"; }

}  // namespace baton
