// Writes Exprs, and the reads and writes around them, as a struct of functions that a kernel calls for a vector of
// neighbouring points:
//
//   Inputs read(args, point, count)                loads all that the Exprs read; `count` points are left in the row
//   Lanes value(args, point, inputs, results)      for a source or a reduction
//   Values evaluate(args, point, inputs, results)  for the outputs, rounded to their dtypes
//   void write(args, point, count, values)
#pragma once

#include <map>

#include "cuda/routes/kernel_writer.hpp"

namespace baton::cuda {

/// An index space as a kernel walks it. Each coordinate of a Point counts through the next `runs[i]` axes.
struct IndexSpace {
  Dims shape;
  Dims runs;
  int width = 1;  ///< Of a vector. If the last coordinate has several axes, this divides the last one's extent.
};

/// The one stride that steps through the axes from `first` up to `last`, if there is one.
std::optional<int64_t> merged_stride(const Layout& layout, int first, int last);

/// Whether `width` elements along the last axis, from any multiple of `width`, can move in aligned accesses.
bool is_vector(const Operand& operand, int width);

/// The widest vector up to 16 bytes in which `operand` can move, and that divides `multiple` if that is not 0.
int vector_width(const Operand& operand, int64_t multiple = 0);

class ExprWriter {
 public:
  ExprWriter(KernelWriter& kernel, std::string name, const IndexSpace& space);

  void value(std::string_view function, const Expr& value);

  /// The job's outputs with these numbers. Each also gets a function `outputN(args, point)`, for its address.
  void outputs(const std::vector<int>& numbers);
  void all_outputs();

  /// Defines `address(args, point)`, for an input that the kernel loads itself.
  void address(int input);

  /// Leaves it to the kernel to fill in this input, as `Inputs::supplied`. Call it first.
  void supply(int input) { supplied_ = input; }

  /// Adds the struct to the kernel.
  void finish();

 private:
  std::string axis_at(int axis);
  std::string address_of(int slot, const Operand& operand);
  std::string lane_stride(int slot, const Operand& operand);
  std::string read_leaf(int input);
  std::string load_leaf(int input, std::span<const std::string> indices);

  /// A loop that leaves the lanes of root `i` in `rootI`.
  std::string lane_loop(std::span<const Expr> roots);

  KernelWriter& kernel_;
  std::string name_;
  IndexSpace space_;
  std::optional<int> supplied_;
  bool reads_by_column_ = true;         ///< What is read varies only along the last axis.
  std::map<int, std::string> members_;  ///< Of Inputs, for each input that is read.
  std::string reads_, functions_;
};

/// Defines the struct `name` with the function `value` for a source.
void write_source(KernelWriter& kernel, std::string name, const Source& source, const Dims& runs, int width = 1);

}  // namespace baton::cuda
