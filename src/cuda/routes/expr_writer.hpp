// Writes Exprs, and the reads and writes around them, as a struct of functions that a kernel calls for a vector of
// neighbouring points:
//
//   Inputs read(args, point, count)                loads all that the Exprs read; `count` points are left in the row
//   Lanes value(args, point, inputs, results)      for a source or a reduction
//   Values evaluate(args, point, inputs, results)  for the outputs, rounded to their dtypes
//   void write(args, point, count, values)
//
// Addresses are where sizes leak into source. The general form leaves out zero strides, and divides a coordinate into
// axes only for an operand whose axes don't merge. All of that changes when an extent becomes 1. So the standby form
// always divides, into a fixed number of axes, and reads every stride from the arguments.
#pragma once

#include "cuda/routes/kernel_writer.hpp"

namespace baton::cuda {

/// An index space as a kernel sees it. Coordinate `i` of a Point counts through the next `runs[i]` axes, row-major.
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
  ExprWriter(KernelWriter& kernel, const Name& name, const IndexSpace& space);

  void value(const Name& function, const Expr& value);

  /// As `value`, for several of one compute type. The function returns an array of their Lanes.
  void values(const Name& function, std::span<const Expr> values);

  /// As `value`, but the function returns a Pack that is rounded to the output's dtype.
  void packed_value(const Name& function, const Output& output);

  /// The spec's outputs with these numbers. Each also gets a function `outputN(args, point)`, for its address.
  void outputs(const std::vector<int>& numbers);
  void all_outputs();

  /// Defines `address(args, point)`, for an input that the kernel loads itself.
  void address(int input);

  /// Leaves it to the kernel to fill in this input, as `Inputs::supplied`. Call it first.
  void supply(int input) { supplied_ = input; }

  /// Says that each lane has results of its own, in a Reduce whose vectors span rows. Call it first.
  void index_results_by_lane() { has_lane_results_ = true; }

  /// Says that the kernel evaluates no vector outside the index space. A load at a point's own index needs no check
  /// then.
  void stay_inside() { stays_inside_ = true; }

  /// Adds the struct to the kernel.
  void finish();

 private:
  bool is_standby() const { return kernel_.spec().form == Form::standby; }

  /// Whether the source may depend on an operand's last stride being 0 or 1.
  bool knows_last_stride() const { return !is_standby() || space_.width > 1; }

  /// The positions along the coordinate's axes, innermost first. A standby may have more axes than the coordinate.
  const std::vector<Text>& indices_of(int coordinate);
  Text index_along(int axis);

  Text address_of(int slot, const Operand& operand);
  Text lane_stride(int slot, const Operand& operand);
  /// With `is_real`, a byte is converted to f32.
  Text read_leaf(int input, bool is_real);
  /// Whether `index` is known to lie in [0, extent) in every lane.
  bool is_in_range(const Instruction& index, int64_t extent) const;
  /// With an `axis_of_lanes`, lane 0 loads the whole vector into a variable, which is added to `declarations`.
  Text load_leaf(const Listing& listing, int number, std::optional<int> axis_of_lanes, Text& declarations);
  Text leaf_text(const Instruction& instruction);

  /// A loop that leaves the lanes of root `i` in `rootI`. If the roots are to be stored as the dtypes `stored`, they
  /// are then rounded into `packI`.
  Text lane_loop(std::span<const Expr> roots, std::span<const DType> stored = {});

  KernelWriter& kernel_;
  Name name_;
  IndexSpace space_;
  std::array<std::vector<Text>, 4> indices_;
  std::optional<int> supplied_;
  bool has_lane_results_ = false;
  bool stays_inside_ = false;
  bool reads_by_column_;  ///< What is read varies only along the last axis.
  std::vector<int> read_inputs_;
  Text members_, reads_, functions_;
};

/// Defines the struct `name` with the function `value` for a source.
void write_source(KernelWriter& kernel, const Name& name, const Source& source, const Dims& runs, int width = 1);

}  // namespace baton::cuda
