// The constants of these cost models were fitted on Zen 4.
#include "cpu/routes/routes.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/text.hpp"

namespace baton::cpu {
namespace {

/// A second thread count is worth a trial if it is predicted within this factor of the best.
constexpr double runner_up_ratio = 1.3;

/// The cycles for one vector.
double function_cycles(const Instruction& instruction, double lanes) {
  const bool is_f32 = compute_type(instruction.dtype) == DType::f32;
  const double one_by_one = 40 * lanes;
  switch (instruction.op) {
    case Op::constant:
    case Op::scalar: return 0;
    case Op::read:
    case Op::result: return instruction.dtype == held_type(instruction.dtype) ? 0.5 : 3;
    case Op::index:
    case Op::load: return lanes / 2;
    case Op::divide: return is_floating(instruction.dtype) ? 8 : 2 * lanes;
    case Op::sqrt: return 10;
    case Op::remainder: return instruction.dtype == DType::f64 ? one_by_one : 2 * lanes;
    case Op::power: return one_by_one;
    default: break;
  }
  if (instruction.op < Op::exp || instruction.op > Op::erf) return 2;
  return is_f32 ? 16 : one_by_one;
}

/// The number of threads in `name`, if it reads "FAMILY/VARIANT-THREADSt" and then `suffix`, and otherwise 0.
int threads_in_name(std::string_view name, std::string_view family, std::string_view variant, std::string_view suffix) {
  for (const std::string_view part :
       {family, std::string_view{"/"}, variant, std::string_view{variant.empty() ? "" : "-"}}) {
    if (!name.starts_with(part)) return 0;
    name.remove_prefix(part.size());
  }
  int threads = 0;
  name.remove_prefix(std::from_chars(name.data(), name.data() + name.size(), threads).ptr - name.data());
  return name.starts_with('t') && name.substr(1) == suffix ? threads : 0;
}

}  // namespace

void OfferContext::add(std::string_view family, std::string_view variant, const Estimate& cycles,
                       const Prepare& prepare) const {
  const auto add_route = [&](std::string name, int threads, double total_cycles) {
    offers.add({.name = std::move(name),
                .predicted_seconds = total_cycles / machine.hertz,
                .prepare = [prepare, machine = machine, problem = problem, threads] {
                  return prepare(machine, *problem, threads);
                }});
  };
  if (is_binding()) {
    const int threads = threads_in_name(offers.wanted, family, variant, name_suffix);
    if (threads < 1 || threads > machine.threads) return;
    return add_route(std::string{offers.wanted}, threads, cycles(threads) + fork_join_cycles(threads));
  }
  std::vector<std::pair<double, int>> choices;
  for (int threads = 1;; threads = std::min(2 * threads, machine.threads)) {
    choices.emplace_back(cycles(threads) + fork_join_cycles(threads), threads);
    // More threads can't win if they take longer to fork and join than these take to finish.
    if (threads == machine.threads || fork_join_cycles(2 * threads) > choices.back().first) break;
  }
  std::ranges::sort(choices);
  choices.resize(choices.size() > 1 && choices[1].first < runner_up_ratio * choices[0].first ? 2 : 1);
  for (const auto& [total, threads] : choices) {
    add_route(formatted("{}/{}{}{}t{}", family, variant, variant.empty() ? "" : "-", threads, name_suffix), threads,
              total);
  }
}

double fork_join_cycles(int threads) { return threads == 1 ? 0 : 2500 + 350.0 * threads; }

double memory_bytes_per_cycle(int threads) { return 7 * std::pow(threads, 0.7); }

double traffic_cycles(const Machine& machine, double bytes, int threads) {
  if (bytes <= static_cast<double>(machine.l2_bytes * threads)) return bytes / (28.0 * threads);
  if (bytes <= static_cast<double>(machine.l3_bytes) / 2) return bytes / (16.0 * threads);
  return bytes / memory_bytes_per_cycle(threads);
}

double element_cycles(const Machine& machine, std::span<const Expr> values) {
  double cycles = 0;
  // The arithmetic of a load's indices is nearly always done once for each row or column, and not for each element.
  const bool has_loads = contains(values, Op::load);
  for (const Instruction& instruction : flatten(values).instructions) {
    if (has_loads && instruction.dtype == DType::i64 && instruction.op != Op::load && instruction.op != Op::read)
      continue;
    const auto lanes = static_cast<double>(machine.kernels->lanes(held_type(instruction.dtype)));
    cycles += function_cycles(instruction, lanes) / lanes;
  }
  return (cycles + 1.0 / static_cast<double>(machine.kernels->lanes(DType::f32))) * 1.5 /
         std::max(machine.multiply_adds_per_cycle, 1.5);
}

double overlapped(double computing, double traffic) {
  return std::max(computing, traffic) + 0.3 * std::min(computing, traffic);
}

}  // namespace baton::cpu
