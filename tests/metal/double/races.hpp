// Finds data races in threadgroup memory. Only a barrier orders the threads of a threadgroup, so two threads race if
// they touch one byte between the same two barriers and either of them writes it, in whatever order they ran here.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace baton::metal::imitation {

enum class Access : bool { read, write };

class RaceDetector {
 public:
  /// Starts on memory of this size, with no access recorded.
  void watch(std::size_t bytes) {
    if (history_.size() < bytes) history_.resize(bytes);
    barrier();
  }

  void barrier() { ++interval_; }

  /// Records the access. Returns the offset of the first byte on which it races.
  std::optional<std::size_t> record(std::int16_t thread, Access access, std::size_t offset, std::size_t bytes) {
    const auto is_another = [&](std::int16_t other) { return other != nobody && other != thread; };
    for (ByteHistory& byte : std::span{history_}.subspan(offset, bytes)) {
      if (byte.interval != interval_) byte = {.interval = interval_};
      if (is_another(byte.writer) || (access == Access::write && is_another(byte.reader)))
        return &byte - history_.data();
      if (access == Access::write) {
        byte.writer = thread;
      } else {
        byte.reader = is_another(byte.reader) ? several : thread;
      }
    }
    return std::nullopt;
  }

  /// Describes a race that `record` has just found.
  std::string describe(std::int16_t thread, Access access, std::size_t offset) const {
    const ByteHistory& byte = history_[offset];
    const bool was_written = byte.writer != nobody && byte.writer != thread;
    const std::int16_t other = was_written ? byte.writer : byte.reader;
    return "race in threadgroup memory: thread " + std::to_string(thread) +
           (access == Access::write ? " writes" : " reads") + " byte " + std::to_string(offset) + ", which " +
           (other == several ? "several threads" : "thread " + std::to_string(other)) +
           (was_written ? " wrote" : " read") + " since the last barrier";
  }

 private:
  static constexpr std::int16_t nobody = -1;
  static constexpr std::int16_t several = -2;

  struct ByteHistory {
    std::uint32_t interval = 0;  ///< The rest is stale unless this is the present one.
    std::int16_t writer = nobody;
    std::int16_t reader = nobody;
  };

  std::vector<ByteHistory> history_;
  std::uint32_t interval_ = 0;
};

}  // namespace baton::metal::imitation
