#include "graph/ir/value_ranges.hpp"

#include <algorithm>

#include "core/numbers.hpp"
#include "graph/ir/reindex.hpp"

namespace baton {
namespace {

using MaybeRange = std::optional<ValueRange>;

constexpr int most_visited_arrays = 32;
constexpr int64_t most_scanned_elements = 1 << 16;
/// Intervals beyond this are dropped, so that their arithmetic can't overflow.
constexpr int64_t largest_bound = int64_t{1} << 30;

MaybeRange if_small(const MaybeRange& interval) {
  const auto is_small = [](SymInt end) { return typical(end) >= -largest_bound && typical(end) <= largest_bound; };
  return interval && is_small(interval->low) && is_small(interval->high) ? interval : std::nullopt;
}

MaybeRange hull(const MaybeRange& left, const MaybeRange& right) {
  const auto are_ordered = [](SymInt x, SymInt y) { return known_at_most(x, y) || known_at_most(y, x); };
  if (!left || !right || !are_ordered(left->low, right->low) || !are_ordered(left->high, right->high))
    return std::nullopt;
  return ValueRange{known_at_most(left->low, right->low) ? left->low : right->low,
                    known_at_most(left->high, right->high) ? right->high : left->high};
}

ValueRange truth(bool always, bool never) { return {always ? 1 : 0, never ? 0 : 1}; }

MaybeRange of_binary(Op op, const ValueRange& x, const ValueRange& y) {
  switch (op) {
    case Op::add: return ValueRange{x.low + y.low, x.high + y.high};
    case Op::subtract: return ValueRange{x.low - y.high, x.high - y.low};
    case Op::multiply:
      if (!known_at_most(0, x.low) || !known_at_most(0, y.low)) return std::nullopt;
      return ValueRange{x.low * y.low, x.high * y.high};
    case Op::less: return truth(known_at_most(x.high + 1, y.low), known_at_most(y.high, x.low));
    case Op::less_equal: return truth(known_at_most(x.high, y.low), known_at_most(y.high + 1, x.low));
    case Op::logical_and: return truth(is_one(x.low) && is_one(y.low), is_zero(x.high) || is_zero(y.high));
    case Op::logical_or: return truth(is_one(x.low) || is_one(y.low), is_zero(x.high) && is_zero(y.high));
    default: return std::nullopt;
  }
}

/// Narrower integers wrap, so arithmetic on them is not followed.
bool is_followed(DType dtype) { return dtype == DType::i64 || dtype == DType::boolean; }

std::vector<ValueRange> all_indices(const SymDims& shape) {
  std::vector<ValueRange> indices;
  for (const SymInt extent : shape) indices.push_back({0, extent - 1});
  return indices;
}

}  // namespace

MaybeRange ValueRanges::of(const Ref& ref, const SymOperand& view) {
  arrays_left_ = most_visited_arrays;
  return of_view(ref, view);
}

MaybeRange ValueRanges::of_view(const Ref& ref, const SymOperand& view) {
  if (is_floating(view.dtype) || !known_.is_known(ref) || --arrays_left_ < 0) return std::nullopt;
  if (known_.is_constant(ref)) return of_constant(ref.array, view.dtype);
  const Step& writer = known_.writer_of(ref);
  if (!writer.is<Map>() || !is_followed(view.dtype)) return std::nullopt;

  // A view may see only a part of the array, such as one operand of a concatenation.
  const SymOutput& output = writer.problem.outputs.front();
  const Reindexing reindexing{output.operand, view, ref.offset / size_of(view.dtype)};
  std::vector<ValueRange> indices = all_indices(writer.problem.shape);
  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    const std::optional<Expr> index = reindexing.translate_index(axis);
    if (index) indices[axis] = of_expr(writer, *index, all_indices(view.shape)).value_or(indices[axis]);
  }
  return of_expr(writer, output.value, indices);
}

MaybeRange ValueRanges::of_constant(int array, DType dtype) {
  const auto [known, is_new] = constants_.try_emplace(array);
  if (!is_new) return known->second;
  const Buffer bytes = known_.bytes(array);
  if (bytes.size() == 0 || bytes.size() / size_of(dtype) > most_scanned_elements) return std::nullopt;
  int64_t low = load_integer(dtype, bytes.host());
  int64_t high = low;
  for (int64_t at = 0; at < bytes.size(); at += size_of(dtype)) {
    low = std::min(low, load_integer(dtype, bytes.host() + at));
    high = std::max(high, load_integer(dtype, bytes.host() + at));
  }
  known->second = if_small(ValueRange{low, high});
  return known->second;
}

MaybeRange ValueRanges::of_expr(const Step& step, const Expr& value, std::span<const ValueRange> indices) {
  const Listing listing = flatten({&value, 1});
  std::vector<MaybeRange> intervals;
  const auto of_instruction = [&](const Instruction& one) -> MaybeRange {
    const auto argument = [&](int i) { return intervals[one.arguments[i]]; };
    if (one.op == Op::read) return of_view(step.inputs[one.slot], step.problem.inputs[one.slot]);
    // A load that is out of range gives 0.
    if (one.op == Op::load)
      return hull(of_view(step.inputs[one.slot], step.problem.inputs[one.slot]), ValueRange{0, 0});
    if (!is_followed(one.dtype)) return std::nullopt;
    switch (one.op) {
      case Op::constant: return ValueRange{one.value.integer(), one.value.integer()};
      case Op::index: return indices[one.slot];
      case Op::scalar: {
        const SymScalar& scalar = step.scalars[one.slot];
        return scalar.dtype() == one.dtype ? MaybeRange{{scalar.word(), scalar.word()}} : std::nullopt;
      }
      case Op::cast: return one.dtype == DType::i64 ? argument(0) : std::nullopt;
      case Op::select: {
        const std::optional<int64_t> condition = argument(0) ? argument(0)->single() : std::nullopt;
        return condition ? argument(*condition == 0 ? 2 : 1) : hull(argument(1), argument(2));
      }
      default:
        if (one.arguments.size() != 2 || !argument(0) || !argument(1)) return std::nullopt;
        return of_binary(one.op, *argument(0), *argument(1));
    }
  };
  for (const Instruction& one : listing.instructions) intervals.push_back(if_small(of_instruction(one)));
  return intervals[listing.roots.front()];
}

}  // namespace baton
