#include "core/clock.hpp"

#include <chrono>

namespace baton {

double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace baton
