#include "routing/verify/trial_data.hpp"

#include <algorithm>
#include <random>

#include "core/text.hpp"
#include "problem/reference/element.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

constexpr int64_t largest_array = int64_t{2} << 30;
constexpr int64_t random_elements = 16381;  // A prime, so that the pattern does not line up with rows.
constexpr int64_t sampled_elements = 1 << 14;

}  // namespace

TrialData::TrialData(const Device& device, Problem problem, int64_t workspace_bytes)
    : device_(device),
      stream_(Internal::state(device).spare_stream()),
      problem_(std::move(problem)),
      workspace_(allocate(workspace_bytes)) {
  for (const Operand& input : problem_.inputs) fill_randomly(arrays_.emplace_back(allocate(input)), input.dtype);
  for (int i = 0; i < std::ssize(problem_.outputs); ++i) {
    const Output& output = problem_.outputs[i];
    arrays_.push_back(output.overwrites >= 0 ? arrays_[output.overwrites] : allocate(output.operand));
    const int64_t count = element_count(output.operand.shape);
    for (int64_t at = count - 1; at >= 0; at -= (count / sampled_elements) | 1) sampled_.emplace_back(i, at);
  }
}

Queue& TrialData::queue() const { return Internal::state(stream_).queue(); }

Address TrialData::allocate(int64_t bytes) {
  // Pooled memory would stay cached after the trials.
  const Buffer& buffer = buffers_.emplace_back(allocate_unpooled(device_, std::max<int64_t>(bytes, 1)));
  Submission{Internal::state(stream_)}.use(buffer, Access::write);
  return Internal::address(buffer);
}

TrialData::Array TrialData::allocate(const Operand& operand) {
  const Reach reach = reach_of(operand);
  const int64_t before = -reach.first * size_of(operand.dtype);
  const int64_t bytes = before + (reach.last * size_of(operand.dtype));
  if (bytes > largest_array) fail<OutOfMemory>("a trial would need an array of {}", format_bytes(bytes));
  const int64_t lead = round_up(before, allocation_alignment) + (operand.alignment % full_alignment);
  const Address origin = allocate(lead - before + bytes) + lead;
  return {.first = origin + -before, .origin = origin, .bytes = bytes};
}

void TrialData::fill_randomly(const Array& array, DType dtype) {
  if (array.bytes == 0) return;
  const int64_t size = size_of(dtype);
  std::vector<std::byte> pattern(std::min(array.bytes, random_elements * size));
  std::minstd_rand random{static_cast<unsigned>(array.bytes)};
  std::uniform_real_distribution<double> values{-1, is_floating(dtype) ? 1.0 : 8.0};
  for (int64_t at = 0; at < std::ssize(pattern); at += size) store_real(dtype, &pattern[at], values(random));
  queue().upload(array.first, pattern.data(), std::ssize(pattern));
  for (int64_t filled = std::ssize(pattern); filled < array.bytes; filled *= 2) {
    queue().copy(array.first + filled, array.first, std::min(filled, array.bytes - filled));
  }
  queue().synchronize();
}

BoundStep TrialData::bind(const Prepared& prepared) {
  BoundStep step{.launcher = prepared.launcher, .workspace = workspace_};
  step.scalars.assign(scalar_count(problem_), Scalar{1});
  for (const Array& array : arrays_) step.operands.push_back(array.origin);
  std::map<int, std::string> forms;
  for (const Packing& packing : prepared.packings) {
    const std::string& form = forms[packing.input] += formatted("{}:{};", packing.input, packing.format);
    if (!packed_.contains(form)) {
      const std::array operands{step.operands[packing.input], allocate(packing.bytes)};
      packing.packer->launch({.operands = operands}, queue());
      packed_[form] = operands[1];
    }
    step.operands[packing.input] = packed_[form];
  }
  queue().synchronize();
  return step;
}

void TrialData::reset_outputs() {
  for (std::size_t i = 0; i < problem_.outputs.size(); ++i) {
    const Array& array = arrays_[problem_.inputs.size() + i];
    const Output& output = problem_.outputs[i];
    output.overwrites >= 0 ? fill_randomly(array, output.operand.dtype) : queue().fill(array.first, 0xff, array.bytes);
  }
}

std::vector<std::byte> TrialData::download(const Array& array) {
  std::vector<std::byte> bytes(array.bytes);
  if (array.bytes > 0) queue().download(bytes.data(), array.first, array.bytes);
  queue().synchronize();
  return bytes;
}

std::vector<double> TrialData::run(const BoundStep& step) {
  reset_outputs();
  step.launcher->launch(step.arguments(), queue());
  std::vector<std::vector<std::byte>> outputs;
  for (const Array& array : std::span{arrays_}.last(problem_.outputs.size())) outputs.push_back(download(array));
  std::vector<double> sample;
  sample.reserve(sampled_.size());
  for (const auto& [output, position] : sampled_) {
    const Operand& operand = problem_.outputs[output].operand;
    const int64_t offset = offset_of(index_at(position, operand.shape), operand.strides) - reach_of(operand).first;
    sample.push_back(load_real(operand.dtype, &outputs[output][offset * size_of(operand.dtype)]));
  }
  return sample;
}

std::optional<std::pair<double, double>> TrialData::expected(std::size_t i) {
  reset_outputs();  // That restores an input that is overwritten.
  std::vector<std::vector<std::byte>> copies;
  std::vector<const std::byte*> inputs;
  for (const Array& array : std::span{arrays_}.first(problem_.inputs.size()))
    inputs.push_back(copies.emplace_back(download(array)).data() + (array.origin.offset - array.first.offset));
  const auto [output, position] = sampled_[i];
  const Operand& operand = problem_.outputs[output].operand;
  const std::vector scalars(scalar_count(problem_), Scalar{1});
  const auto number = reference::evaluate_element(problem_, inputs, scalars, output, index_at(position, operand.shape));
  if (!number) return std::nullopt;
  const double value = is_floating(operand.dtype) ? round_to(operand.dtype, number->real)
                                                  : static_cast<double>(wrap_to(operand.dtype, number->integer));
  return std::pair{value, reference::tolerance(*number, operand.dtype)};
}

}  // namespace baton
