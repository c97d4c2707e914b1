// Changes the dtype in which temporaries are stored.
#pragma once

#include "graph/ir/program.hpp"

namespace baton {

/// Stores each array that `is_changed` marks as `dtype`, and updates the steps that write and read it. The old dtype
/// and the new one have the same compute type.
void change_storage(Program& program, const std::vector<bool>& is_changed, DType dtype);

}  // namespace baton
