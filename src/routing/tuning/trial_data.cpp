#include "routing/tuning/trial_data.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "runtime/device_state.hpp"
#include "runtime/inside.hpp"

namespace baton {
namespace {

constexpr int64_t largest_array = int64_t{2} << 30;
constexpr int64_t random_elements = 16381;  // A prime, so that the pattern does not line up with rows.
constexpr int64_t sampled_elements = 1 << 16;

/// What is rounded to its dtype on the way: the outputs, and a Chain's link.
std::vector<Output> stored_by(const Problem& problem) {
  std::vector<Output> stored = problem.outputs;
  if (const auto* chain = problem.as<Chain>()) stored.push_back(chain->link);
  return stored;
}

double allowed_difference(const Problem& problem) {
  constexpr double from_summing = 2e-3;
  constexpr double from_narrow_products = 6e-2;
  double allowed = problem.precision == Precision::f32 ? from_summing : from_narrow_products;
  for (const Expr& value : all_values(problem)) allowed = std::max(allowed, 8 * unit_roundoff(value.dtype()));
  for (const Output& output : stored_by(problem)) allowed = std::max(allowed, 8 * unit_roundoff(output.operand.dtype));
  return allowed;
}

/// Where an epilogue has a step or a pole, the last bits of the core's result send a few elements far apart.
double allowed_outliers(const Problem& problem) {
  constexpr std::array abrupt{Op::select, Op::divide, Op::remainder, Op::power, Op::floor, Op::ceil,
                              Op::round,  Op::sqrt,   Op::log,       Op::log1p, Op::sin,   Op::cos};
  constexpr double share_near_a_step = 0.02;  // Far more than rounding moves across one, far fewer than a fault spoils.
  bool is_abrupt = false;
  for (const Output& output : stored_by(problem)) {
    for_each_node(output.value, [&](const Expr& node) {
      is_abrupt |= !is_floating(node.dtype()) || std::ranges::count(abrupt, node.op()) > 0;
    });
  }
  return is_abrupt && problem.as<Map>() == nullptr && is_floating(result_type(problem)) ? share_near_a_step : 0;
}

}  // namespace

TrialData::TrialData(const Device& device, Problem problem, int64_t workspace_bytes)
    : device_(device),
      stream_(Inside::state(device).spare_stream()),
      problem_(std::move(problem)),
      workspace_(allocate(workspace_bytes)) {
  for (const Operand& input : problem_.inputs) fill_randomly(arrays_.emplace_back(allocate(input)), input.dtype);
  for (const Output& output : problem_.outputs) {
    arrays_.push_back(output.overwrites >= 0 ? arrays_[output.overwrites] : allocate(output.operand));
  }
}

Queue& TrialData::queue() const { return Inside::state(stream_).queue(); }

Address TrialData::allocate(int64_t bytes) {
  // In the pool it would outlast the trials.
  const Buffer& buffer = buffers_.emplace_back(allocate_unpooled(device_, std::max<int64_t>(bytes, 1)));
  Submission{Inside::state(stream_)}.use(buffer, Access::write);
  return Inside::address(buffer);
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

std::vector<double> TrialData::results_of(const BoundStep& step) {
  const std::span outputs = std::span{arrays_}.last(problem_.outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Output& output = problem_.outputs[i];
    output.overwrites >= 0 ? fill_randomly(outputs[i], output.operand.dtype)
                           : queue().fill(outputs[i].first, 0xff, outputs[i].bytes);
  }
  step.launcher->launch(step.arguments(), queue());

  std::vector<double> sample;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Operand& operand = problem_.outputs[i].operand;
    std::vector<std::byte> bytes(outputs[i].bytes);
    queue().download(bytes.data(), outputs[i].first, outputs[i].bytes);
    queue().synchronize();
    const int64_t count = element_count(operand.shape);
    const int64_t first = reach_of(operand).first;
    for (int64_t position = count - 1; position >= 0; position -= (count / sampled_elements) | 1) {
      const int64_t offset = offset_of(index_at(position, operand.shape), operand.strides) - first;
      sample.push_back(load_real(operand.dtype, &bytes[offset * size_of(operand.dtype)]));
    }
  }
  return sample;
}

bool TrialData::agree(const std::vector<double>& left, const std::vector<double>& right) const {
  double squares = 0;
  for (const double value : left) squares += std::isfinite(value) ? value * value : 0;
  const double typical = std::sqrt(squares / static_cast<double>(left.size()));
  const double allowed = allowed_difference(problem_);
  double outliers = 0;
  for (std::size_t i = 0; i < left.size(); ++i) {
    const auto [x, y] = std::pair{left[i], right[i]};
    const bool is_near = std::isfinite(x) ? std::abs(x - y) <= allowed * (std::abs(x) + typical)
                                          : x == y || (std::isnan(x) && std::isnan(y));
    outliers += is_near ? 0 : 1;
  }
  return outliers <= allowed_outliers(problem_) * static_cast<double>(left.size());
}

}  // namespace baton
