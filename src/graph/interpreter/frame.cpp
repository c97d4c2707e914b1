#include "graph/interpreter/frame.hpp"

#include <thread>
#include <utility>

#include "core/clock.hpp"
#include "core/interrupt.hpp"
#include "core/text.hpp"
#include "routing/eager/eager.hpp"
#include "routing/eager/transfer.hpp"
#include "runtime/thread_limit.hpp"

namespace baton {
namespace {

/// A loop that never waits for the device reads its index checks once it has this many.
constexpr std::size_t most_unchecked_indices = 1024;

/// Each run of a segment gets a seed of its own. Runs of the model count in steps of 1, so this step is far from any
/// small multiple of that: it is 2^64 over the golden ratio.
constexpr std::uint64_t seed_step = 0x9E3779B97F4A7C15;

int64_t bytes_held_by(const Tensor& tensor) {
  return static_cast<int64_t>(sizeof tensor) + (tensor.size() * size_of(tensor.dtype()));
}

Dims joined_shape(std::span<const Tensor> parts, int axis) {
  const Tensor& first = parts.front();
  Dims shape = first.shape();
  shape[axis] = 0;
  for (const Tensor& part : parts) {
    if (part.dtype() != first.dtype()) fail<InvalidType>("the parts are {} and {}", first.dtype(), part.dtype());
    Dims expected = first.shape();
    if (part.rank() == first.rank()) expected[axis] = part.shape()[axis];
    if (part.shape() != expected)
      fail("the parts may differ only along axis {}, but are {} and {}", axis, first.shape(), part.shape());
    shape[axis] = checked_add(shape[axis], part.shape()[axis]);
  }
  return shape;
}

}  // namespace

const Tensor& tensor_in(const Datum& datum, std::string_view subject) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return *tensor;
  fail<InvalidType>("{} is {}, but must be a tensor", subject,
                    std::holds_alternative<TensorSequence>(datum) ? "a sequence" : "an empty optional");
}

const Tensor& HostCall::tensor(std::size_t index) const {
  if (!has_input(index)) fail("input {} is missing", index);
  return tensor_in(inputs[index], "an input");
}

TensorSequence& HostCall::sequence(std::size_t index) {
  if (!has_input(index)) fail("input {} is missing", index);
  auto* const found = std::get_if<TensorSequence>(&inputs[index]);
  if (found == nullptr) fail<InvalidType>("input {} must be a sequence", index);
  return *found;
}

Frame::Frame(Segments& segments, std::span<const Tensor* const> inputs, const Stream* stream, int64_t seed,
             const std::optional<CancelToken>& cancel, const RunObserver& observer)
    : segments_(segments),
      inputs_(inputs),
      stream_(stream),
      seed_(static_cast<std::uint64_t>(seed)),
      cancel_(cancel),
      observer_(observer),
      is_on_host_(Internal::state(segments.device()).is_host()),
      slots_(segments.routine().slot_count) {
  if (const auto& timeout = segments.options().timeout) deadline_ = now_seconds() + timeout->count();
  for (const auto& [slot, tensor] : segments.routine().constants) slots_[slot] = tensor;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr) slots_[i] = inputs[i]->read_only();
  }
}

void Frame::poll() const {
  check_interrupt();
  if (cancel_ && cancel_->is_cancelled()) throw RunCancelled{};
  if (deadline_ && now_seconds() > *deadline_)
    fail<TimedOut>("a run took longer than its time-out of {}", format_seconds(segments_.options().timeout->count()));
}

void Frame::parallel_for(int64_t count, const std::function<void(int64_t)>& body) const {
  Internal::state(with_thread_limit(Device::cpu(), segments_.options().threads)).backend().parallel_for(count, body);
}

Data Frame::run(const Subroutine& subroutine, Data inputs) {
  if (inputs.size() != subroutine.inputs.size())
    fail("its body takes {}, but gets {}", counted(std::ssize(subroutine.inputs), "input", "inputs"), inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (subroutine.inputs[i] != no_slot) slots_[subroutine.inputs[i]] = std::move(inputs[i]);
  }
  inputs.clear();
  poll();
  for (const Statement& statement : subroutine.statements) {
    statement.kernel ? run_kernel(statement) : run_segment(statement);
    poll();
  }
  Data outputs = read(subroutine.outputs);
  release(subroutine.released);
  return outputs;
}

Data Frame::read(std::span<const int> slots) const {
  Data data;
  data.reserve(slots.size());
  for (const int slot : slots) data.push_back(slot == no_slot ? Datum{} : slots_[slot]);
  return data;
}

void Frame::release(std::span<const int> slots) {
  for (const int slot : slots) slots_[slot] = std::monostate{};
}

/// A large tensor moves to the device once, for all its readers. A small one may decide a shape, so the host keeps it.
const Tensor* Frame::segment_input(int slot, const Port& port) {
  if (port.is_optional && inputs_[slot] == nullptr) return nullptr;
  Datum& datum = slots_[slot];
  const Tensor* const tensor = std::get_if<Tensor>(&datum);
  if (tensor == nullptr) return &tensor_in(datum, in_quotes(port.name));
  if (tensor->device() != segments_.device() && tensor->size() > KnownValues::most_sizes) datum = on_device(*tensor);
  return &std::get<Tensor>(datum);
}

