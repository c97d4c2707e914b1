// Runs one op at once, on the device that holds all of its tensors.
#pragma once

#include "routing/eager/op_call.hpp"
#include "routing/router.hpp"

namespace baton {

/// Queues the op, and gives its `out` or a new tensor.
Tensor run_eagerly(Router& router, const OpCall& call);

/// `run_eagerly` in two steps, for a caller that caches the plan. One plan serves every call with the same
/// `CallKey{call, overlap_of(call)}`.
std::shared_ptr<EagerCall> plan_eagerly(Router& router, const OpCall& call);
Tensor run_eagerly(Router& router, const OpCall& call, const std::shared_ptr<EagerCall>& planned);
int overlap_of(const OpCall& call);

/// Queues a copy between tensors of one device and one shape. It may change the dtype.
void copy_on_device(const Tensor& source, const Tensor& destination, const Stream* stream);

/// The stream that `stream` names, or else the device's own. Throws InvalidArgument if it is another device's.
StreamState& stream_on(const Device& device, const Stream* stream, std::string_view op);

}  // namespace baton
