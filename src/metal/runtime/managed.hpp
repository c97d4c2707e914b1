// A managed buffer has one copy on the host and one on the GPU, and Metal must be told which is newer. Baton hides
// that: when work on an idle buffer begins, the host's copy is marked as modified, and each batch ends by synchronising
// it.
#pragma once

#include <map>
#include <memory>

#include "core/mutex.hpp"
#include "metal/runtime/api.hpp"

namespace baton::metal {

class ManagedBuffers {
 public:
  void add(Id buffer);
  void remove(Id buffer);

  /// Null unless the buffer is one of these. The buffer is busy for as long as anyone holds the result.
  std::shared_ptr<const Ref> use(Id buffer);

 private:
  Mutex mutex_;
  std::map<Id, std::weak_ptr<const Ref>> uses_;
};

}  // namespace baton::metal
