#include "problem/quantising.hpp"

namespace baton {
namespace {

std::optional<double> limit_of(const Expr& node, Op op) {
  if (node.op() != op || node.arguments()[1].op() != Op::constant) return std::nullopt;
  return node.arguments()[1].term().value.real();
}

const Expr& first_argument(const Expr& node) { return node.arguments().front(); }

}  // namespace

Expr Quantising::codes() const {
  const Expr raised = call(Op::maximum, {call(Op::round, {steps}) + zero_point, constant_like(steps, lowest)});
  return call(Op::minimum, {raised, constant_like(steps, highest)});
}

std::optional<Quantising> quantising_to_bytes(const Expr& codes) {
  const double highest = limit_of(codes, Op::minimum).value_or(0);
  if (codes.dtype() != DType::f32 || (highest != 127 && highest != 255)) return std::nullopt;
  const Expr& raised = first_argument(codes);
  if (limit_of(raised, Op::maximum) != highest - 255) return std::nullopt;
  const Expr& sum = first_argument(raised);
  if (sum.op() != Op::add || first_argument(sum).op() != Op::round) return std::nullopt;
  return Quantising{first_argument(first_argument(sum)), sum.arguments()[1], highest - 255, highest};
}

Expr saturated_for_fp8(const Expr& steps, const Expr& zero_point, DType dtype) {
  const Expr raised = call(Op::maximum, {steps + zero_point, constant_like(steps, -largest_fp8(dtype))});
  return call(Op::minimum, {raised, constant_like(steps, largest_fp8(dtype))});
}

std::optional<Expr> quantised_to_fp8(const Expr& codes) {
  if (codes.op() != Op::cast || !is_floating(codes.dtype()) || size_of(codes.dtype()) != 1) return std::nullopt;
  const Expr& lowered = first_argument(codes);
  const double largest = largest_fp8(codes.dtype());
  if (limit_of(lowered, Op::minimum) != largest || limit_of(first_argument(lowered), Op::maximum) != -largest)
    return std::nullopt;
  const Expr& sum = first_argument(first_argument(lowered));
  return sum.op() == Op::add && sum.dtype() == DType::f32 ? std::optional{sum} : std::nullopt;
}

std::vector<const void*> quantising_nodes(std::span<const Expr> roots) {
  std::vector<const void*> nodes;
  if (!contains(roots, Op::round)) return nodes;
  for_each_node(roots, [&](const Expr& node) {
    if (node.op() == Op::cast && quantising_to_bytes(first_argument(node))) nodes.push_back(node.identity());
    if (quantising_to_bytes(node)) nodes.push_back(first_argument(first_argument(first_argument(node))).identity());
  });
  return nodes;
}

}  // namespace baton
