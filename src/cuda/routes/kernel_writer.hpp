// Writes a kernel's "generated.cuh", and lays out the arguments that go with it.
#pragma once

#include <set>

#include "core/text.hpp"
#include "cuda/routes/kernel_sequence.hpp"

namespace baton::cuda {

/// The kernel says `args.m` in each form.
enum class Form : std::uint8_t {
  general,      ///< Sizes are arguments, though they may decide the tiles and the width of vectors.
  specialised,  ///< Sizes are constants in the source.
  standby,      ///< Sizes decide nothing, so each thread takes one element at a time.
};

/// A problem to write kernels for, and where its operands are.
struct KernelSpec {
  Gpu gpu;
  Problem problem;
  std::vector<Place> places;  ///< Of the inputs, and then of the outputs.
  Form form = Form::general;
};

/// The job whose operands are the launch's own.
KernelSpec spec_for(const Gpu& gpu, Problem problem, Form form);

/// The two parts of a Chain's job. The link between them lies nowhere.
KernelSpec product_spec(const KernelSpec& chain);
KernelSpec follower_spec(const KernelSpec& chain);

/// What kernels call the dtype.
std::string_view type_name(DType dtype);

class KernelWriter {
 public:
  /// For kernels/NAME.cu.
  KernelWriter(const KernelSpec& spec, std::string name);

  const KernelSpec& spec() const { return *spec_; }
  /// What is written from now on is for `spec`, whose slots mean the same as those used so far.
  void continue_with(const KernelSpec& spec);
  bool uses_fast_math() const { return uses_fast_math_; }  ///< See shortcuts.hpp.

  /// These go into the namespace `config`, and so are part of the source in either form.
  template <class T>
  void setting(std::string_view name, T value) {
    settings_ += formatted("constexpr {} {} = {};\n", std::is_same_v<T, bool> ? "bool" : "int", name, value);
  }
  void type(std::string_view name, DType dtype);
  void macro(std::string_view name, std::string_view text);
  void flag(std::string_view name, bool value) { macro(name, value ? "1" : "0"); }

  /// These become members of `Arguments`, and return the text that reads them. A name that is declared again keeps
  /// its first value.
  std::string size(const std::string& name, int64_t value);
  std::string fixed_size(const std::string& name, int64_t value);  ///< A constant in every form.
  std::string divisor(const std::string& name, int64_t value);
  std::string pointer(const std::string& name, DType dtype, Place place);
  std::string scalar(int slot, DType dtype);
  void tensor_map(const std::string& name, Place place, const TensorMapShape& shape);

  /// Says that the kernel computes an Index as large as this. Sizes say so themselves.
  void reaches(int64_t value) { largest_ = std::max(largest_, std::abs(value)); }

  /// Follows the declaration of `Arguments`.
  void code(std::string_view text) { code_ += text; }

  Kernel finish(const Geometry& geometry, bool prefetches_constants = false);

 private:
  /// Returns the new member's offset, or nothing if the name was declared before.
  std::optional<std::size_t> declare(std::string_view type, const std::string& name, int bytes, int alignment = 8);

  const KernelSpec* spec_ = nullptr;
  bool uses_fast_math_ = false;
  Kernel kernel_;
  std::string macros_, settings_, members_, code_;
  std::set<std::string> names_;
  int64_t largest_ = 0;
};

}  // namespace baton::cuda
