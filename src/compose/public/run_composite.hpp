// The entry point of every public op of several steps, as ops/apply.hpp is for those of one.
#pragma once

#include "compose/composer.hpp"

namespace baton::compose {

using SymInts = std::span<const SymInt>;

struct Composite {
  std::string_view name;  ///< With static storage.
  /// One that is absent gives a Value that is not present.
  std::vector<std::optional<Tensor>> tensors;
  std::vector<Size> sizes;
  std::optional<Device> device;        ///< Where an op without tensors makes its result.
  std::optional<Precision> precision;  ///< The one that the caller named, if any.
};

/// Gets the Composite's tensors and sizes. A graph keeps it, so it borrows nothing.
using Composition = std::function<Values(const Composer& steps, const Values& inputs, SymInts sizes)>;

/// Records one node if a tensor or a size belongs to a graph, and otherwise runs the steps at once. No result shares
/// memory with an input. Only an op of one result takes `out`.
std::vector<Tensor> run_composite(const Composite& op, Composition compose, const CallOptions& call);

/// The same for a function that gives one Value.
template <class Compose>
Tensor composed(const Composite& op, Compose compose, const CallOptions& call) {
  Composition as_list = [compose = std::move(compose)](const Composer& steps, const Values& inputs, SymInts sizes) {
    return Values{compose(steps, inputs, sizes)};
  };
  return run_composite(op, std::move(as_list), call).front();
}

/// `value` as an element of `dtype`. An integer dtype drops its fraction, and refuses one that is out of its range.
Scalar checked_element(std::string_view op, Scalar value, DType dtype);

}  // namespace baton::compose
