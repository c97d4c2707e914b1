// Wall time on the host.
#pragma once

namespace baton {

/// Seconds on a clock that never steps back, from an arbitrary start.
double now_seconds();

}  // namespace baton
