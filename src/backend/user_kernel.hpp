// The back-end interface: kernels that users write.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/route.hpp"
#include "baton/kernel.hpp"

namespace baton {

/// A scalar argument of a kernel, which each run of a graph may replace.
struct KernelParameter {
  int slot = 0;  ///< Among the launch's scalars.
  std::string name;
  DType dtype = DType::f32;
};

struct KernelShape {
  Grid groups;  ///< Each count here is positive.
  Grid threads;
  /// For each of the kernel's parameters, the dtype of a number, or nothing for a pointer. A launch's operands are the
  /// pointers in turn, and its scalars the numbers. There may be more of each than a Problem has.
  std::vector<std::optional<DType>> parameters;
};

class CompiledKernel {
 public:
  virtual ~CompiledKernel() = default;
  /// Throws InvalidArgument, with the values, if the groups are too many or too large for the device or this kernel, or
  /// if the kernel's own parameters differ in number or size. It is cheap, because each launch outside a graph calls
  /// it.
  virtual std::shared_ptr<const Launcher> launcher(const KernelShape& shape) const = 0;
};

}  // namespace baton
