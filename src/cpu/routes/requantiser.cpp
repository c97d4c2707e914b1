#include "cpu/routes/requantiser.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/routes/expr_uses.hpp"

namespace baton::cpu {
namespace {

using OpKind = RequantisingOp::Kind;

bool is_byte_integer(DType dtype) { return dtype == DType::u8 || dtype == DType::i8; }
bool is_loadable(DType dtype) { return is_byte_integer(dtype) || dtype == DType::i32 || dtype == DType::f32; }

}  // namespace

Requantiser::Requantiser(const Kernels& kernels, const Problem& map, std::span<const Expr> nodes, const Expr& first,
                         Options options)
    : kernels_(&kernels), shape_(map.shape), options_(options), last_(first) {
  if (first.op() == Op::read) {
    in_ = leaf_of(map, first);
    if (!in_) return;
  }
  while (operations_.size() < max_requantising_ops) {
    std::optional<Expr> user = only_user(map, nodes, last_);
    if (user && user->op() == Op::round) {
      user = take_quantising(map, nodes, *user);
    } else if (user && !take(map, *user)) {
      break;
    }
    if (!user) break;
    last_ = *user;
  }

  const auto& [value, output, overwritten] = map.outputs.front();
  if (map.outputs.size() > 1 || !is_same(value, last_) || !is_loadable(output.dtype) || !is_reachable(output)) return;
  if (output.strides.back() != 1 && output.shape.back() > 1) return;
  if (is_byte_integer(output.dtype)) {
    if (operations_.empty() || operations_.back().kind != OpKind::to_integer) return;
    operations_.pop_back();  // The store converts.
  }
  out_ = Leaf{{.op = Op::read, .dtype = output.dtype, .slot = static_cast<int>(map.inputs.size())}, output.strides};
}

bool Requantiser::is_reachable(const Operand& operand) const {
  const bool varies_by_row = std::count(operand.strides.begin(), operand.strides.end() - 1, 0) < operand.rank() - 1;
  return !(options_.crosses_axes && varies_by_row) && (operand.strides.back() == 0 || operand.strides.back() == 1);
}

/// The kernel converts an integer operand to the type of its operation, so such a cast is left out.
std::optional<Requantiser::Leaf> Requantiser::leaf_of(const Problem& map, const Expr& value) const {
  if (!is_loadable(value.dtype())) return std::nullopt;
  if (value.op() == Op::constant || value.op() == Op::scalar) return Leaf{value.term()};
  const bool widens =
      value.op() == Op::cast && size_of(value.dtype()) == 4 && !is_floating(value.arguments()[0].dtype());
  const Expr& read = widens ? value.arguments()[0] : value;
  if (read.op() == Op::scalar) return Leaf{{.op = Op::scalar, .dtype = value.dtype(), .slot = read.slot()}};
  if (read.op() != Op::read || !is_loadable(read.dtype()) || !is_reachable(map.inputs[read.slot()]))
    return std::nullopt;
  return Leaf{read.term(), map.inputs[read.slot()].strides};
}

/// `value` as the product of two leaves, of which only the first may vary by row.
std::optional<std::array<Requantiser::Leaf, 2>> Requantiser::factors_of(const Problem& map, const Expr& value) const {
  if (const std::optional<Leaf> leaf = leaf_of(map, value))
    return std::array{*leaf, number(1, compute_type(value.dtype()))};
  if (value.op() != Op::multiply) return std::nullopt;
  std::optional<Leaf> x = leaf_of(map, value.arguments()[0]);
  std::optional<Leaf> y = leaf_of(map, value.arguments()[1]);
  if (y && y->varies_by_row(shape_.size())) std::swap(x, y);
  if (!x || !y || y->varies_by_row(shape_.size())) return std::nullopt;
  return std::array{*x, *y};
}

bool Requantiser::take(const Problem& map, const Expr& node) {
  const bool is_real = is_floating(last_.dtype());
  if (node.op() == Op::cast) {
    if (is_real ? !has_codes_of(node.dtype()) : size_of(node.dtype()) != 4 || !is_loadable(node.dtype())) return false;
    if (is_real != is_floating(node.dtype())) operations_.push_back({is_real ? OpKind::to_integer : OpKind::to_real});
    return true;
  }
  if (node.arguments().size() != 2) return false;
  const Expr& other = other_argument(node, last_);
  const bool comes_first = is_same(node.arguments()[0], last_);
  if (node.op() == Op::add || (node.op() == Op::subtract && comes_first))
    return take_sum(map, other, node.op() == Op::subtract);

  const std::optional<std::array<Leaf, 2>> factors = factors_of(map, other);
  if (!is_real || !factors || factors->front().varies_by_row(shape_.size())) return false;
  if (node.op() == Op::multiply) {
    // Adding -0 changes nothing, not even a zero's sign.
    operations_.push_back({OpKind::multiply_add, {(*factors)[0], (*factors)[1], number(-0.0, DType::f32)}});
    return true;
  }
  const bool divides = node.op() == Op::divide && comes_first;
  if (other.op() == Op::multiply || (!divides && node.op() != Op::maximum && node.op() != Op::minimum)) return false;
  operations_.push_back({divides                    ? OpKind::divide
                         : node.op() == Op::maximum ? OpKind::maximum
                                                    : OpKind::minimum,
                         {(*factors)[0]}});
  return true;
}

bool Requantiser::take_sum(const Problem& map, const Expr& term, bool subtracts) {
  const std::optional<std::array<Leaf, 2>> factors = factors_of(map, term);
  if (!factors) return false;
  const auto& [x, y] = *factors;
  const bool reads_rows = x.varies_by_row(shape_.size());
  if (!is_floating(last_.dtype())) {
    operations_.push_back(
        {reads_rows ? OpKind::add_integer_rows : OpKind::add_integer, {x, y, number(subtracts ? -1 : 1, DType::i32)}});
    return true;
  }
  if (subtracts) return false;
  if (reads_rows) {
    operations_.push_back({x.dtype == DType::f32 ? OpKind::add_real_rows : OpKind::add_converted_rows, {x, y}});
    return true;
  }
  if (term.op() == Op::multiply) return false;
  // A sum straight after a product becomes its shift.
  if (last_.op() != Op::multiply)
    operations_.push_back({OpKind::multiply_add, {number(1, DType::f32), number(1, DType::f32)}});
  operations_.back().leaves[2] = x;
  return true;
}

/// Takes `min(max(rounded + zero point, low), high)`, where the limits are constants, and returns its last node.
std::optional<Expr> Requantiser::take_quantising(const Problem& map, std::span<const Expr> nodes, const Expr& rounded) {
  Operation operation{OpKind::quantise};
  Expr at = rounded;
  for (int place = 0; const Op op : {Op::add, Op::maximum, Op::minimum}) {
    const std::optional<Expr> user = only_user(map, nodes, at);
    const std::optional<Leaf> leaf = user && user->op() == op ? leaf_of(map, other_argument(*user, at)) : std::nullopt;
    if (!leaf || leaf->varies_by_row(shape_.size())) return std::nullopt;
    if (op != Op::add && (leaf->op != Op::constant || std::isnan(leaf->value.real()))) return std::nullopt;
    operation.leaves[place++] = *leaf;
    at = *user;
  }
  operations_.push_back(operation);
  return at;
}

/// Whether the value so far was just clamped into the range of `dtype`, which is i8 or u8.
bool Requantiser::has_codes_of(DType dtype) const {
  if (!is_byte_integer(dtype) || operations_.empty() || operations_.back().kind != OpKind::quantise) return false;
  const double lowest = dtype == DType::i8 ? -128 : 0;
  const auto is_in_range = [&](const Leaf& limit) {
    return limit.value.real() >= lowest && limit.value.real() <= lowest + 255;
  };
  return std::ranges::all_of(std::span{operations_.back().leaves}.last(2), is_in_range);
}

double Requantiser::cycles_per_element() const {
  return (1.5 + 0.7 * static_cast<double>(operations_.size())) / static_cast<double>(kernels_->lanes(DType::f32));
}

RequantisingOperand Requantiser::locate(const Arguments& arguments, const Leaf& leaf, int64_t row,
                                        int64_t column) const {
  if (leaf.op != Op::read) {
    const Scalar& value = leaf.op == Op::scalar ? arguments.scalars[leaf.slot] : leaf.value;
    return {.bits = is_floating(leaf.dtype) ? std::bit_cast<std::int32_t>(static_cast<float>(value.real()))
                                            : static_cast<std::int32_t>(value.integer())};
  }
  int64_t offset = column * leaf.strides.back();
  for (int axis = shape_.size() - 2; axis > 0; row /= shape_[axis--]) offset += row % shape_[axis] * leaf.strides[axis];
  offset += row * leaf.strides[0];
  return {arguments.operands[leaf.slot].pointer() + offset * size_of(leaf.dtype), leaf.strides[shape_.size() - 2],
          leaf.strides.back() != 0, leaf.dtype};
}

void Requantiser::run(const Arguments& arguments, int64_t row, int64_t column, Extent extent, Rows buffer) const {
  const auto at = [&](const Leaf& leaf) { return locate(arguments, leaf, row, column); };
  std::array<RequantisingOp, max_requantising_ops> ops;
  for (std::size_t i = 0; i < operations_.size(); ++i) {
    const auto& [kind, leaves] = operations_[i];
    ops[i] = {kind, at(leaves[0]), at(leaves[1]), at(leaves[2])};
  }
  const RequantisingOperand in = in_ ? at(*in_) : RequantisingOperand{buffer.data, buffer.pitch, true, DType::i32};
  if (out_) {
    const RequantisingOperand out = at(*out_);
    buffer = {const_cast<std::byte*>(out.data), out.pitch};
  }
  kernels_->quantised->requantise(
      {extent, in, std::span{ops}.first(operations_.size()), buffer, out_ && is_byte_integer(out_->dtype)});
}

}  // namespace baton::cpu
