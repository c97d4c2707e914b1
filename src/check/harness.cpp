#include "check/harness.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "check/guarded.hpp"
#include "core/hash.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "problem/reference/reference.hpp"
#include "routing/routes.hpp"

namespace baton {
namespace {

double random_element(DType dtype, std::mt19937_64& random) {
  const double unit = static_cast<double>(random() >> 11) * 0x1p-52 - 1;
  if (is_floating(dtype)) return unit;
  if (dtype == DType::boolean) return unit < 0 ? 0 : 1;
  return unit * 1000;
}

/// A case's operands on the device, and what its outputs should become.
class CaseChecker {
 public:
  CaseChecker(Backend& backend, const Case& test_case)
      : backend_(backend), case_(test_case), queue_(backend.make_queue()) {
    const Problem& problem = test_case.problem;
    std::mt19937_64 random{hash64(test_case.name)};
    arrays_.reserve(problem.inputs.size() + problem.outputs.size());
    std::vector<const std::byte*> inputs;
    for (const Operand& operand : problem.inputs) {
      const int slot = static_cast<int>(arrays_.size());
      std::byte* data = arrays_.emplace_back(backend, operand, case_.guard).initial();
      for_each_element(operand, [&](int64_t position, int64_t offset) {
        const std::optional<double> given = test_case.data ? test_case.data(slot, position) : std::nullopt;
        const double value = given ? *given : random_element(operand.dtype, random);
        const bool is_flushed =
            backend.description().flushes_subnormals && std::abs(value) < std::numeric_limits<float>::min();
        store_real(operand.dtype, data + offset, is_flushed ? 0 : value);
      });
      inputs.push_back(data);
    }
    for (const Output& output : problem.outputs) {
      output_arrays_.push_back(output.overwrites >= 0 ? output.overwrites : static_cast<int>(arrays_.size()));
      if (output.overwrites < 0) arrays_.emplace_back(backend, output.operand, case_.guard);
    }
    for (const GuardedOperand& array : arrays_) decoys_.emplace_back(backend, array.operand(), Guard::bytes);
    expected_ = reference::evaluate(problem, inputs, test_case.scalars);
  }

  /// Throws an Error that describes the first fault.
  void check(const Prepared& prepared) {
    reset();
    GuardedOperand workspace = guarded_bytes(prepared.workspace_bytes);
    std::vector<GuardedOperand> packed;
    const BoundStep step{prepared.launcher, pack(prepared, packed), case_.scalars, workspace.address()};
    step.launcher->launch(step.arguments(), *queue_);
    verify("");
    packed.push_back(std::move(workspace));
    for (GuardedOperand& scratch : packed) {
      scratch.fetch(*queue_);
      if (const auto byte = scratch.first_change(true))
        fail<Error>("wrote byte {} of a workspace or packed copy", *byte);
    }

    BoundStep recorded = step;
    recorded.rebinds = true;
    for (int slot = 0; slot < recorded.operands.size(); ++slot) {
      const int array = array_of(slot);
      if (!arrays_[array].operand().constant) recorded.operands[slot] = decoys_[array].address();
    }
    std::ranges::fill(recorded.scalars, Scalar{3});
    reset();
    const std::unique_ptr<Replay> replay = backend_.record({recorded});
    replay->rebind(0, step.arguments());
    replay->launch(*queue_);
    verify("in a replay, ");
  }

 private:
  int array_of(int slot) const {
    const int inputs = static_cast<int>(case_.problem.inputs.size());
    return slot < inputs ? slot : output_arrays_[slot - inputs];
  }

  void reset() {
    for (const GuardedOperand& array : arrays_) array.reset(*queue_);
    queue_->synchronize();
  }

  GuardedOperand guarded_bytes(int64_t bytes) {
    GuardedOperand array{backend_, {row_major({bytes}), DType::u8, allocation_alignment}, case_.guard};
    array.reset(*queue_);
    queue_->synchronize();
    return array;
  }

