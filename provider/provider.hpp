// Provider: Baton's part in one session. ONNX Runtime offers it each graph, innermost first, and then hands over the
// partitions that it asked for. One thread makes all these calls, while the session is created.
#pragma once

#include "settings.hpp"
#include "source_graph.hpp"

namespace baton::provider {

class Provider : public OrtEp {
 public:
  Provider(const OrtSessionOptions* session, const OrtLogger& logger);

 private:
  void claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) const;
  void compile(const OrtGraph** graphs, const OrtNode** fused_nodes, std::span<OrtNodeComputeInfo*> kernels);

  Settings settings_;
  const OrtLogger& logger_;
  PartitionReader partitions_;
};

}  // namespace baton::provider