void Frame::run_segment(const Statement& statement) {
  const std::vector<Port>& ports = segments_.routine().segments[statement.segment].inputs;
  std::vector<const Tensor*> inputs;
  inputs.reserve(ports.size() + statement.outputs.size());
  for (std::size_t i = 0; i < ports.size(); ++i) inputs.push_back(segment_input(statement.inputs[i], ports[i]));
  CompiledGraph& compiled = segments_.compiled_for(statement.segment, inputs);
  if (observer_.before_segment) {
    Tensors named;
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (inputs[i] != nullptr) named.emplace(ports[i].name, *inputs[i]);
    }
    observer_.before_segment(statement, compiled, named);
  }

  CompiledGraph::SegmentRun done =
      compiled.enqueue_segment(std::move(inputs), stream_, held_bytes(), static_cast<int64_t>(seed_));
  seed_ += seed_step;
  for (std::size_t i = 0; i < done.outputs.size(); ++i) slots_[statement.outputs[i]] = std::move(done.outputs[i]);
  release(statement.released);
  launches_ += done.plan->variant().launch_count;
  bytes_moved_ += done.plan->bytes_moved();
  std::ranges::move(done.checks.results, std::back_inserter(unchecked_.results));
  if (is_on_host_ || unchecked_.results.size() >= most_unchecked_indices) check_indices();
}

void Frame::run_kernel(const Statement& statement) {
  const bool runs_subroutines = !statement.subroutines.empty();
  const bool is_timed = observer_.after_kernel && !runs_subroutines;
  const double start = is_timed ? now_seconds() : 0;
  HostCall call{*this, statement, read(statement.inputs)};
  // The kernel may then be a sequence's sole owner, and append to it in place. A subroutine still reads what it
  // captures.
  if (!runs_subroutines) release(statement.released);
  const int64_t held_before = bytes_held_by_kernels_;
  Data results = statement.kernel(call);
  bytes_held_by_kernels_ = held_before;
  if (is_timed) observer_.after_kernel(statement, now_seconds() - start);

  if (runs_subroutines) release(statement.released);
  for (std::size_t i = 0; i < statement.outputs.size(); ++i) {
    if (statement.outputs[i] == no_slot) continue;
    if (i >= results.size()) fail("{} node {} has too many outputs", statement.op, in_quotes(statement.name));
    slots_[statement.outputs[i]] = std::move(results[i]);
  }
  check_room(0);
}

void Frame::check_indices() {
  unchecked_.check();
  unchecked_.results.clear();
}

void Frame::wait() {
  StreamState& stream = stream_on(segments_.device(), stream_, "run");
  if (deadline_ && !is_on_host_) {
    for (const auto event = stream.queue().record(Timing::off); !event->is_done(); std::this_thread::yield()) poll();
  }
  stream.synchronize();
  check_indices();
}

Tensor Frame::on_host(const Tensor& tensor) {
  if (Internal::state(tensor.device()).is_host()) return tensor.contiguous();
  if (deadline_) wait();
  const Tensor copy = moved_to(tensor, Device::cpu(), tensor.device() == segments_.device() ? stream_ : nullptr);
  check_indices();
  return copy.contiguous();
}

Tensor Frame::on_device(const Tensor& tensor) const {
  return tensor.device() == segments_.device() ? tensor : moved_to(tensor, segments_.device(), stream_);
}

Tensor Frame::host_tensor(const Dims& shape, DType dtype) const {
  check_room(element_count(shape) * size_of(dtype));
  return Tensor::empty(shape, dtype);
}

void Frame::copy(const Tensor& source, const Tensor& destination) const {
  const Device& device = segments_.device();
  const Stream* const stream = source.device() == device || destination.device() == device ? stream_ : nullptr;
  if (source.device() != destination.device() || !source.is_contiguous() || !destination.is_contiguous())
    return copy_anywhere(source, destination, stream);
  // A plain copy needs no route, so a new size costs it nothing.
  if (source.size() == 0) return;
  StreamState& state = stream_on(source.device(), stream, "copy");
  Submission submission{state};
  submission.use(source.buffer(), Access::read);
  submission.use(destination.buffer(), Access::write);
  state.queue().copy(Internal::address(destination), Internal::address(source),
                     source.size() * size_of(source.dtype()));
}

Tensor Frame::concat(std::span<const Tensor> parts, int64_t axis) const {
  const int along = checked_axis("concat", axis, parts.front().shape());
  const Dims shape = joined_shape(parts, along);
  check_room(element_count(shape) * size_of(parts.front().dtype()));
  Tensor whole = Tensor::empty(shape, parts.front().dtype(), segments_.device());
  int64_t offset = 0;
  for (const Tensor& part : parts) {
    if (part.size() > 0) copy(part, Internal::viewed(whole, {part.shape(), whole.strides()}, offset));
    offset += part.shape()[along] * whole.strides()[along];
  }
  return whole;
}

void Frame::count_as_held(const Tensor& tensor) {
  bytes_held_by_kernels_ += bytes_held_by(tensor);
  check_room(0);
}

int64_t Frame::held_bytes() const {
  if (!segments_.options().memory_limit) return 0;
  int64_t bytes = bytes_held_by_kernels_;
  for (const Datum& datum : std::span{slots_}.subspan(inputs_.size())) {
    if (const auto* tensor = std::get_if<Tensor>(&datum)) bytes += bytes_held_by(*tensor);
    if (const auto* sequence = std::get_if<TensorSequence>(&datum)) {
      for (const Tensor& tensor : **sequence) bytes += bytes_held_by(tensor);
    }
  }
  return bytes;
}

void Frame::check_room(int64_t new_bytes) const {
  const std::optional<int64_t>& limit = segments_.options().memory_limit;
  if (!limit) return;
  const int64_t needed = held_bytes() + new_bytes;
  if (segments_.make_room(*limit - needed)) return;
  fail<OutOfMemory>("a run needs {} for its weights and {} for its intermediates, but its memory limit is {}",
                    format_bytes(segments_.weight_bytes()), format_bytes(needed), format_bytes(*limit));
}

}  // namespace baton
