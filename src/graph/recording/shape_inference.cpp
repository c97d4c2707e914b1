#include "graph/recording/shape_inference.hpp"

namespace baton {
namespace {

/// What reports take a named axis to be, and the first answer that is tried for each comparison.
constexpr int64_t example_extent = 96;

/// A single op has a few paths. A whole model that is added to a graph has too many to try them all.
constexpr int most_inferred_paths = 32;
constexpr int most_example_paths = 256;

bool are_same_expressions(const SymDims& left, const SymDims& right) {
  return std::ranges::equal(left, right, {}, code_of, code_of);
}

}  // namespace

SymInt ShapeInference::new_symbol(const std::string& name) { return env_.variable(name, example_extent, 0); }

SymOperand ShapeInference::operand_of(const Port& port) {
  SymDims shape;
  for (const auto& [size, name] : port.shape) {
    if (size == -1 && !name.empty() && !named_.contains(name)) named_[name] = new_symbol(name);
    shape.push_back(size != -1 ? size : (name.empty() ? new_symbol(name) : named_[name]));
  }
  return {row_major(shape), port.dtype};
}

std::vector<SymOperand> ShapeInference::results_of(const std::function<std::vector<Value>(Builder&)>& trace) {
  std::optional<std::vector<SymOperand>> agreed;
  env_.for_each_path(most_inferred_paths, [&] {
    Builder builder;
    const std::vector<Value> results = trace(builder);
    if (!agreed) agreed.emplace(results.begin(), results.end());
    for (std::size_t i = 0; i < results.size(); ++i) {
      SymOperand& known = (*agreed)[i];
      // Only a model's Squeeze can make the rank depend on a size. `add_graph` checks it in each compilation.
      if (results[i].rank() != known.rank()) continue;
      if (!env_.has_guessed() && are_same_expressions(known.shape, results[i].shape) &&
          are_same_expressions(known.strides, results[i].strides)) {
        continue;
      }
      for (int axis = 0; axis < known.rank(); ++axis) {
        if (env_.has_guessed() || code_of(known.shape[axis]) != code_of(results[i].shape[axis]))
          known.shape[axis] = new_symbol("");
      }
      known.strides = row_major(known.shape).strides;
    }
    return true;
  });
  return agreed.value();
}

void ShapeInference::run_on_example(const std::function<void(const ShapeEnv&)>& trace) {
  env_.for_each_path(most_example_paths, [&] {
    trace(env_);
    return false;
  });
}

Layout shown_layout(const SymLayout& layout) {
  const auto shown = [](SymInt size) { return size.fixed().value_or(-1); };
  return {evaluate(layout.shape, shown), evaluate(layout.strides, shown)};
}

}  // namespace baton
