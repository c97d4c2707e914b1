#include "baton/kernel.hpp"

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "ops/kernel_call.hpp"
#include "routing/eager.hpp"
#include "runtime/inside.hpp"

namespace baton {
namespace {

using Body = std::function<void(const KernelGroup&)>;

class HostLauncher final : public Launcher {
 public:
  HostLauncher(std::shared_ptr<const Body> body, KernelShape shape)
      : body_(std::move(body)),
        shape_(std::move(shape)),
        count_(element_count({shape_.groups.x, shape_.groups.y, shape_.groups.z})) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    // Kept on the stack for all but the longest lists, so that a replay allocates nothing.
    constexpr std::size_t usual = 32;
    const std::size_t count = shape_.parameters.size();
    std::array<int64_t, usual> few_numbers{};
    std::array<void*, usual> few_pointers{};
    std::vector<int64_t> many_numbers(count > usual ? count : 0);
    std::vector<void*> many_pointers(many_numbers.size());
    int64_t* numbers = count > usual ? many_numbers.data() : few_numbers.data();
    void** pointers = count > usual ? many_pointers.data() : few_pointers.data();

    auto operand = arguments.operands.begin();
    auto scalar = arguments.scalars.begin();
    for (std::size_t i = 0; i < count; ++i) {
      const std::optional<DType>& dtype = shape_.parameters[i];
      pointers[i] = dtype ? static_cast<void*>(&numbers[i]) : (operand++)->pointer();
      if (dtype) store_scalar(*dtype, pointers[i], *scalar++);
    }
    const std::span<void* const> list{pointers, count};
    Inside::state(Device::cpu()).backend().spread(count_, [this, &list](int64_t number) {
      const Grid& groups = shape_.groups;
      const Grid index{number % groups.x, number / groups.x % groups.y, number / groups.x / groups.y};
      (*body_)({index, groups, shape_.threads, list});
    });
  }

 private:
  std::shared_ptr<const Body> body_;
  KernelShape shape_;
  int64_t count_;
};

class HostKernel final : public CompiledKernel {
 public:
  HostKernel(int argument_count, Body body)
      : argument_count_(argument_count), body_(std::make_shared<Body>(std::move(body))) {}

  std::shared_ptr<const Launcher> launcher(const KernelShape& shape) const override {
    const Grid& threads = shape.threads;
    const int most_threads = Device::cpu().capabilities().limits.max_threads_per_group;
    if (element_count({threads.x, threads.y, threads.z}) > most_threads) {
      fail("a group of {} threads is too large: the CPU takes {}", threads, most_threads);
    }
    if (std::ssize(shape.parameters) != argument_count_)
      fail("it takes {} arguments, but got {}", argument_count_, shape.parameters.size());
    return std::make_shared<HostLauncher>(body_, shape);
  }

 private:
  int argument_count_;
  std::shared_ptr<const Body> body_;
};

}  // namespace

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
      const std::size_t place = shape.parameters.size();
      shape.parameters.push_back(argument.tensor ? std::nullopt : std::optional{argument.dtype});
      if (!argument.tensor) {
        if (!argument.parameter.empty())
          parameters.push_back({static_cast<int>(scalars.size()), argument.parameter, argument.dtype});
        scalars.push_back(argument.number);
        continue;
      }
      if (argument.tensor->device() != kernel.device()) {
        fail("it runs on {}, but argument {} is on {}", kernel.device(), place, argument.tensor->device());
      }
      if (argument.is_written && argument.tensor->is_read_only())
        fail("it writes argument {}, which is read-only", place);
      tensors.push_back(&argument);
    }
    launcher = Inside::compiled(kernel).launcher(shape);
    if (fewest_groups == 0) launcher = nullptr;
  } catch (const InvalidArgument& error) {
    fail("kernel {}: {}", in_quotes(kernel.name()), error.what());
  }
}

Kernel::Kernel(const Device& device, std::string entry, const std::string& source)
    : device_(device), name_(std::move(entry)), compiled_(Inside::state(device).backend().compile(source, name_)) {}

Kernel::Kernel(std::string name, int argument_count, Body body) : device_(Device::cpu()), name_(std::move(name)) {
  if (!body) fail("kernel {} has no body", in_quotes(name_));
  compiled_ = std::make_shared<HostKernel>(argument_count, std::move(body));
}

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
    operands.push_back(Inside::address(*argument->tensor));
    count_if_shared(*argument->tensor);
  }
  if (!call.launcher) return;
  if (submission.is_capturing()) state.device().keep_for_captured_work(call.launcher);
  call.launcher->launch({operands, call.scalars}, submission.queue());
}

}  // namespace baton
