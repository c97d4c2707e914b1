// Frame: one run of a Routine. It holds the slots, and gives host kernels what they need of the device.
//
// Segments are only queued, and their results stay on the device. The host waits where it reads one, in `on_host`.
#pragma once

#include "graph/interpreter/segments.hpp"

namespace baton {

/// Watches a run, for `explain` and `profile`. Either function may be null.
struct RunObserver {
  std::function<void(const Statement&, CompiledGraph&, const Tensors& inputs)> before_segment;
  /// Only for kernels that run no subroutine. The time includes the wait for their inputs.
  std::function<void(const Statement&, double seconds)> after_kernel;
};

class Frame {
 public:
  /// `inputs` are the model's, with null for a default. All arguments must outlive the frame.
  Frame(Segments& segments, std::span<const Tensor* const> inputs, const Stream* stream, int64_t seed,
        const std::optional<CancelToken>& cancel, const RunObserver& observer);

  /// Throws InvalidArgument unless the subroutine takes that many inputs.
  Data run(const Subroutine& subroutine, Data inputs);
  /// Throws if the run has timed out, or was cancelled or interrupted. Long kernels call it now and then.
  void poll() const;
  /// Calls `body` with each number below `count`, on as many of the host's threads as the graph may use.
  void parallel_for(int64_t count, const std::function<void(int64_t)>& body) const;
  /// Waits for all that is queued, and throws if that met an index that is out of range.
  void wait();

  /// Each returns the tensor itself if it already is so. The first gives a row-major tensor.
  Tensor on_host(const Tensor& tensor);
  Tensor on_device(const Tensor& tensor) const;
  /// Between tensors of one shape and dtype that don't overlap, on any devices.
  void copy(const Tensor& source, const Tensor& destination) const;
  /// New row-major tensors. They throw OutOfMemory if the memory limit leaves no room.
  Tensor host_tensor(const Dims& shape, DType dtype) const;
  /// On the device. There is at least one part. Throws InvalidArgument or InvalidType unless they fit together.
  Tensor concat(std::span<const Tensor> parts, int64_t axis) const;
  /// Counts a tensor that the running kernel keeps towards the memory limit, until the kernel returns.
  void count_as_held(const Tensor& tensor);

  int64_t launches() const { return launches_; }
  int64_t bytes_moved() const { return bytes_moved_; }

 private:
  void run_segment(const Statement& statement);
  void run_kernel(const Statement& statement);
  const Tensor* segment_input(int slot, const Port& port);
  Data read(std::span<const int> slots) const;
  void release(std::span<const int> slots);
  void check_indices();
  /// What the run's intermediates take. It is 0 without a memory limit, since only that needs it.
  int64_t held_bytes() const;
  void check_room(int64_t new_bytes) const;

  Segments& segments_;
  std::span<const Tensor* const> inputs_;
  const Stream* stream_;
  std::uint64_t seed_;  ///< For the next segment.
  const std::optional<CancelToken>& cancel_;
  const RunObserver& observer_;
  bool is_on_host_;
  std::optional<double> deadline_;
  Data slots_;
  IndexChecks unchecked_;
  int64_t bytes_held_by_kernels_ = 0;
  int64_t launches_ = 0;
  int64_t bytes_moved_ = 0;
};

/// One run of a host kernel.
struct HostCall {
  Frame& frame;
  const Statement& statement;
  Data inputs;

  bool has_input(std::size_t index) const {
    return index < inputs.size() && !std::holds_alternative<std::monostate>(inputs[index]);
  }
  /// Each throws InvalidArgument if the input is missing, and InvalidType if it is of another kind.
  const Tensor& tensor(std::size_t index) const;
  TensorSequence& sequence(std::size_t index);
};

/// Throws InvalidType, whose message starts with `subject`, unless the datum is a tensor.
const Tensor& tensor_in(const Datum& datum, std::string_view subject);

}  // namespace baton
