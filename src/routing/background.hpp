// Slow work that is dropped if the background queue is busy.
#pragma once

#include "core/background.hpp"

namespace baton {

inline bool try_in_background(std::function<void()> job) {
  return is_background_idle() && submit_background(std::move(job));
}

}  // namespace baton
