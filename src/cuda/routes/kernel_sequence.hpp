// What an own route comes to: kernels, with their source and their arguments. Making a plan needs no GPU.
#pragma once

#include <variant>

#include "cuda/routes/tensor_map.hpp"
#include "cuda/runtime/queue.hpp"

namespace baton::cuda {

/// Where a kernel finds an array: at one of the launch's operands, or in its workspace.
struct Place {
  static constexpr int workspace = -1;

  int operand = workspace;
  int64_t offset = 0;
};

/// The arguments that only a launch can fill in.
struct ScalarField {
  int slot = 0;
  DType dtype = DType::f32;
};

struct TensorMapField {
  Place place;
  TensorMapShape shape;
};

struct Field {
  std::size_t offset = 0;
  std::variant<Place, ScalarField, TensorMapField> value;
};

struct Kernel {
  KernelSource source;
  Geometry geometry;
  std::vector<std::byte> arguments;
  std::vector<Field> fields;

  /// It reads constants before the kernel ahead of it has ended.
  bool prefetches_constants = false;
};

/// A constant input in a form of the route's own. The kernel's operands are the input and the copy.
struct PackingKernel {
  int input = 0;
  std::string format;
  int64_t bytes = 0;
  Kernel kernel;
};

struct KernelSequence {
  std::vector<Kernel> kernels;
  std::vector<PackingKernel> packings;
  int64_t workspace_bytes = 0;

  Place reserve(int64_t bytes) {
    const Place place{.offset = workspace_bytes};
    workspace_bytes += round_up(bytes, allocation_alignment);
    return place;
  }

  std::vector<const KernelSource*> sources() const;
};

/// Compiles what the store lacks.
Prepared prepare(Context& context, const KernelSequence& sequence);

}  // namespace baton::cuda
