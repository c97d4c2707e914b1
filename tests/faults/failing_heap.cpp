#include "faults/failing_heap.hpp"

#include <atomic>
#include <cstdlib>
#include <new>

namespace baton::test {
namespace {

std::atomic<std::int64_t> until_first_failure{0};
std::atomic<std::int64_t> failures_in_a_row{0};

void* allocate_or_fail(std::size_t bytes) {
  const std::int64_t left = until_first_failure--;
  return left <= 0 && -left < failures_in_a_row ? nullptr : std::malloc(bytes + (bytes == 0 ? 1 : 0));
}

}  // namespace

FailingHeap::FailingHeap(std::int64_t successes, std::int64_t failures) {
  until_first_failure = successes;
  failures_in_a_row = failures;
}

FailingHeap::~FailingHeap() { failures_in_a_row = 0; }

bool FailingHeap::has_failed() { return until_first_failure < 0; }

}  // namespace baton::test

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return baton::test::allocate_or_fail(bytes);
}

void* operator new(std::size_t bytes) {
  void* const memory = baton::test::allocate_or_fail(bytes);
  if (memory == nullptr) throw std::bad_alloc{};
  return memory;
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
