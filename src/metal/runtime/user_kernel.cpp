#include "metal/runtime/user_kernel.hpp"

#include "core/text.hpp"
#include "metal/runtime/queue.hpp"

namespace baton::metal {
namespace {

constexpr int buffer_slots = 31;
constexpr int64_t most_threads_along_an_axis = 0xFFFF'FFFF;

Size size_from(const Grid& grid) {
  return {static_cast<Uint>(grid.x), static_cast<Uint>(grid.y), static_cast<Uint>(grid.z)};
}

class UserLauncher final : public Launcher {
 public:
  UserLauncher(std::shared_ptr<const Pipeline> pipeline, KernelShape shape)
      : pipeline_(std::move(pipeline)), shape_(std::move(shape)) {}

  void launch(const Arguments& arguments, Queue& queue) const override {
    std::array<Binding, buffer_slots> bindings;
    std::array<int64_t, buffer_slots> numbers{};
    auto operand = arguments.operands.begin();
    auto scalar = arguments.scalars.begin();
    for (std::size_t slot = 0; slot < shape_.parameters.size(); ++slot) {
      const std::optional<DType> dtype = shape_.parameters[slot];
      if (!dtype) {
        bindings[slot].address = *operand++;
        continue;
      }
      is_floating(*dtype) ? store_real(*dtype, &numbers[slot], scalar->real())
                          : store_integer(*dtype, &numbers[slot], scalar->integer());
      ++scalar;
      bindings[slot].bytes = as_bytes(std::span{&numbers[slot], 1});
    }
    const Dispatch dispatch{*pipeline_, std::span{bindings}.first(shape_.parameters.size()), size_from(shape_.groups),
                            size_from(shape_.threads)};
    MetalQueue::of(queue).encode([&](Encoder& encoder) { encoder.dispatch(dispatch); });
  }

 private:
  std::shared_ptr<const Pipeline> pipeline_;
  KernelShape shape_;
};

class UserKernel final : public CompiledKernel {
 public:
  UserKernel(std::shared_ptr<const Pipeline> pipeline, Size max_group_size)
      : pipeline_(std::move(pipeline)), max_group_size_(max_group_size) {}

  std::shared_ptr<const Launcher> launcher(const KernelShape& shape) const override {
    check_grid(shape.groups, shape.threads);
    check_parameters(shape.parameters);
    return std::make_shared<UserLauncher>(pipeline_, shape);
  }

 private:
  void check_grid(const Grid& groups, const Grid& threads) const {
    if (threads.x > max_group_size_.width || threads.y > max_group_size_.height || threads.z > max_group_size_.depth ||
        threads.x * threads.y * threads.z > pipeline_->max_threads) {
      fail("a group of {} threads is too large: the most is {}",
           joined(std::array{threads.x, threads.y, threads.z}, "x"), pipeline_->max_threads);
    }
    for (const auto axis : {&Grid::x, &Grid::y, &Grid::z}) {
      if (groups.*axis <= most_threads_along_an_axis / threads.*axis) continue;
      fail("{} groups are too many: an axis has at most {} threads", groups.*axis, most_threads_along_an_axis);
    }
  }

  void check_parameters(const std::vector<std::optional<DType>>& given) const {
    const std::map<Uint, BufferParameter>& buffers = pipeline_->buffers;
    const Uint count = buffers.empty() ? 0 : buffers.rbegin()->first + 1;
    if (given.size() != count) fail("takes {} arguments, but got {}", count, given.size());
    for (const auto& [index, buffer] : buffers) {
      const std::optional<DType> number = given[index];
      if (!number) continue;
      if (*number == DType::f64) fail("argument {} is an f64, which Metal lacks", index);
      if (size_of(*number) != buffer.size) fail("argument {} has {} bytes, but got an {}", index, buffer.size, *number);
      // A number goes through `setBytes`, and Metal's validation aborts if the kernel could write to that.
      if (buffer.is_writable) {
        fail("argument {} is writable, but got a number. Pass a tensor, or declare it `constant`", index);
      }
    }
  }

  std::shared_ptr<const Pipeline> pipeline_;
  Size max_group_size_;
};

}  // namespace

std::shared_ptr<const CompiledKernel> compile_user_kernel(const SharedContext& context, const std::string& source,
                                                          const std::string& entry) {
  std::shared_ptr<const Pipeline> pipeline = context->compiler.compile(source, entry, Author::user);
  if (!pipeline->takes_only_buffers) {
    fail("kernel {}: only buffer parameters can be bound. Declare threadgroup arrays in its body", in_quotes(entry));
  }
  return std::make_shared<UserKernel>(std::move(pipeline), context->gpu.max_group_size);
}

}  // namespace baton::metal
