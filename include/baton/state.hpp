// State: the tensors that one stream of calls carries from run to run, such as a KV cache or an RNN's hidden state.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "baton/tensor.hpp"

namespace baton {
class StateData;  // It is internal, so it is declared where symbols are hidden.
}  // namespace baton

#pragma GCC visibility push(default)
namespace baton {

/// It holds some of a graph's inputs, by name, on the graph's device. `Graph::state` makes one, and `RunOptions::state`
/// passes it to a run. Where an output is its linked input with something appended, the append is in place. A run that
/// fails or is cancelled leaves the state as it was.
///
/// A handle: copies are the same state. Any thread may call any function, and calls on one state take turns.
class State {
 public:
  /// The inputs that it holds now. A linked input has no value until it is set, or until the first run, which starts it
  /// empty along an axis that grows, and else as zeros.
  std::vector<std::string> names() const;
  /// A row-major copy on the graph's device. Throws InvalidArgument if the input has no value.
  Tensor get(const std::string& name) const;
  /// Copies `tensor`, from any device. The input need not be linked: a cross-attention cache is set once, and only
  /// read.
  void set(const std::string& name, const Tensor& tensor);
  /// Drops every value, so that the next run is a first one.
  void reset();
  /// An independent state with the same values.
  State copy() const;

  /// The greatest extent along an axis that grows, such as the number of tokens in a KV cache.
  std::int64_t length() const;
  /// Keeps the first `length` positions along each axis that grows. Throws InvalidArgument if there are fewer, if no
  /// tensor grows, or if a run has overwritten one that does not, such as an RNN's state.
  void truncate(std::int64_t length);
  /// Replaces each tensor by these rows of its batch axis, which may repeat. This is the reordering of beam search.
  void select(const std::vector<std::int64_t>& rows);

 private:
  friend class Graph;
  explicit State(std::shared_ptr<StateData> data) : data_(std::move(data)) {}

  std::shared_ptr<StateData> data_;
};

}  // namespace baton
#pragma GCC visibility pop
