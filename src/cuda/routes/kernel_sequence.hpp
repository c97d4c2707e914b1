// What one of Baton's own routes consists of: a sequence of kernels with their source and arguments. Making one needs
// no GPU.
#pragma once

#include <variant>

#include "backend/location.hpp"
#include "cuda/routes/tensor_map.hpp"
#include "cuda/runtime/queue.hpp"

namespace baton::cuda {

/// Pointers, scalars and tensor maps are the fields of a kernel's argument struct that each launch fills in.
struct ScalarField {
  int slot = 0;
  DType dtype = DType::f32;
};

struct TensorMapField {
  Location place;
  TensorMapShape shape;
};

struct Field {
  std::size_t offset = 0;
  std::variant<Location, ScalarField, TensorMapField> value;
};

struct Kernel {
  std::uint64_t key = 0;  ///< A hash of the source, which is there even if the source was not printed.
  KernelSource source;
  Geometry geometry;
  std::vector<std::byte> arguments;
  std::vector<Field> fields;

  /// It reads only constants, as a packer does, so the next kernel may treat its result as one.
  bool may_write_constants = false;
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
  WorkspaceLayout workspace;

  /// Calls `visit` for each kernel, the packers included.
  void for_each_kernel(const auto& visit) const {
    for (const Kernel& kernel : kernels) visit(kernel);
    for (const PackingKernel& packing : packings) visit(packing.kernel);
  }
};

/// Loads the kernels, and compiles those that the store lacks. A kernel that is not compiled must have been printed.
Prepared prepare(Context& context, KernelSequence sequence);

}  // namespace baton::cuda
