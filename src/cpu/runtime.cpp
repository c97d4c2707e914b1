#include "cpu/runtime.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "core/clock.hpp"
#include "core/interrupt.hpp"
#include "core/text.hpp"
#include "cpu/machine.hpp"

namespace baton::cpu {
namespace {

constexpr int64_t huge_page = 2 << 20;

class HostMemory final : public Memory {
 public:
  using Owner = std::unique_ptr<void, void (*)(void*)>;

  explicit HostMemory(Owner data) : data_(std::move(data)) {}

  Address address() const override { return {data_.get()}; }
  std::byte* host() const override { return static_cast<std::byte*>(data_.get()); }

 private:
  Owner data_;
};

/// A mapping of its own that starts at a huge page. Those are first touched several times as fast, and streaming
/// through them misses the TLB less. In the heap the advice would outlive the block, and a later small one would cost 2
/// MiB.
class HugePages final : public Memory {
 public:
  explicit HugePages(int64_t bytes)
      : length_(bytes + huge_page),
        mapping_(mmap(nullptr, length_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0)) {
    if (mapping_ == MAP_FAILED) fail<OutOfMemory>("cpu: could not allocate {}", format_bytes(bytes));
#ifdef MADV_HUGEPAGE
    madvise(HugePages::host(), bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  }
  HugePages(const HugePages&) = delete;
  HugePages& operator=(const HugePages&) = delete;
  ~HugePages() override { munmap(mapping_, length_); }

  Address address() const override { return {host()}; }
  std::byte* host() const override {
    return static_cast<std::byte*>(mapping_) + (-reinterpret_cast<std::uintptr_t>(mapping_) % huge_page);
  }

 private:
  std::size_t length_;
  void* mapping_;
};

class HostEvent final : public Event {
 public:
  explicit HostEvent(double seconds) : seconds_(seconds) {}

  bool is_done() const override { return true; }
  void wait() const override {}
  double seconds_since(const Event& earlier) const override {
    return seconds_ - static_cast<const HostEvent&>(earlier).seconds_;
  }

 private:
  double seconds_;
};

class HostQueue final : public Queue {
 public:
  void copy(Address destination, Address source, int64_t bytes) override {
    upload(destination, source.pointer(), bytes);
  }
  void fill(Address destination, std::uint8_t byte, int64_t bytes) override {
    if (bytes > 0) std::memset(destination.pointer(), byte, bytes);
  }
  void upload(Address destination, const void* source, int64_t bytes) override {
    if (bytes > 0) std::memcpy(destination.pointer(), source, bytes);
  }
  void download(void* destination, Address source, int64_t bytes) override {
    upload({destination}, source.pointer(), bytes);
  }

  std::shared_ptr<const Event> record(Timing timing) override {
    return std::make_shared<HostEvent>(timing == Timing::on ? now_seconds() : 0);
  }
  void wait_for(const Event& /*event*/) override {}
  void synchronize() override {}
  bool is_capturing() const override { return false; }
  void* native() const override { return nullptr; }
};

/// The steps of a wave go to the pool as tasks, and each may spread itself further over the threads that are left.
class HostReplay final : public Replay {
 public:
  HostReplay(ThreadBudget budget, std::vector<BoundStep> steps)
      : threads_(budget), steps_(std::move(steps)), waves_(waves_of(steps_)) {}

  void rebind(int step, const Arguments& arguments) override { steps_[step].bind(arguments); }
  void set_launcher(int step, std::shared_ptr<const Launcher> launcher) override {
    steps_[step].launcher = std::move(launcher);
  }

  void launch(Queue& queue) override {
    for (const std::vector<int>& wave : waves_) {
      check_interrupt();
      parallel_for(threads_, std::ssize(wave), [&](int64_t task) {
        const BoundStep& step = steps_[wave[task]];
        step.launcher->launch(step.arguments(), queue);
      });
    }
  }

 private:
  ThreadBudget threads_;
  std::vector<BoundStep> steps_;
  std::vector<std::vector<int>> waves_;
};

}  // namespace

std::unique_ptr<Memory> allocate_memory(int64_t bytes) {
  // The system may well promise more than it has, and then kill the process that touches it.
  if (const int64_t most = memory_bytes(); bytes > most) {
    fail<OutOfMemory>("cpu: can't allocate {}: the limit is this machine's memory, {}", format_bytes(bytes),
                      format_bytes(most));
  }
  if (bytes >= huge_page) return std::make_unique<HugePages>(bytes);
  void* data = nullptr;
  if (posix_memalign(&data, allocation_alignment, bytes) != 0) {
    fail<OutOfMemory>("cpu: could not allocate {}", format_bytes(bytes));
  }
  return std::make_unique<HostMemory>(HostMemory::Owner{data, std::free});
}

std::unique_ptr<Memory> borrow_memory(void* data) {
  return std::make_unique<HostMemory>(HostMemory::Owner{data, [](void* /*data*/) {}});
}

std::unique_ptr<Queue> make_queue() { return std::make_unique<HostQueue>(); }

std::unique_ptr<Replay> make_replay(ThreadBudget budget, std::vector<BoundStep> steps) {
  return std::make_unique<HostReplay>(budget, std::move(steps));
}

}  // namespace baton::cpu
