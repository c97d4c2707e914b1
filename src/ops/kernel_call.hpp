// A launch of a user's kernel, validated and split into the tensors and scalars that a back end's Launcher takes.
#pragma once

#include <memory>
#include <vector>

#include "backend/user_kernel.hpp"

namespace baton {

struct KernelCall {
  /// Throws InvalidArgument.
  KernelCall(const Kernel& kernel, const Grid& groups, const Grid& threads,
             const std::vector<KernelArgument>& arguments);

  std::shared_ptr<const Launcher> launcher;  ///< Null if there are no groups.
  std::vector<const KernelArgument*> tensors;
  std::vector<Scalar> scalars;
  std::vector<KernelParameter> parameters;
};

}  // namespace baton
