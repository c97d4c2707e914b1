// Users' kernels. Argument `i` of a launch goes to `[[buffer(i)]]`, a number by value.
#pragma once

#include "backend/user_kernel.hpp"
#include "metal/runtime/context.hpp"

namespace baton::metal {

std::shared_ptr<const CompiledKernel> compile_user_kernel(const SharedContext& context, const std::string& source,
                                                          const std::string& entry);

}  // namespace baton::metal
