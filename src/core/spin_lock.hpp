#pragma once

#include "core/mutex.hpp"

namespace baton {

using SpinLock = Mutex;

}  // namespace baton