  /// The addresses of the operands, with packed copies in place of their inputs.
  std::vector<Address> pack(const Prepared& prepared, std::vector<GuardedOperand>& packed) {
    std::vector<Address> addresses(case_.problem.inputs.size() + output_arrays_.size());
    for (int slot = 0; slot < addresses.size(); ++slot) addresses[slot] = arrays_[array_of(slot)].address();
    for (const Packing& packing : prepared.packings) {
      if (!case_.problem.inputs[packing.input].constant) fail<Error>("packs input {}, which may change", packing.input);
      const std::array operands{addresses[packing.input], packed.emplace_back(guarded_bytes(packing.bytes)).address()};
      packing.packer->launch({.operands = operands}, *queue_);
      addresses[packing.input] = operands[1];
    }
    queue_->synchronize();
    return addresses;
  }

  void verify(std::string_view context) {
    for (int array = 0; array < arrays_.size(); ++array) {
      const std::byte* data = arrays_[array].fetch(*queue_);
      const auto output = std::ranges::find(output_arrays_, array) - output_arrays_.begin();
      const bool is_output = output < output_arrays_.size();
      if (is_output) compare(context, static_cast<int>(output), data);
      if (const auto byte = arrays_[array].first_change(is_output)) {
        fail<Error>("{}wrote byte {} of operand {}, which is no output's element", context, *byte, array);
      }
    }
  }

  void compare(std::string_view context, int output, const std::byte* data) const {
    const Operand& operand = case_.problem.outputs[output].operand;
    int64_t wrong = 0;
    std::string first;
    for_each_element(operand, [&](int64_t position, int64_t offset) {
      const reference::Number& expected = expected_[output][position];
      if (reference::agrees(expected, operand.dtype, data + offset) || wrong++ > 0) return;
      first = formatted("element {} is {}, not {} ± {:.3g}", position, load_real(operand.dtype, data + offset),
                        expected.real, reference::tolerance(expected, operand.dtype));
    });
    if (wrong > 0)
      fail<Error>("{}{} elements of output {} {} are wrong: {}", context, wrong, output, operand.shape, first);
  }

  Backend& backend_;
  const Case& case_;
  std::unique_ptr<Queue> queue_;
  std::vector<GuardedOperand> arrays_;
  std::vector<GuardedOperand> decoys_;  ///< A replay is recorded on these and then rebound, to test rebinding.
  std::vector<int> output_arrays_;
  std::vector<reference::Numbers> expected_;
};

}  // namespace

std::vector<Outcome> check_case(Backend& backend, const Case& test_case, const RouteFilter& filter) {
  if (!backend.description().has_f64 && uses_f64(test_case.problem)) {
    Case rest = test_case;
    std::erase_if(rest.problem.outputs, [](const Output& output) { return output.operand.dtype == DType::f64; });
    if (rest.problem.outputs.empty() || uses_f64(rest.problem)) return {};
    return check_case(backend, rest, filter);
  }
  std::vector<Route> routes = routes_for(backend, test_case.problem).routes;
  if (std::ranges::all_of(routes, [](const Route& route) { return route.vendor || route.specialised; })) {
    return {{"none", "no general own route takes it"}};
  }
  if (filter) std::erase_if(routes, std::not_fn(filter));
  if (routes.empty()) return {};

  std::vector<Prepared> prepared(routes.size());
  std::vector<std::string> failures(routes.size());
  run_in_parallel(static_cast<int>(routes.size()), [&](int number) {
    try {
      prepared[number] = routes[number].prepare();
    } catch (const Unsupported& error) {
      if (!routes[number].vendor) failures[number] = error.what();
    } catch (const Error& error) {
      failures[number] = error.what();
    }
  });

  CaseChecker checker{backend, test_case};
  std::vector<Outcome> outcomes;
  for (int number = 0; number < routes.size(); ++number) {
    const bool is_prepared = prepared[number].launcher != nullptr;
    try {
      if (is_prepared) checker.check(prepared[number]);
    } catch (const Error& error) {
      failures[number] = error.what();
    }
    if (is_prepared || !failures[number].empty()) outcomes.push_back({routes[number].name, failures[number]});
  }
  return outcomes;
}

}  // namespace baton
