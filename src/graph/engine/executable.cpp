#include "graph/engine/executable.hpp"

#include "routing/eager/transfer.hpp"

namespace baton {

void Executable::run_into(const Tensors& inputs, const OutputAllocator& allocate) {
  const Tensors results = run(inputs, {}, {}, std::nullopt);
  const std::vector<Port>& outputs = graph().outputs;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& result = results.at(outputs[i].name);
    copy_anywhere(result, allocate(i, result.shape(), result.dtype()));
  }
}

}  // namespace baton
