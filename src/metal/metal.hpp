// The Metal back end, for macOS 13 and later.
#pragma once

#include "backend/backend.hpp"

namespace baton::metal {

/// The system's default GPU comes first.
Discovery discover();

}  // namespace baton::metal
