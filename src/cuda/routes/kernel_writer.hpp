// Writes a kernel's "generated.cuh", and lays out the argument struct that goes with it.
//
// A family runs the same code for two purposes. To bind sizes, the writer fills in the arguments and only hashes the
// source (see source_text.hpp). The source is printed in a second run, and only if no loaded kernel has that hash.
#pragma once

#include "cuda/routes/fast_math.hpp"
#include "cuda/routes/kernel_sequence.hpp"
#include "cuda/routes/source_text.hpp"

namespace baton::cuda {

/// How much of a problem's sizes is compiled into a kernel. The kernel's code says `args.m` in each form.
enum class Form : std::uint8_t {
  general,      ///< Sizes are arguments, but they decide the vector width and which axes are merged or broadcast.
  specialised,  ///< Sizes are constants in the source.
  standby,      ///< One source serves all sizes, also where an extent of 1 changes the rank of the simplified problem.
};

/// A problem to write kernels for, and where its operands are.
struct KernelSpec {
  const Gpu& gpu;
  Problem problem;
  std::vector<Location> places;  ///< Of the inputs, and then of the outputs.
  Form form = Form::general;
  bool prints = true;  ///< Otherwise the kernels get their keys and arguments, but no source text.
  /// The leader of a Chain whose follower this is, if the kernel is to compute the link itself.
  const KernelSpec* prologue = nullptr;

  /// The spec of another problem that is part of the same route.
  KernelSpec with(Problem other, std::vector<Location> other_places) const {
    return {gpu, std::move(other), std::move(other_places), form, prints};
  }
};

/// The spec whose operands are the launch's own.
KernelSpec spec_for(const Gpu& gpu, Problem problem, Form form, bool prints = true);

/// The two parts of a Chain's spec. The link between them has no place in memory, unless the leader keeps it.
KernelSpec leader_spec(const KernelSpec& chain);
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
  FastMath fast_math();

  /// Like `formatted`, but it only hashes unless the spec prints.
  template <class... Values>
  Text text(Pattern<Values...> pattern, const Values&... values) const {
    return Text::format<Values...>(spec_->prints, pattern, values...);
  }

  /// These go into the namespace `config`, and so are part of the source in every form.
  void setting(const Name& name, std::integral auto value) {
    constexpr bool is_bool = std::is_same_v<decltype(value), bool>;
    is_bool ? bool_setting(name, value != 0) : int_setting(name, static_cast<int64_t>(value));
  }
  void type(const Name& name, DType dtype);
  void macro(const Name& name, const Text& body);
  void flag(const Name& name, bool value);

  /// These become members of `Arguments`, and return the text that reads them. A name that is declared again keeps
  /// its first value.
  Text size(const Name& name, int64_t value);
  Text fixed_size(const Name& name, int64_t value);  ///< A constant in every form.
  Text divisor(const Name& name, int64_t value);
  Text pointer(const Name& name, DType dtype, Location place);
  Text scalar(int slot, DType dtype);
  void tensor_map(const Name& name, Location place, const TensorMapShape& shape);

  /// Says that the kernel computes an Index as large as this. Sizes say so themselves.
  void reaches(int64_t value) { largest_ = std::max(largest_, std::abs(value)); }

  /// Follows the declaration of `Arguments`.
  void code(const Text& more) { code_ += more; }

  Kernel finish(const Geometry& geometry);

 private:
  void bool_setting(const Name& name, bool value);
  void int_setting(const Name& name, int64_t value);

  /// Records the member that `access` reads. False if it was declared before.
  bool is_new(const Text& access);
  Text access_to(const Name& name) const { return text("args.{}", name); }

  /// Adds a member of `bytes` bytes, and returns its offset.
  std::size_t declare(const Text& type, const Name& name, int bytes, int alignment = 8);

  const KernelSpec* spec_;
  std::optional<FastMath> fast_math_;
  Kernel kernel_;
  Text macros_, settings_, members_, code_;
  std::vector<std::uint64_t> declared_;
  int64_t largest_ = 0;
};

}  // namespace baton::cuda
