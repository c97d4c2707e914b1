#include "baton/kernel.hpp"

#include "core/text.hpp"
#include "ops/kernel_call.hpp"
#include "routing/eager/eager.hpp"
#include "runtime/internal.hpp"

namespace baton {

std::string to_string(const Grid& grid) { return formatted("{}x{}x{}", grid.x, grid.y, grid.z); }

KernelArgument reads(const Tensor& tensor) {
  KernelArgument argument;
  argument.tensor = tensor;
  return argument;
}

KernelArgument writes(const Tensor& tensor) {
  KernelArgument argument = reads(tensor);
  argument.is_written = true;
  return argument;
}

KernelArgument parameter(std::string name, KernelArgument initial) {
  if (name.empty() || initial.tensor)
    fail("parameter: needs a name and a number. A tensor that changes is a graph's input");
  initial.parameter = std::move(name);
  return initial;
}

KernelCall::KernelCall(const Kernel& kernel, const Grid& groups, const Grid& threads,
                       const std::vector<KernelArgument>& arguments) {
  try {
    const int64_t fewest_groups = std::min({groups.x, groups.y, groups.z});
    if (fewest_groups < 0 || std::min({threads.x, threads.y, threads.z}) < 1)
      fail("it can't run as {} groups of {} threads", groups, threads);
    KernelShape shape{fewest_groups == 0 ? Grid{} : groups, threads};
    for (const KernelArgument& argument : arguments) {
      const std::size_t position = shape.parameters.size();
      shape.parameters.push_back(argument.tensor ? std::nullopt : std::optional{argument.dtype});
      if (!argument.tensor) {
        if (!argument.parameter.empty())
          parameters.push_back({static_cast<int>(scalars.size()), argument.parameter, argument.dtype});
        scalars.push_back(argument.number);
        continue;
      }
      if (argument.tensor->device() != kernel.device()) {
        fail("it runs on {}, but argument {} is on {}", kernel.device(), position, argument.tensor->device());
      }
      if (argument.is_written && argument.tensor->is_read_only())
        fail("it writes argument {}, which is read-only", position);
      tensors.push_back(&argument);
    }
    launcher = Internal::compiled(kernel).launcher(shape);
    if (fewest_groups == 0) launcher = nullptr;
  } catch (const InvalidArgument& error) {
    fail("kernel {}: {}", in_quotes(kernel.name()), error.what());
  }
}

Kernel::Kernel(const Device& device, std::string entry, const std::string& source)
    : device_(device), name_(std::move(entry)), compiled_(Internal::state(device).backend().compile(source, name_)) {}

void Kernel::launch(const Grid& groups, const Grid& threads_per_group, const std::vector<KernelArgument>& arguments,
                    const std::optional<Stream>& stream) const {
  const KernelCall call{*this, groups, threads_per_group, arguments};
  StreamState& state = stream_on(device_, stream ? &*stream : nullptr, "kernel");
  Submission submission{state};
  std::vector<Address> operands;
  for (const KernelArgument* argument : call.tensors) {
    if (argument->tensor->is_recorded())
      fail("kernel {}: a graph's tensor has no data. Use Graph::add_kernel", in_quotes(name_));
    submission.use(argument->tensor->buffer(), argument->is_written ? Access::write : Access::read);
    operands.push_back(Internal::address(*argument->tensor));
    count_if_shared(*argument->tensor);
  }
  if (!call.launcher) return;
  if (submission.is_capturing()) state.device().keep_for_captured_work(call.launcher);
  call.launcher->launch({operands, call.scalars}, submission.queue());
}

}  // namespace baton
