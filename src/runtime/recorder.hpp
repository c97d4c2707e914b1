// The interface through which a graph's tensors record ops, since src/graph is a higher layer than this one.
#pragma once

#include "baton/routing.hpp"
#include "problem/lower/lowered.hpp"
#include "runtime/views.hpp"

namespace baton {

/// One call of an op, with nothing borrowed from its caller.
struct RecordedOp {
  std::string_view name;  ///< With static storage.
  Lowering lower;
  std::vector<Tensor> inputs;
  std::vector<Scalar> scalars;
  std::optional<Tensor> out;
  std::string route;
  std::optional<Tuning> tuning;
  std::optional<Precision> precision;
};

/// Makes a view once the sizes that it takes have expressions.
using ViewFromSizes = std::function<View(const SymDims& sizes)>;

class Recorder {
 public:
  virtual ~Recorder() = default;

  /// Each checks its arguments, and gives a new tensor of the graph.
  virtual Tensor record(RecordedOp op) = 0;
  virtual Tensor record_view(std::string_view name, const Tensor& base, std::span<const Size> sizes,
                             ViewFromSizes view) = 0;
  virtual Tensor record_size(const Size& size) = 0;
  /// The number that `size` is in every run, if the names of the axes decide that.
  virtual std::optional<int64_t> fixed_value(const Size& size) = 0;
};

struct GraphValue {
  std::weak_ptr<Recorder> graph;
  int64_t node = 0;

  /// Throws InvalidArgument if the graph is gone.
  std::shared_ptr<Recorder> recorder() const;
};

}  // namespace baton
