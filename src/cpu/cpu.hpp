// The CPU back end's entry point.
#pragma once

#include "backend/backend.hpp"

namespace baton::cpu {

/// Always one device.
Discovery discover();

}  // namespace baton::cpu
