// Decides on which device an op runs, and moves its data there.
#pragma once

#include "routing/eager/op_call.hpp"

namespace baton {

/// Copies the settings in `options` into `call`, and runs it.
Tensor place_and_run(OpCall& call, const CallOptions& options);

}  // namespace baton
