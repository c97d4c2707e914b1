#include "backend/attention_masks.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

namespace baton {
namespace {

bool depends_on_result(const Expr& value) { return contains(value, Op::result); }

bool may_be_finite_fill(const Expr& node) {
  if (!is_floating(node.dtype())) return false;
  if (node.op() != Op::constant) return node.op() == Op::read || node.op() == Op::load || node.op() == Op::scalar;
  const double number = node.term().value.real();
  return std::isfinite(number) && std::abs(number) >= -highest_hiding_mask;
}

}  // namespace

/// Interval arithmetic: bounds the values of Exprs over a tile. For a boolean, `low` says that it is true throughout
/// and `high` that it may be true somewhere. A bound that is NaN fails every comparison, and so sets no flag.
class AttentionMasks::Bounder {
 public:
  struct Bounds {
    Expr low, high;
  };

  Bounder(const AttentionMasks& masks, int64_t rows, int64_t keys) : masks_(masks), rows_(rows), keys_(keys) {}

  Bounds operator()(const Expr& value) {
    if ((rows_ == 1 && keys_ == 1) || masks_.is_uniform(value)) return {value, value};
    if (!known_.contains(value.identity())) known_.emplace(value.identity(), bound(value));
    return known_.at(value.identity());
  }

 private:
  static Expr least(const Expr& x, const Expr& y) {
    return call(x.dtype() == DType::boolean ? Op::logical_and : Op::minimum, {x, y});
  }
  static Expr greatest(const Expr& x, const Expr& y) {
    return call(x.dtype() == DType::boolean ? Op::logical_or : Op::maximum, {x, y});
  }
  static Bounds either(const Bounds& x, const Bounds& y) { return {least(x.low, y.low), greatest(x.high, y.high)}; }

  static Bounds unknown(const Expr& value) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    if (value.dtype() == DType::boolean) return {constant_like(value, 0), constant_like(value, 1)};
    return {constant_like(value, -infinity), constant_like(value, infinity)};
  }

  /// A comparison of affine functions cuts the plane along a line, so the tile's corners decide it.
  Bounds at_corners(const Expr& test) const {
    const auto at = [&](int64_t row, int64_t key) {
      const Expr corner = rewrite(test, [&](const Expr& node) -> std::optional<Expr> {
        const int64_t step = node.slot() == masks_.key_axis_ ? key : node.slot() == masks_.key_axis_ - 1 ? row : 0;
        return node.op() == Op::index && step != 0 ? std::optional{node + step} : std::nullopt;
      });
      return Bounds{corner, corner};
    };
    return either(either(at(0, 0), at(0, keys_ - 1)), either(at(rows_ - 1, 0), at(rows_ - 1, keys_ - 1)));
  }

  Bounds bound(const Expr& value) {
    if (masks_.is_position_test(value)) return at_corners(value);
    const std::vector<Expr>& arguments = value.arguments();
    if (arguments.empty() || std::ranges::any_of(arguments, is_integer, &Expr::dtype)) return unknown(value);
    const Bounds x = (*this)(arguments.front());
    const Bounds y = (*this)(arguments.back());
    const auto apply = [&](const Expr& a, const Expr& b) { return call(value.op(), {a, b}); };
    switch (value.op()) {
      case Op::logical_not: return {call(Op::logical_not, {x.high}), call(Op::logical_not, {x.low})};
      case Op::logical_and:
      case Op::logical_or:
      case Op::add: return {apply(x.low, y.low), apply(x.high, y.high)};
      case Op::subtract: return {apply(x.low, y.high), apply(x.high, y.low)};
      case Op::multiply: {
        const auto times_x = [&](const Expr& factor) {
          return Bounds{least(x.low * factor, x.high * factor), greatest(x.low * factor, x.high * factor)};
        };
        return either(times_x(y.low), times_x(y.high));
      }
      case Op::equal:
        if (x.low.dtype() == DType::boolean) return unknown(value);
        return {least(apply(x.low, y.high), apply(x.high, y.low)), unknown(value).high};
      case Op::cast:
        if (!is_floating(value.dtype())) return unknown(value);
        return {cast(x.low, value.dtype()), cast(x.high, value.dtype())};
      case Op::select: {
        const Bounds taken = (*this)(arguments[1]);
        const Bounds mixed = either(taken, y);
        return {select(x.low, taken.low, select(x.high, mixed.low, y.low)),
                select(x.low, taken.high, select(x.high, mixed.high, y.high))};
      }
      default: return unknown(value);
    }
  }

  const AttentionMasks& masks_;
  int64_t rows_, keys_;
  std::unordered_map<const void*, Bounds> known_;
};

