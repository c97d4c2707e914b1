// Made-up operands for timing routes, so that a trial never touches a caller's memory.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/replay.hpp"
#include "baton/buffer.hpp"
#include "problem/problem.hpp"
#include "runtime/block.hpp"

namespace baton {

class TrialData {
 public:
  /// Throws OutOfMemory.
  TrialData(const Device& device, Problem problem, int64_t workspace_bytes);

  /// A launch of `prepared` on this data. It packs what that needs.
  BoundStep bind(const Prepared& prepared);
  /// Runs `step` on freshly set outputs, waits, and gives an even sample of what it wrote.
  std::vector<double> results_of(const BoundStep& step);
  /// Whether two such samples differ by no more than two right routes may.
  bool agree(const std::vector<double>& left, const std::vector<double>& right) const;
  Queue& queue() const;

 private:
  struct Array {
    Address first;  ///< The lowest element.
    Address origin;
    int64_t bytes = 0;
  };

  Address allocate(int64_t bytes);
  Array allocate(const Operand& operand);
  void fill_randomly(const Array& array, DType dtype);

  Device device_;
  Stream stream_;
  Problem problem_;
  std::vector<Buffer> buffers_;
  std::vector<Array> arrays_;
  std::map<std::string, Address> packed_;
  Address workspace_;
};

}  // namespace baton
