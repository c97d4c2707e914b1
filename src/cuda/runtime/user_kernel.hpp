// Kernels that users write in CUDA C++.
#pragma once

#include "cuda/runtime/context.hpp"

namespace baton::cuda {

std::shared_ptr<const CompiledKernel> compile_user_kernel(Context& context, const std::string& source,
                                                          const std::string& entry);

}  // namespace baton::cuda