AttentionMasks::AttentionMasks(const Problem& problem, int row_axes) : key_axis_(problem.shape.size() - 1) {
  const Attention& attention = *problem.as<Attention>();
  for (int axis = key_axis_ - row_axes; axis <= key_axis_; ++axis) tile_axes_.set(axis);
  for (const Operand& input : problem.inputs) {
    Axes& axes = input_axes_.emplace_back();
    for (int axis = 0; axis < input.rank(); ++axis) axes[axis] = input.strides[axis] != 0;
    // With a single key, a mask's stride along the keys is 0. Count it as varying anyway, so that this length gets the
    // same kernel as longer ones.
    if (attention.key.shape.back() == 1 && !is_integer(input.dtype) && !input.constant) axes.set(key_axis_);
  }

  bias_ = constant_like(attention.score, 0);
  is_unmasked_ = Expr::constant(1, DType::boolean);
  unmasked_ = peel(attention.score);
  scale_ = constant_like(attention.score, 1);
  if (is_scaled_result(unmasked_)) {
    scale_ = rewrite(unmasked_, result_as(scale_));
    unmasked_ = Expr::result(0, scale_.dtype());
  }
  axes_ = axes_of(bias_);
  for_each_node(bias_, [&](const Expr& node) {
    compares_positions_ |= is_position_test(node) && !is_uniform(node);
    reads_tensor_ |= (node.op() == Op::read || node.op() == Op::load) && !is_uniform(node);
    has_finite_fill_ |= may_be_finite_fill(node);
  });
}

Expr AttentionMasks::peel(const Expr& score) {
  const std::vector<Expr>& arguments = score.arguments();
  if (std::ranges::count_if(arguments, depends_on_result) != 1) return score;
  const auto slot = std::ranges::find_if(arguments, depends_on_result) - arguments.begin();
  const bool is_idle_cast = score.op() == Op::cast && score.dtype() == compute_type(arguments[0].dtype());
  if (is_idle_cast) return peel(arguments[0]);

  Expr keeps_score;
  if (score.op() == Op::select && slot > 0) {
    keeps_score = slot == 1 ? arguments[0] : call(Op::logical_not, {arguments[0]});
  } else if (score.op() == Op::add || (score.op() == Op::subtract && slot == 0)) {
    keeps_score = call(Op::equal, {arguments[1 - slot], constant_like(score, 0)});
  } else {
    return score;
  }
  Expr inner = peel(arguments[slot]);
  std::vector<Expr> around_bias = arguments;
  around_bias[slot] = bias_;
  bias_ = Expr{score.term(), std::move(around_bias)};
  is_unmasked_ = call(Op::logical_and, {is_unmasked_, keeps_score});
  has_masks_ = true;
  return inner;
}

AttentionMasks::Axes AttentionMasks::axes_of(const Expr& value) const {
  Axes axes;
  for_each_node(value, [&](const Expr& node) {
    if (node.op() == Op::index) axes.set(node.slot());
    if (node.op() == Op::read) axes |= input_axes_[node.slot()];
    if (node.op() == Op::result) axes.set();
  });
  return axes;
}

/// Whether `value` is an integer affine function of the row and key positions.
bool AttentionMasks::is_affine(const Expr& value) const {
  if (is_uniform(value)) return true;
  if (value.dtype() != DType::i64 && value.dtype() != DType::i32) return false;
  const std::vector<Expr>& arguments = value.arguments();
  const auto has_affine_arguments = [&] {
    return std::ranges::all_of(arguments, [&](const Expr& argument) { return is_affine(argument); });
  };
  switch (value.op()) {
    case Op::index: return value.slot() >= key_axis_ - 1;
    case Op::cast:
    case Op::negate:
    case Op::add:
    case Op::subtract: return has_affine_arguments();
    case Op::multiply: return (is_uniform(arguments[0]) || is_uniform(arguments[1])) && has_affine_arguments();
    default: return false;
  }
}

bool AttentionMasks::is_position_test(const Expr& value) const {
  return (value.op() == Op::less || value.op() == Op::less_equal) && is_affine(value.arguments()[0]) &&
         is_affine(value.arguments()[1]);
}

bool AttentionMasks::is_scaled_result(const Expr& value) const {
  if (value.op() != Op::multiply && value.op() != Op::divide) return value.op() == Op::result;
  const std::vector<Expr>& factors = value.arguments();
  if (is_uniform(factors[1])) return is_scaled_result(factors[0]);
  return value.op() == Op::multiply && is_uniform(factors[0]) && is_scaled_result(factors[1]);
}

Expr AttentionMasks::tile_flags(int64_t rows, int64_t keys) const {
  Bounder over_tile{*this, rows, keys};
  Bounder over_first_key{*this, rows, 1};
  const auto flag = [](const Expr& condition, TileFlag bit) {
    return select(condition, Expr::constant(int{bit}, DType::i32), Expr::constant(0, DType::i32));
  };
  const auto is_at_most = [&](double mask) {
    return call(Op::less_equal, {over_tile(bias_).high, constant_like(bias_, mask)});
  };
  const Expr is_anchored = call(Op::less, {constant_like(bias_, lowest_visible_mask), over_first_key(bias_).low});
  return flag(over_tile(is_unmasked_).low, tile_unmasked) +
         flag(is_at_most(-std::numeric_limits<double>::infinity()), tile_absent) +
         flag(is_at_most(highest_hiding_mask), tile_hidden) + flag(is_anchored, tile_anchored);
}

}  // namespace baton
