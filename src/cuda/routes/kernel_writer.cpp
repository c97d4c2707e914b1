#include "cuda/routes/kernel_writer.hpp"

#include <bit>
#include <cstring>

#include "cuda/routes/fast_math.hpp"
#include "problem/chain.hpp"

namespace baton::cuda {
namespace {

// Half of what 32 bits hold, since kernels step a tile or a block past a size before they compare with it.
constexpr int64_t narrow_index_limit = int64_t{1} << 30;

/// As in kernels/prelude.cuh.
struct Divisor {
  int64_t value;
  std::uint32_t multiplier;
  std::uint32_t shift;
};

// Granlund and Montgomery's method: the quotient is (number + high half of number * multiplier) >> shift.
Divisor divisor_of(int64_t value) {
  if (value >= narrow_index_limit) return {value};
  const auto divisor = static_cast<std::uint64_t>(value);
  const auto shift = static_cast<std::uint32_t>(std::bit_width(divisor - 1));
  return {value, static_cast<std::uint32_t>((((std::uint64_t{1} << shift) - divisor) << 32) / divisor + 1), shift};
}

}  // namespace

KernelSpec spec_for(const Gpu& gpu, Problem problem, Form form) {
  std::vector<Place> places(problem.inputs.size() + problem.outputs.size());
  for (int slot = 0; slot < places.size(); ++slot) places[slot].operand = slot;
  return {gpu, std::move(problem), std::move(places), form};
}

KernelSpec product_spec(const KernelSpec& chain) {
  KernelSpec spec{chain.gpu, product_of(chain.problem), chain.places, chain.form};
  spec.places.resize(spec.problem.inputs.size());
  spec.places.emplace_back();
  return spec;
}

KernelSpec follower_spec(const KernelSpec& chain) {
  KernelSpec spec{chain.gpu, follower_of(chain.problem), chain.places, chain.form};
  spec.places.emplace(spec.places.begin() + std::ssize(chain.problem.inputs));
  return spec;
}

std::string_view type_name(DType dtype) { return to_string(dtype); }

KernelWriter::KernelWriter(const KernelSpec& spec, std::string name) {
  kernel_.source = {.name = std::move(name), .target = spec.gpu.target()};
  continue_with(spec);
}

void KernelWriter::continue_with(const KernelSpec& spec) {
  spec_ = &spec;
  uses_fast_math_ = allows_fast_math(spec.problem);
}

void KernelWriter::type(std::string_view name, DType dtype) {
  settings_ += formatted("using {} = {};\n", name, type_name(dtype));
}

void KernelWriter::macro(std::string_view name, std::string_view text) {
  macros_ += formatted("#define {} {}\n", name, text);
}

std::optional<std::size_t> KernelWriter::declare(std::string_view type, const std::string& name, int bytes,
                                                 int alignment) {
  if (!names_.insert(name).second) return std::nullopt;
  members_ += formatted("  alignas({}) {} {};\n", alignment, type, name);
  const std::size_t offset = round_up(std::ssize(kernel_.arguments), alignment);
  kernel_.arguments.resize(offset + bytes);
  return offset;
}

std::string KernelWriter::fixed_size(const std::string& name, int64_t value) {
  reaches(value);
  if (names_.insert(name).second) members_ += formatted("  static constexpr Index {} = {};\n", name, value);
  return "args." + name;
}

std::string KernelWriter::size(const std::string& name, int64_t value) {
  if (spec_->form == Form::specialised) return fixed_size(name, value);
  reaches(value);
  if (const auto offset = declare("Index", name, sizeof value)) {
    // The low half comes first, so these bytes serve either width of Index.
    std::memcpy(&kernel_.arguments[*offset], &value, sizeof value);
  }
  return "args." + name;
}

std::string KernelWriter::divisor(const std::string& name, int64_t value) {
  value = std::max<int64_t>(value, 1);
  if (spec_->form == Form::specialised) return size(name, value);
  reaches(value);
  const Divisor divisor = divisor_of(value);
  if (const auto offset = declare("Divisor", name, sizeof divisor)) {
    std::memcpy(&kernel_.arguments[*offset], &divisor, sizeof divisor);
  }
  return "args." + name;
}

std::string KernelWriter::pointer(const std::string& name, DType dtype, Place place) {
  if (const auto offset = declare(formatted("{}*", type_name(dtype)), name, sizeof(void*))) {
    kernel_.fields.push_back({*offset, place});
  }
  return "args." + name;
}

std::string KernelWriter::scalar(int slot, DType dtype) {
  const std::string name = formatted("scalar{}_{}", slot, dtype);
  if (const auto offset = declare(type_name(compute_type(dtype)), name, sizeof(double))) {
    kernel_.fields.push_back({*offset, ScalarField{slot, dtype}});
  }
  return "args." + name;
}

void KernelWriter::tensor_map(const std::string& name, Place place, const TensorMapShape& shape) {
  constexpr int alignment = 64;
  kernel_.fields.push_back({*declare("TensorMap", name, sizeof(CUtensorMap), alignment), TensorMapField{place, shape}});
}

Kernel KernelWriter::finish(const Geometry& geometry, bool prefetches_constants) {
  constexpr int64_t max_blocks = std::numeric_limits<std::int32_t>::max();
  if (geometry.blocks.x > max_blocks) fail<Unsupported>("{} blocks are more than a launch can have", geometry.blocks.x);
  kernel_.source.generated = formatted(
      "#pragma once\nusing Index = {};\n{}#include \"prelude.cuh\"\nnamespace config {{\n{}}}\n"
      "struct Arguments {{\n{}}};\n{}",
      largest_ < narrow_index_limit ? "int" : "long long", macros_, settings_, members_, code_);
  // The driver reads the struct's padding too.
  kernel_.arguments.resize(round_up(std::ssize(kernel_.arguments), 64));
  kernel_.geometry = geometry;
  kernel_.prefetches_constants = prefetches_constants;
  return std::move(kernel_);
}

}  // namespace baton::cuda
