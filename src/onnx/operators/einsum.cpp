#include "compose/einsum.hpp"

#include "onnx/operators/operators.hpp"

namespace baton::onnx {
namespace {

Values einsum(const Call& call) {
  Values inputs;
  for (std::size_t i = 0; i < call.node().inputs.size(); ++i) inputs.push_back(call.input(i));
  return {compose::einsum(call, call.text("equation", ""), inputs)};
}

constexpr auto einsum_table = std::to_array<Operator>({{"Einsum", "equation", einsum}});

}  // namespace

std::span<const Operator> einsum_operators() { return einsum_table; }

}  // namespace baton::onnx
