#include "metal/routes/probe.hpp"

#include <cmath>
#include <cstring>
#include <random>

#include "core/text.hpp"
#include "metal/routes/shader.hpp"
#include "metal/runtime/memory.hpp"
#include "metal/runtime/queue.hpp"
#include "problem/reference/reference.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"

namespace baton::metal {
namespace {

Source add_source(Problem& probe, DType dtype, const Dims& shape) {
  return {add_input(probe, {row_major(shape), dtype}), shape};
}

DType probe_dtype(const Problem& problem) {
  const std::vector<const Source*> sources = sources_of(problem);
  return !sources.empty() && sources.front()->dtype() == DType::f16 ? DType::f16 : DType::f32;
}

/// Its sizes are not multiples of a tile, and every variant of a family takes it. It depends only on the problem's
/// kind, `probe_dtype` and pooling.
Problem probe_like(const Problem& problem) {
  const DType dtype = probe_dtype(problem);
  const Window window{.size = {3, 2}, .stride = {1, 2}, .pad_before = {1, 1}, .pad_after = {1, 0}};
  Problem probe;
  Expr value = Expr::result(0, DType::f32);
  if (problem.as<Matmul>() != nullptr) {
    probe.shape = {37, 35};
    probe.kind = Matmul{add_source(probe, dtype, {37, 150}), add_source(probe, dtype, {150, 35})};
  } else if (problem.as<Conv>() != nullptr) {
    probe.shape = {1, 7, 5, 35};
    probe.kind = Conv{add_source(probe, dtype, {1, 7, 9, 20}), add_source(probe, dtype, {35, 3, 2, 20}), window};
  } else if (const auto* pool = problem.as<Pool>()) {
    probe.shape = {1, 7, 5, 20};
    probe.kind = Pool{add_source(probe, dtype, {1, 7, 9, 20}), window, pool->pooling};
  } else {
    probe.shape = {9, 150};
    const Expr x = add_source(probe, dtype, probe.shape).value;
    if (problem.as<Reduce>() != nullptr) {
      probe.kind = Reduce{1, {{Combine::sum, x}}};
      value = x - value;
    } else {
      // Fast math would lose the NaN in the maximum, and overflow in the tanh.
      const Expr zero = constant_like(x, 0);
      value = call(Op::tanh, {call(Op::maximum, {x, zero}) * 100});
    }
  }
  probe.outputs = {{value, {row_major(probe.shape), dtype}}};
  return simplify(probe);
}

int64_t bytes_of(const Operand& dense) { return element_count(dense.shape) * size_of(dense.dtype); }

}  // namespace

void Probes::offer_guarded(const Problem& problem, Offers& offers) {
  const std::size_t first = offers.routes.size();
  offer_(problem, offers);
  const auto shared = std::make_shared<const Problem>(problem);
  for (Route& route : std::span{offers.routes}.subspan(first)) {
    const std::string name = route.name.substr(0, route.name.find(fixed_suffix));
    route.is_ready = [self = shared_from_this(), name, shared, is_ready = std::move(route.is_ready)] {
      return self->verdict_on(name, *shared).is_known && (!is_ready || is_ready());
    };
    route.prepare = [self = shared_from_this(), name, shared, prepare = std::move(route.prepare)] {
      self->require_sound(name, *shared);
      return prepare();
    };
  }
}

Probes::Verdict& Probes::verdict_on(const std::string& route, const Problem& problem) {
  const int pooling = problem.as<Pool>() != nullptr ? static_cast<int>(problem.as<Pool>()->pooling) : 0;
  const std::string key = formatted("{} {} {} {}", route, kind_name(problem), probe_dtype(problem), pooling);
  const std::scoped_lock lock{mutex_};
  return verdicts_[key];
}

void Probes::require_sound(const std::string& route, const Problem& problem) {
  Verdict& verdict = verdict_on(route, problem);
  const std::scoped_lock lock{verdict.probing};
  // A probe that throws gives no verdict, and runs again next time.
  if (!verdict.is_known) verdict.fault = find_fault(route, probe_like(problem));
  verdict.is_known = true;
  if (verdict.fault.empty()) return;
  fail<DeviceError>("on {} it computes {} wrongly: {}", context_->gpu.name, summary_of(probe_like(problem)),
                    verdict.fault);
}

std::string Probes::find_fault(const std::string& route, const Problem& probe) const {
  Offers offers;
  offer_(probe, offers);
  const auto offered = std::ranges::find(offers.routes, route, &Route::name);
  if (offered == offers.routes.end()) fail<DeviceError>("{} can't be checked on {}", route, summary_of(probe));
  const Prepared prepared = offered->prepare();

  std::vector<std::unique_ptr<Memory>> memory;
  std::vector<Address> addresses;
  const auto add_operand = [&](const Operand& operand) {
    addresses.push_back(memory.emplace_back(allocate(context_, bytes_of(operand), StorageMode::shared))->address());
    return memory.back()->host();
  };
  std::minstd_rand random;
  std::vector<const std::byte*> inputs;
  for (const Operand& input : probe.inputs) {
    std::byte* data = add_operand(input);
    for (int64_t byte = 0; byte < bytes_of(input); byte += size_of(input.dtype)) {
      store_real(input.dtype, data + byte, static_cast<double>(random() % 2001) / 1000 - 1);
    }
    // A convolution by Winograd's method would rightly spread a NaN further.
    if (inputs.empty() && probe.as<Conv>() == nullptr) store_real(input.dtype, data, std::nan(""));
    inputs.push_back(data);
  }
  const Operand& output = probe.outputs.front().operand;
  std::byte* results = add_operand(output);
  std::memset(results, 0xFF, bytes_of(output));

  MetalQueue queue{context_};
  prepared.launcher->launch({.operands = addresses}, queue);
  queue.synchronize();

  const reference::Numbers expected = reference::evaluate(probe, inputs, {}).front();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const std::byte* element = results + i * size_of(output.dtype);
    if (reference::agrees(expected[i], output.dtype, element)) continue;
    return formatted("element {} is {}, not {}", i, load_real(output.dtype, element), expected[i].real);
  }
  return "";
}

}  // namespace baton::metal
