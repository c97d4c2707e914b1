#include "metal/runtime/managed.hpp"

namespace baton::metal {

void ManagedBuffers::add(Id buffer) {
  const std::scoped_lock lock{mutex_};
  uses_.try_emplace(buffer);
}

void ManagedBuffers::remove(Id buffer) {
  const std::scoped_lock lock{mutex_};
  uses_.erase(buffer);
}

std::shared_ptr<const Ref> ManagedBuffers::use(Id buffer) {
  const std::scoped_lock lock{mutex_};
  const auto found = uses_.find(buffer);
  if (found == uses_.end()) return nullptr;
  if (std::shared_ptr<const Ref> busy = found->second.lock()) return busy;
  api::did_modify_range(buffer, {0, api::buffer_length(buffer)});
  auto first = std::make_shared<const Ref>(Ref::retain(buffer));
  found->second = first;
  return first;
}

}  // namespace baton::metal
