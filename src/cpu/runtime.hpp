// Memory, queues and replays on the host, where work is done by the time that its call returns.
#pragma once

#include "backend/replay.hpp"
#include "core/threads/thread_pool.hpp"

namespace baton::cpu {

/// Throws OutOfMemory.
std::unique_ptr<Memory> allocate_memory(int64_t bytes);
std::unique_ptr<Memory> borrow_memory(void* data);
std::unique_ptr<Queue> make_queue();
std::unique_ptr<Replay> make_replay(ThreadBudget budget, std::vector<BoundStep> steps);

}  // namespace baton::cpu
