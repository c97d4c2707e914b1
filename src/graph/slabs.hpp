// Device memory for a graph's constants. CUDA rounds each large allocation up to 2 MiB, which would add a third to a
// transformer's weights, so constants share allocations.
#pragma once

#include <vector>

#include "backend/backend.hpp"
#include "baton/buffer.hpp"

namespace baton {

/// Some bytes of a buffer, which it keeps alive.
struct HeldBytes {
  std::shared_ptr<const Buffer> buffer;
  Address address;
  int64_t bytes = 0;

  static HeldBytes of(Buffer buffer);
};

class Slabs {
 public:
  explicit Slabs(const Device& device) : device_(device) {}

  /// No bytes are given out twice, since queued work may still read them. A slab is freed with the last that holds a
  /// part.
  HeldBytes take(int64_t bytes);

 private:
  struct Slab {
    std::weak_ptr<const Buffer> buffer;
    int64_t used = 0;
  };

  Device device_;
  std::vector<Slab> slabs_;
};

}  // namespace baton
