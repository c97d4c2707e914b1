// A user's kernel for the CPU: a C++ function that is called once for each group.
#include "backend/user_kernel.hpp"
#include "baton/kernel.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "runtime/device_state.hpp"
#include "runtime/internal.hpp"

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
    Internal::state(Device::cpu()).backend().parallel_for(count_, [this, &list](int64_t number) {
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

Kernel::Kernel(std::string name, int argument_count, Body body) : device_(Device::cpu()), name_(std::move(name)) {
  if (!body) fail("kernel {} has no body", in_quotes(name_));
  compiled_ = std::make_shared<HostKernel>(argument_count, std::move(body));
}

}  // namespace baton
