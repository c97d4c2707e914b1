#include "cpu/evaluator/row_chain.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/evaluator/activations.hpp"

namespace baton::cpu {
namespace {

/// Takes functions off a value that varies along its rows, from the last to the first. What is left is the input.
class Peeler {
 public:
  Peeler(const Listing& listing, std::span<const Varies> varies, int instruction) : listing_(listing), varies_(varies) {
    chain.operands[RowChain::in] = instruction;
  }

  const Instruction& last() const { return listing_.instructions[chain.operands[RowChain::in]]; }

  void take_function(RowOp op) {
    chain.op = op;
    chain.operands[RowChain::in] = last().arguments[0];
    ++functions;
  }

  void take_lower_limit() {
    if (last().op != Op::maximum) return;
    const Instruction& limit = listing_.instructions[last().arguments[1]];
    if (limit.op != Op::constant || std::isnan(limit.value.real())) return;
    chain.low = static_cast<float>(limit.value.real());
    take_function(RowOp::affine);
  }

  /// Takes `select(x == 0, 1, 0)` or `select(x == 0, 0, exp(x))`.
  void take_test_for_zero() {
    const auto argument = [&](const Instruction& node, int place) {
      return listing_.instructions[node.arguments[place]];
    };
    const auto is_number = [](const Instruction& node, double value) {
      return node.op == Op::constant && node.value.real() == value;
    };
    if (last().op != Op::select) return;
    const Instruction test = argument(last(), 0);
    if (test.op != Op::equal || argument(test, 0).dtype != DType::f32 || !is_number(argument(test, 1), 0)) return;
    const int x = test.arguments[0];
    const Instruction otherwise = argument(last(), 2);
    const bool counts = is_number(argument(last(), 1), 1) && is_number(otherwise, 0);
    if (!counts && !(is_number(argument(last(), 1), 0) && otherwise.op == Op::exp && otherwise.arguments[0] == x))
      return;
    chain.op = counts ? RowOp::count_of_zeros : RowOp::sum_of_other_exps;
    chain.operands[RowChain::in] = x;
  }

  /// Only a factor and a term may vary along a row.
  void take(Op op, RowChain::Place place) {
    if (last().op != op || (op == Op::multiply && activation_at(listing_, chain.operands[RowChain::in]))) return;
    int value = last().arguments[0];
    int operand = last().arguments[1];
    if (op != Op::subtract && !varies_[value].across) std::swap(value, operand);
    if (!varies_[value].across || (varies_[operand].across && place < RowChain::factor)) return;
    chain.operands[RowChain::in] = value;
    chain.operands[place] = operand;
    saves_broadcast |= varies_[operand].down && !varies_[operand].across;
    ++functions;
  }

  void take_shifts() {
    take(Op::subtract, RowChain::second_shift);
    if (chain.op == RowOp::affine || chain.op == RowOp::sum || chain.op == RowOp::sum_of_squares)
      take(Op::subtract, RowChain::first_shift);
  }

  RowChain chain;
  int functions = 0;
  bool saves_broadcast = false;

 private:
  const Listing& listing_;
  std::span<const Varies> varies_;
};

bool fills_rows(const Listing& listing, std::span<const Varies> varies, int instruction) {
  return compute_type(listing.instructions[instruction].dtype) == DType::f32 && varies[instruction].across;
}

}  // namespace

std::optional<RowChain> row_chain_at(const Listing& listing, std::span<const Varies> varies, int instruction,
                                     int64_t columns) {
  if (!fills_rows(listing, varies, instruction)) return std::nullopt;
  Peeler peeler{listing, varies, instruction};
  if (peeler.last().op == Op::exp) {
    peeler.take_function(RowOp::exp);
  } else {
    peeler.take_lower_limit();
    peeler.take(Op::add, RowChain::term);
    peeler.take(Op::multiply, RowChain::factor);
    peeler.take(Op::multiply, RowChain::scale);
  }
  peeler.take_shifts();
  const bool gains = peeler.saves_broadcast ? columns >= chunk / 2 : peeler.functions > 1 && columns >= 2 * chunk;
  return gains ? std::optional{peeler.chain} : std::nullopt;
}

std::optional<RowChain> row_reduction_of(const Listing& listing, std::span<const Varies> varies, int instruction,
                                         Combine combine) {
  if (!fills_rows(listing, varies, instruction) || (combine != Combine::sum && combine != Combine::max))
    return std::nullopt;
  Peeler peeler{listing, varies, instruction};
  peeler.chain.op = combine == Combine::max ? RowOp::max : RowOp::sum;
  if (combine == Combine::max) return peeler.chain;
  const Instruction& last = peeler.last();
  if (last.op == Op::multiply && last.arguments[0] == last.arguments[1]) {
    peeler.take_function(RowOp::sum_of_squares);
  } else {
    peeler.take_test_for_zero();
  }
  peeler.take_shifts();
  return peeler.chain;
}

}  // namespace baton::cpu
