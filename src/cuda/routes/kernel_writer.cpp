#include "cuda/routes/kernel_writer.hpp"

#include <bit>
#include <cstring>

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

KernelSpec spec_for(const Gpu& gpu, Problem problem, Form form, bool prints) {
  std::vector<Location> places(problem.inputs.size() + problem.outputs.size());
  for (int slot = 0; slot < places.size(); ++slot) places[slot].operand = slot;
  return {gpu, std::move(problem), std::move(places), form, prints};
}

KernelSpec leader_spec(const KernelSpec& chain) {
  KernelSpec spec = chain.with(leader_of(chain.problem), chain.places);
  spec.places.resize(spec.problem.inputs.size());
  spec.places.push_back(std::get<Chain>(chain.problem.kind).keeps_link ? chain.places.back() : Location{});
  return spec;
}

KernelSpec follower_spec(const KernelSpec& chain) {
  KernelSpec spec = chain.with(follower_of(chain.problem), chain.places);
  spec.places.emplace(spec.places.begin() + std::ssize(chain.problem.inputs));
  spec.places.resize(spec.problem.inputs.size() + spec.problem.outputs.size());
  return spec;
}

std::string_view type_name(DType dtype) { return to_string(dtype); }

KernelWriter::KernelWriter(const KernelSpec& spec, std::string name) : spec_(&spec) {
  kernel_.source.name = std::move(name);
  // Room for most kernels, so that binding seldom reallocates. More would slow it down, since each plan keeps these.
  kernel_.arguments.reserve(512);
  kernel_.fields.reserve(6);
  declared_.reserve(64);
}

void KernelWriter::continue_with(const KernelSpec& spec) {
  spec_ = &spec;
  fast_math_.reset();
}

FastMath KernelWriter::fast_math() {
  if (!fast_math_) fast_math_ = fast_math_of(spec_->problem);
  return *fast_math_;
}

void KernelWriter::bool_setting(const Name& name, bool value) {
  settings_ += text("constexpr bool {} = {};\n", name, value);
}

void KernelWriter::int_setting(const Name& name, int64_t value) {
  settings_ += text("constexpr int {} = {};\n", name, value);
}

void KernelWriter::type(const Name& name, DType dtype) { settings_ += text("using {} = {};\n", name, dtype); }

void KernelWriter::macro(const Name& name, const Text& body) { macros_ += text("#define {} {}\n", name, body); }

void KernelWriter::flag(const Name& name, bool value) { macros_ += text("#define {} {:d}\n", name, value); }

bool KernelWriter::is_new(const Text& access) {
  if (std::ranges::find(declared_, access.hash()) != declared_.end()) return false;
  declared_.push_back(access.hash());
  return true;
}

std::size_t KernelWriter::declare(const Text& type, const Name& name, int bytes, int alignment) {
  members_ += text("  alignas({}) {} {};\n", alignment, type, name);
  const std::size_t offset = round_up(std::ssize(kernel_.arguments), alignment);
  kernel_.arguments.resize(offset + bytes);
  return offset;
}

Text KernelWriter::fixed_size(const Name& name, int64_t value) {
  reaches(value);
  Text access = access_to(name);
  if (is_new(access)) members_ += text("  static constexpr Index {} = {};\n", name, value);
  return access;
}

Text KernelWriter::size(const Name& name, int64_t value) {
  if (spec_->form == Form::specialised) return fixed_size(name, value);
  reaches(value);
  Text access = access_to(name);
  if (is_new(access)) {
    // The low half comes first, so these bytes serve either width of Index.
    const std::size_t offset = declare(text("Index"), name, sizeof value);
    std::memcpy(&kernel_.arguments[offset], &value, sizeof value);
  }
  return access;
}

Text KernelWriter::divisor(const Name& name, int64_t value) {
  value = std::max<int64_t>(value, 1);
  if (spec_->form == Form::specialised) return fixed_size(name, value);
  reaches(value);
  Text access = access_to(name);
  if (is_new(access)) {
    const Divisor divisor = divisor_of(value);
    const std::size_t offset = declare(text("Divisor"), name, sizeof divisor);
    std::memcpy(&kernel_.arguments[offset], &divisor, sizeof divisor);
  }
  return access;
}

Text KernelWriter::pointer(const Name& name, DType dtype, Location place) {
  Text access = access_to(name);
  if (is_new(access)) kernel_.fields.push_back({declare(text("{}*", dtype), name, sizeof(void*)), place});
  return access;
}

Text KernelWriter::scalar(int slot, DType dtype) {
  const Name name{"scalar", slot, "_", type_name(dtype)};
  Text access = access_to(name);
  if (is_new(access)) {
    const std::size_t offset = declare(text("{}", compute_type(dtype)), name, sizeof(double));
    kernel_.fields.push_back({offset, ScalarField{slot, dtype}});
  }
  return access;
}

void KernelWriter::tensor_map(const Name& name, Location place, const TensorMapShape& shape) {
  constexpr int alignment = 64;
  const std::size_t offset = declare(text("TensorMap"), name, sizeof(CUtensorMap), alignment);
  kernel_.fields.push_back({offset, TensorMapField{place, shape}});
}

Kernel KernelWriter::finish(const Geometry& geometry) {
  constexpr int64_t max_blocks = std::numeric_limits<std::int32_t>::max();
  if (geometry.blocks.x > max_blocks) fail<Unsupported>("{} blocks are more than a launch can have", geometry.blocks.x);
  Text generated = text(
      "#pragma once\nusing Index = {};\n{}#include \"prelude.cuh\"\nnamespace config {{\n{}}}\n"
      "struct Arguments {{\n{}}};\n{}",
      largest_ < narrow_index_limit ? "int" : "long long", macros_, settings_, members_, code_);
  generated.mix(hash64(kernel_.source.name));
  kernel_.key = generated.hash();
  if (spec_->prints) {
    kernel_.source.generated = to_string(generated);
    kernel_.source.target = spec_->gpu.target();
  }
  // The driver reads the struct's padding too.
  kernel_.arguments.resize(round_up(std::ssize(kernel_.arguments), 64));
  kernel_.geometry = geometry;
  kernel_.may_write_constants = std::ranges::all_of(spec_->problem.inputs, &Operand::constant);
  return std::move(kernel_);
}

}  // namespace baton::cuda
