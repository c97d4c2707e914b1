// Random operands for running routes, so that a trial never touches a caller's memory.
#pragma once

#include <map>

#include "backend/replay.hpp"
#include "baton/buffer.hpp"
#include "problem/problem.hpp"
#include "runtime/block.hpp"

namespace baton {

/// Its functions wait for the device, and throw OutOfMemory if the operands don't fit.
class TrialData {
 public:
  TrialData(const Device& device, Problem problem, int64_t workspace_bytes);

  /// A launch of `prepared` on this data. It packs the constants that need it.
  BoundStep bind(const Prepared& prepared);
  /// Runs `step` on freshly set outputs, and gives an even sample of what it wrote.
  std::vector<double> run(const BoundStep& step);
  /// The reference's value for element `i` of such a sample, and its tolerance. Nothing if that takes too long.
  std::optional<std::pair<double, double>> expected(std::size_t i);
  Queue& queue() const;

 private:
  struct Array {
    Address first;   ///< The element with the lowest address.
    Address origin;  ///< Element 0.
    int64_t bytes = 0;
  };

  Address allocate(int64_t bytes);
  Array allocate(const Operand& operand);
  void fill_randomly(const Array& array, DType dtype);
  void reset_outputs();
  std::vector<std::byte> download(const Array& array);

  Device device_;
  Stream stream_;
  Problem problem_;
  std::vector<Buffer> buffers_;
  Address workspace_;
  std::vector<Array> arrays_;                     ///< The inputs, and then the outputs.
  std::vector<std::pair<int, int64_t>> sampled_;  ///< An output's number and a row-major position in it.
  std::map<std::string, Address> packed_;
};

}  // namespace baton
