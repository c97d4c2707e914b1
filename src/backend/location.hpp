// How a route that launches several kernels names their arrays before any address is known.
#pragma once

#include <utility>

#include "backend/route.hpp"

namespace baton {

/// One of a launch's operands, or a temporary array in its workspace.
struct Location {
  static constexpr int workspace = -1;

  int operand = workspace;
  int64_t offset = 0;  ///< In bytes.

  Address address_in(const Arguments& arguments) const {
    return (operand == workspace ? arguments.workspace : arguments.operands[operand]) + offset;
  }
};

/// Lays out temporary arrays in a workspace, one after another.
struct WorkspaceLayout {
  int64_t bytes = 0;

  Location reserve(int64_t array_bytes) {
    return {.offset = std::exchange(bytes, checked_add(bytes, round_up(array_bytes, allocation_alignment)))};
  }
};

}  // namespace baton
