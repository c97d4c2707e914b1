#include "provider.hpp"

#include "core/text.hpp"
#include "partition_kernel.hpp"
#include "partitioning.hpp"

namespace baton::provider {
namespace {

/// Earlier versions give the partitions of different graphs the same name, and then fail.
constexpr int first_ort_with_partitions_in_subgraphs = 25;
/// Earlier versions leave what a subgraph captures out of a fused node's inputs.
constexpr int first_ort_with_control_flow = 27;

/// ONNX Runtime rewrites or inspects the subgraphs of other operators, such as SequenceMap, and fails at a fused node.
bool may_hold_partitions(const OrtGraph* graph) {
  while (graph != nullptr) {
    const OrtNode* const parent = get(ort().Graph_GetParentNode, graph);
    if (parent == nullptr) break;
    const std::string_view op_type = get(ort().Node_GetOperatorType, parent);
    if (op_type != "If" && op_type != "Loop" && op_type != "Scan") return false;
    graph = get(ort().Node_GetGraph, parent);
  }
  return true;
}

}  // namespace

Provider::Provider(const OrtSessionOptions* session, const OrtLogger& logger)
    : OrtEp{.ort_version_supported = ORT_API_VERSION}, settings_(session), logger_(logger) {
  GetName = [](const OrtEp* /*self*/) noexcept { return provider_name; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return guarded([&] { static_cast<Provider*>(self)->claim(graph, claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused_nodes, std::size_t count,
               OrtNodeComputeInfo** kernels, OrtNode** /*context_nodes*/) noexcept {
    return guarded([&] { static_cast<Provider*>(self)->compile(graphs, fused_nodes, {kernels, count}); });
  };
  ReleaseNodeComputeInfos = [](OrtEp* /*self*/, OrtNodeComputeInfo** kernels, std::size_t count) noexcept {
    for (OrtNodeComputeInfo* kernel : std::span{kernels, count}) delete static_cast<PartitionKernel*>(kernel);
  };
}

void Provider::claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) const {
  if (!may_hold_partitions(graph)) return;
  const SourceGraph source = read_graph(graph);
  const bool takes_one_graph = ort_version() < first_ort_with_partitions_in_subgraphs;
  if (takes_one_graph && (source.reads_outer_values || partitions_.has_read_any())) return;

  const Partitioning chosen =
      partition_graph(source, {.is_on_gpu = settings_.device() != Device::cpu(),
                               .takes_all = settings_.takes_all(),
                               .takes_control_flow = ort_version() >= first_ort_with_control_flow});
  for (const std::string& reason : chosen.left)
    log_to_session(logger_, ORT_LOGGING_LEVEL_INFO, "ONNX Runtime keeps " + reason);
  const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION, .drop_constant_initializers = true};
  for (const std::vector<const OrtNode*>& group : chosen.groups)
    check(ort().GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(claims, group.data(), group.size(), &fusion));
}

void Provider::compile(const OrtGraph** graphs, const OrtNode** fused_nodes, std::span<OrtNodeComputeInfo*> kernels) {
  std::vector<std::unique_ptr<PartitionKernel>> made;
  made.reserve(kernels.size());
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    made.push_back(std::make_unique<PartitionKernel>(get(ort().Node_GetName, fused_nodes[i]),
                                                     partitions_.read(graphs[i], fused_nodes[i]), settings_));
  }
  for (std::size_t i = 0; i < kernels.size(); ++i) kernels[i] = made[i].release();
}

}  // namespace baton::provider
