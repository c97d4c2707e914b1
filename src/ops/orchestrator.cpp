#include "baton/orchestrator.hpp"

#include "baton/elementwise.hpp"
#include "core/text.hpp"
#include "routing/router.hpp"

namespace baton {

Orchestrator::Orchestrator(const Device& device, OrchestratorOptions options)
    : device_(device), routers_(std::make_shared<Routers>(device, std::move(options), true)) {}

void Orchestrator::matmul(const Tensor& a, const Tensor& b, const Tensor& c, const MatmulOptions& options) const {
  baton::matmul(a, b, options, {.out = c, .orchestrator = this});
}

void Orchestrator::conv2d(const Tensor& image, const Tensor& filter, const Tensor& output,
                          const ImageConv2dOptions& options) const {
  if (image.rank() != 3 || filter.rank() != 4 || output.rank() != 3) {
    fail("conv2d: image is {}, filter {} and output {}, but they need 3, 4 and 3 axes", image.shape(), filter.shape(),
         output.shape());
  }
  const bool is_planar = options.layout == ImageLayout::planar;
  const auto planar = [&](const Tensor& tensor, const Dims& axes) { return is_planar ? tensor : tensor.permute(axes); };
  try {
    baton::conv2d(planar(image, {2, 0, 1}), planar(filter, {0, 3, 1, 2}), std::nullopt,
                  {.stride = options.stride, .padding = options.padding},
                  {.out = planar(output, {2, 0, 1}), .orchestrator = this});
  } catch (const InvalidType&) {
    throw;
  } catch (const InvalidArgument& error) {
    if (is_planar) throw;
    fail("{} (with channels first; you gave image {}, filter {} and output {})", error.what(), image.shape(),
         filter.shape(), output.shape());
  }
}

void Orchestrator::relu(const Tensor& input, const Tensor& output) const {
  baton::relu(input, {.out = output, .orchestrator = this});
}

Explanation Orchestrator::explain(const std::function<void(const CallOptions&)>& op) const {
  return baton::explain(op, {.orchestrator = this});
}

Metrics Orchestrator::metrics() const { return routers_->metrics.read(); }

void Orchestrator::reset_metrics() { routers_->metrics.reset(); }

Explanation explain(const std::function<void(const CallOptions&)>& op, CallOptions call) {
  Explanation explanation;
  call.explanation = &explanation;
  op(call);
  if (explanation.problem.empty()) fail("explain: no op was called with the options that the function was given");
  return explanation;
}

}  // namespace baton
