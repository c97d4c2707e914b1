// Your own kernels: source for a GPU, or a C++ callable for the CPU.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "baton/tensor.hpp"

#pragma GCC visibility push(default)
namespace baton {

/// A count or a position along up to three axes.
struct Grid {
  constexpr Grid(std::int64_t x = 1, std::int64_t y = 1, std::int64_t z = 1) : x(x), y(y), z(z) {}

  std::int64_t x;
  std::int64_t y;
  std::int64_t z;
};

/// As "4x2x1".
std::string to_string(const Grid& grid);

/// What a CPU kernel gets: the group that it is to compute, and the launch's arguments.
struct KernelGroup {
  Grid index;
  Grid count;
  Grid threads;
  /// For each argument, a tensor's element 0 or the address of a number.
  std::span<void* const> arguments;

  /// `T` is the argument's own type. Nothing checks that, just as on a GPU.
  template <class T>
  T* tensor(int argument) const {
    return static_cast<T*>(arguments[argument]);
  }
  template <class T>
  T scalar(int argument) const {
    return *static_cast<const T*>(arguments[argument]);
  }
};

/// A tensor, which the kernel gets as a pointer to element 0, or a number, which it gets by value in its C++ type.
struct KernelArgument {
  KernelArgument() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  KernelArgument(Number number) : number(number), dtype(dtype_of<Number>()) {}

  std::optional<Tensor> tensor;
  bool is_written = false;
  Scalar number;
  DType dtype = DType::f32;  ///< Of the number.
  std::string parameter;     ///< In a graph, a name by which each run may give another number.
};

/// Declare how a kernel uses a tensor, so that Baton can order it among other work. A written tensor may be read too.
KernelArgument reads(const Tensor& tensor);
KernelArgument writes(const Tensor& tensor);
/// A number that a graph's run may replace, through `RunOptions::parameters`.
KernelArgument parameter(std::string name, KernelArgument initial);

/// A handle, cheap to copy.
class Kernel {
 public:
  /// Compiles CUDA C++ or Metal source, as the device needs, in which `entry` names the kernel. Throws InvalidArgument
  /// with the compiler's message, and Unsupported on the CPU.
  Kernel(const Device& device, std::string entry, const std::string& source);
  /// A CPU kernel. `body` is called once for each group, from several threads at once. The launch rethrows its
  /// exceptions.
  Kernel(std::string name, int argument_count, std::function<void(const KernelGroup&)> body);

  /// Queues the kernel. Throws InvalidArgument for a group too large for the device, or arguments that it does not
  /// take.
  void launch(const Grid& groups, const Grid& threads_per_group, const std::vector<KernelArgument>& arguments,
              const std::optional<Stream>& stream = std::nullopt) const;

  const std::string& name() const { return name_; }
  const Device& device() const { return device_; }

 private:
  friend Internal;
  Device device_;
  std::string name_;
  std::shared_ptr<const CompiledKernel> compiled_;
};

}  // namespace baton
#pragma GCC visibility pop
