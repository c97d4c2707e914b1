#include "onnx/operators/operators.hpp"

#include <map>

namespace baton::onnx {

const Operator* find_operator(std::string_view name) {
  static const auto table = [] {
    std::map<std::string_view, const Operator*> all;
    for (const auto group : {attention_operators(),
                             bitwise_operators(),
                             block_quantisation_operators(),
                             contrib_attention_operators(),
                             contrib_fused_operators(),
                             control_flow_operators(),
                             cumulative_operators(),
                             decoder_operators(),
                             einsum_operators(),
                             elementwise_operators(),
                             grid_operators(),
                             indexing_operators(),
                             layer_operators(),
                             loss_operators(),
                             math_function_operators(),
                             matrix_operators(),
                             ml_operators(),
                             normalisation_operators(),
                             packing_operators(),
                             qlinear_operators(),
                             quantisation_operators(),
                             random_operators(),
                             rearrangement_operators(),
                             recurrent_operators(),
                             reduction_operators(),
                             region_operators(),
                             resampling_operators(),
                             scatter_operators(),
                             sequence_operators(),
                             shape_operators(),
                             signal_operators(),
                             sorting_operators(),
                             window_operators()}) {
      for (const Operator& op : group) all.emplace(op.name, &op);
    }
    return all;
  }();
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

Value import_as(std::string_view name, const Call& call, Values inputs) {
  return find_operator(name)->import(call.with_inputs(std::move(inputs))).front();
}

}  // namespace baton::onnx
