// PartitionKernel: runs one partition when ONNX Runtime reaches its fused node.
//
// The partition is compiled by its first run, and not with the session. One in a subgraph may never run, since its
// whole If or Loop may become a partition later. Only a run shows the session's threads. And Python holds the GIL while
// it makes a session, so a compiler's thread that logged would wait for ever.
#pragma once

#include "core/long_mutex.hpp"
#include "onnx/model.hpp"
#include "settings.hpp"

namespace baton::provider {

/// Any number of threads may run it at once.
class PartitionKernel : public OrtNodeComputeInfo {
 public:
  /// `settings` must outlive it.
  PartitionKernel(std::string name, std::shared_ptr<const onnx::Model> model, const Settings& settings);

 private:
  void run(OrtKernelContext* context);
  Graph graph_for(bool has_inferred_shapes, const OrtKernelContext* context);

  std::string name_;
  std::shared_ptr<const onnx::Model> model_;
  const Settings& settings_;

  LongMutex loading_;
  Mutex mutex_;
  /// ONNX Runtime trusts the shapes that a file declares for intermediate values, but runs a model in which they are
  /// wrong. So the inputs of `inferred_` have those shapes, and those of `open_` take any.
  std::optional<Graph> inferred_;
  std::optional<Graph> open_;
};

}  // namespace baton::provider
