// The error for what passes one of Baton's own limits, such as the count of axes.
#pragma once

#include "baton/error.hpp"

namespace baton {

/// Users see an InvalidArgument. But the request may be valid elsewhere, so the provider hands it back to ONNX Runtime.
class OverLimit : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

}  // namespace baton
