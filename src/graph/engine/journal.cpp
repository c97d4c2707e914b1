#include "graph/engine/journal.hpp"

#include "routing/eager/eager.hpp"
#include "routing/eager/transfer.hpp"
#include "runtime/device_state.hpp"

namespace baton {

bool has_journal(const GraphVariant& variant) {
  return std::ranges::any_of(variant.in_place, [](const InPlaceOutput& output) { return output.journal.has_value(); });
}

void clear_journal(std::span<const Tensor* const> ports, Queue& queue) {
  const Tensor& numbers = *ports[ports.size() - 2];
  queue.fill(Internal::address(numbers), 0xff, numbers.size());
}

void roll_back(const Plan& plan, std::span<const Tensor* const> ports, const Stream* stream) {
  const Tensor& saved = *ports.back();
  StreamState& state = stream_on(saved.device(), stream, "run");
  const Tensor numbers = moved_to(*ports[ports.size() - 2], Device::cpu(), stream);
  for (const InPlaceOutput& output : plan.variant().in_place) {
    if (!output.journal) continue;
    const auto& [rows_offset, saved_offset, update_shape, axis] = *output.journal;
    const Tensor& cache = *ports[output.input];
    const Dims shape = evaluate(update_shape, std::cref(plan.sizes()));
    const int64_t row_bytes = element_count(shape.slice(axis + 1, shape.size())) * size_of(cache.dtype());
    const std::span rows{
        reinterpret_cast<const int64_t*>(Internal::address(numbers).pointer() + plan.sizes()(rows_offset)),
        static_cast<std::size_t>(element_count(shape.slice(0, axis + 1)))};
    Submission submission{state};
    submission.use(saved.buffer(), Access::read);
    submission.use(cache.buffer(), Access::write);
    // Consecutive rows take one copy.
    for (int64_t first = 0, end = 1; first < std::ssize(rows); first = end++) {
      if (rows[first] < 0) continue;
      while (end < std::ssize(rows) && rows[end] == rows[end - 1] + 1) ++end;
      state.queue().copy(Internal::address(cache) + rows[first] * row_bytes,
                         Internal::address(saved) + plan.sizes()(saved_offset) + first * row_bytes,
                         (end - first) * row_bytes);
    }
  }
  state.synchronize();
}

}  // namespace baton
