// Stands for the whole back end in a wheel for Linux.
#include "metal/metal.hpp"

namespace baton::metal {

Discovery discover() { return {.why_none = "Metal needs macOS"}; }

}  // namespace baton::metal
