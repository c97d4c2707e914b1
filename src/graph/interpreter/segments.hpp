// The compiled segments of one Routine on one device. They share their weights.
#pragma once

#include "graph/engine/compiled_graph.hpp"
#include "graph/interpreter/routine.hpp"

namespace baton {

/// Any thread may call any function. A segment is made when a run first reaches it, since only then are its inputs'
/// dtypes known. Two threads may both make it, and the first to finish wins.
class Segments {
 public:
  /// `shared` has weights, and under a memory limit contexts too.
  Segments(std::string model_name, std::shared_ptr<const Routine> routine, const Device& device, GraphOptions options,
           SharedMemory shared);

  const Routine& routine() const { return *routine_; }
  const Device& device() const { return device_; }
  const GraphOptions& options() const { return options_; }

  /// Throws InvalidType if an input's dtype is not the one that the segment first got.
  CompiledGraph& compiled_for(int segment, std::span<const Tensor* const> inputs);
  /// Those that runs have reached.
  std::vector<CompiledGraph*> compiled() const;
  int64_t weight_bytes() const { return shared_.weights->resident_bytes(); }
  int64_t arena_bytes() const;
  /// Under a memory limit: frees the idle arenas if they and the weights take more than `bytes`. Returns whether the
  /// weights alone fit.
  bool make_room(int64_t bytes) const;

 private:
  std::unique_ptr<CompiledGraph> make(const SegmentSource& source, std::span<const Tensor* const> inputs) const;

  std::string model_name_;
  std::shared_ptr<const Routine> routine_;
  Device device_;
  GraphOptions options_;
  SharedMemory shared_;
  mutable Mutex mutex_;
  std::vector<std::unique_ptr<CompiledGraph>> compiled_;  ///< An entry is set once, under the lock.
};

}  // namespace baton
